"""Real models on the Hugging Face Hub, against their own libraries."""

import onnx
import pytest
import safetensors.numpy
from huggingface_hub import hf_hub_download

import checkpoint_hub as ch
from tests.support.files import assert_equal

pytestmark = pytest.mark.timeout(900)


def test_distilgpt2():
    wanted = safetensors.numpy.load_file(hf_hub_download("distilbert/distilgpt2", "model.safetensors"))
    arrays = ch.load("hf://distilbert/distilgpt2", storage_options={"timeout": 300})
    assert_equal(dict(sorted(arrays.items())), dict(sorted(wanted.items())))


def test_minilm_onnx():
    graph = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")).graph
    wanted = {tensor.name: tensor for tensor in graph.initializer}
    wanted |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    with ch.open("hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx", storage_options={"timeout": 300}) as checkpoint:
        assert [operator.type for operator in checkpoint.graphs[0].operators] == [node.op_type for node in graph.node]
        assert_equal(
            checkpoint.select(*wanted).load(), {name: onnx.numpy_helper.to_array(t) for name, t in wanted.items()}
        )
