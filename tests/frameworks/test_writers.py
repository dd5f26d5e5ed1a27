"""The real frameworks read what we write."""

import json
import zipfile

import numpy as np
import pytest
import safetensors
import safetensors.torch
import tensorflow as tf
import torch

import checkpoint_hub as ch
from checkpoint_hub.model.dtypes import numpy_dtype
from tests.support.corpus import Case, cases, path_of
from tests.support.writing import converted, summaries, weights

OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


def from_torch(tensors):
    def array(tensor):
        tensor = tensor.int_repr() if tensor.is_quantized else tensor
        dtype = numpy_dtype(str(tensor.dtype).removeprefix("torch."))
        data = tensor.reshape(-1).view(torch.uint8).numpy().tobytes() if tensor.numel() else b""
        return np.frombuffer(data, dtype).reshape(tuple(tensor.shape))

    return {name: array(tensor) for name, tensor in tensors.items()}


def read_bundle(url):
    """By the op: `get_tensor` has no numpy form for some of TensorFlow's own dtypes."""
    prefix = url.removesuffix(".index")
    types = tf.train.load_checkpoint(prefix).get_variable_to_dtype_map()
    types.pop(OBJECT_GRAPH, None)
    if not types:
        return {}
    values = tf.raw_ops.RestoreV2(
        prefix=prefix, tensor_names=list(types), shape_and_slices=[""] * len(types), dtypes=list(types.values())
    )
    return {
        name: np.array(value.numpy(), value.dtype.as_numpy_dtype) for name, value in zip(types, values, strict=True)
    }


READERS = {
    "safetensors": lambda url: from_torch(safetensors.torch.load_file(url)),
    "torch": lambda url: from_torch(torch.load(url, weights_only=True)),
    "torch, mapped": lambda url: from_torch(torch.load(url, weights_only=True, mmap=True)),
    "tf-bundle": read_bundle,
    "npz": lambda url: dict(np.load(url)),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("case", cases(), ids=lambda case: case.id)
def test_the_corpus_converts_and_reads_back_equal(case, reader, tmp_path):
    report, refused = converted(case, tmp_path / "out.x", reader.partition(",")[0])
    case.check((READERS[reader](report.url) if report else {}) | refused)


@pytest.mark.parametrize("format", ["safetensors", "torch"])
def test_transformers_loads_our_shards(format, tmp_path):
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config(vocab_size=50, n_positions=8, n_embd=16, n_layer=2, n_head=2)).eval()
    torch.save(model.state_dict(), tmp_path / "in.pt")
    model.config.save_pretrained(tmp_path / "out")
    assert len(ch.convert(tmp_path / "in.pt", tmp_path / "out", format, max_shard_size="10KB").files) > 3
    tokens = torch.arange(8)[None]
    assert torch.equal(GPT2LMHeadModel.from_pretrained(tmp_path / "out")(tokens).logits, model(tokens).logits)


def test_safetensors_sees_the_metadata(tmp_path):
    ch.save(weights() | {"epoch": 2}, tmp_path / "out.safetensors", metadata={"format": "pt"})
    with safetensors.safe_open(tmp_path / "out.safetensors", "np") as file:
        assert file.metadata() == {"epoch": "2", "format": "pt"}


def test_torch_keeps_ties_and_takes_metadata_without_upsetting_load_state_dict(tmp_path):
    layer, values = torch.nn.Linear(3, 2), {"format": "pt", "lr": 0.1, "raw": b"\xff", "wave": 1j, "big": 1 << 70}
    ch.save(layer.state_dict(), tmp_path / "first.pt", metadata={"config": {"sizes": (2, [3]), 4: {}}})
    assert torch.load(tmp_path / "first.pt", weights_only=True).config == {"sizes": (2, [3]), 4: {}}
    ch.save(layer.state_dict(), tmp_path / "first.pt", metadata=values)
    ch.convert(tmp_path / "first.pt", tmp_path / "out.pt")
    state = torch.load(tmp_path / "out.pt", weights_only=True)
    layer.load_state_dict(state)
    assert vars(state) == values
    ch.save({"a": layer.weight, "b": layer.weight.detach(), "epoch": 2}, tmp_path / "first.pt")
    assert torch.load(tmp_path / "first.pt", weights_only=True)["epoch"] == 2
    ch.convert(tmp_path / "first.pt", tmp_path / "out.pt", dtype="bfloat16")
    state = torch.load(tmp_path / "out.pt", weights_only=True)
    assert state["a"].data_ptr() == state["b"].data_ptr()


@pytest.mark.parametrize("from_memory", [False, True])
def test_torch_dequantises_our_copy_as_its_own(from_memory, tmp_path):
    original = torch.load(path_of("torch/zip-quantized"), weights_only=True)
    ch.save(original if from_memory else ch.open(path_of("torch/zip-quantized")), tmp_path / "out.pt")
    copy = torch.load(tmp_path / "out.pt", weights_only=True)
    quantized = [name for name, tensor in original.items() if tensor.is_quantized]
    assert len(quantized) > 2
    assert all(torch.equal(copy[name].dequantize(), original[name].dequantize()) for name in quantized)


def test_a_zip_past_4_gib(tmp_path):
    class Sparse:
        """Leaves holes for runs of zeros, so that the file takes no disk."""

        def write(self, data):
            return file.write(data) if np.frombuffer(data, np.uint8).any() else file.seek(len(data), 1) and len(data)

    table = np.zeros((1 << 32) + 64, np.uint8)
    table[-1] = 7
    tensors = {"before": np.arange(3), "table": table, "after": np.arange(5), "empty": np.zeros(0)}
    with open(tmp_path / "out.pt", "wb") as file:
        ch.save(tensors, Sparse(), "torch")
    state = torch.load(tmp_path / "out.pt", weights_only=True, mmap=True)
    assert (state["table"].shape, state["table"][-1], state["after"].tolist()) == (table.shape, 7, [0, 1, 2, 3, 4])
    with zipfile.ZipFile(tmp_path / "out.pt") as archive:
        assert archive.read("archive/data/2") == tensors["after"].tobytes()
    with ch.open(tmp_path / "out.pt") as checkpoint:
        assert (checkpoint.read("table", -1), checkpoint["after"].tolist()) == (7, [0, 1, 2, 3, 4])
    (tmp_path / "out.pt").unlink()


def test_a_bundle_is_byte_for_byte_tensorflows(tmp_path):
    tensors = dict(sorted((weights(count=40) | {"text": np.array([b"ab\0", b""], object), "n": np.array(3)}).items()))
    tf.raw_ops.SaveV2(
        prefix=str(tmp_path / "theirs"),
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=list(tensors.values()),
    )
    ch.save(tensors, tmp_path / "ours", "tf-bundle")
    for suffix in (".index", ".data-00000-of-00001"):
        assert (tmp_path / f"ours{suffix}").read_bytes() == (tmp_path / f"theirs{suffix}").read_bytes()


def test_tensorflow_opens_many_shards_and_blocks_by_the_state_file(tmp_path):
    tensors = {f"{at}/{'x' * 100}": np.full(2, at) for at in range(4000)}
    report = ch.save(tensors, tmp_path / 'é "1"', "tf-bundle", max_shard_size=4000, state_file=True)
    reader = tf.train.load_checkpoint(str(tmp_path))
    assert len(report.files) == 18
    assert summaries({name: reader.get_tensor(name) for name in tensors}) == summaries(tensors)


def test_an_object_graph_restores_every_variable(tmp_path):
    tensors = {"net.layers.0.kernel": np.ones((2, 3), "f4"), "net.layers.1.kernel": np.arange(3.0), "step": np.array(7)}
    ch.save(tensors, tmp_path / "out", "tf-bundle", object_graph=True, max_shard_size=1)
    first, second, step = (tf.Variable(np.zeros_like(array)) for array in tensors.values())
    net = tf.Module()
    net.layers = [{"kernel": first}, {"kernel": second}]
    tf.train.Checkpoint(net=net, step=step).read(str(tmp_path / "out")).assert_consumed()
    assert summaries(dict(zip(tensors, (first, second, step), strict=True))) == summaries(tensors)


@pytest.mark.parametrize("through_memory", [False, True])
def test_slots_tables_and_escaped_names_still_restore(through_memory, tmp_path):
    def objects(value):
        weight = tf.Variable([value, value])
        optimizer = tf.compat.v1.train.MomentumOptimizer(0.1, 0.9)
        optimizer.apply_gradients([(tf.constant([value, 2 * value]), weight)])
        table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, -1.0)
        table.insert(tf.constant([1], tf.int64), [value])
        root = tf.train.Checkpoint(weights={"a.b/c": weight}, optimizer=optimizer, table=table)
        return root, lambda: [
            x.numpy().tolist() for x in (weight, optimizer.get_slot(weight, "momentum"), *table.export())
        ]

    (saved, saved_values), (restored, restored_values) = objects(3.0), objects(0.0)
    prefix = saved.write(str(tmp_path / "in"))
    ch.save(ch.load(prefix) if through_memory else ch.open(prefix), tmp_path / "out", "tf-bundle")
    restored.read(str(tmp_path / "out")).assert_consumed()
    assert restored_values() == saved_values()


def test_a_whole_bundle_keeps_its_own_graph(tmp_path):
    source = str(path_of("tf-bundle/object-graph-keras3")).removesuffix(".index")
    ch.convert(source, tmp_path / "out", "tf-bundle")
    theirs, ours = (
        tf.train.load_checkpoint(prefix).get_tensor(OBJECT_GRAPH) for prefix in (source, str(tmp_path / "out"))
    )
    assert ours == theirs


_DESCRIBE = """
import hashlib, json, sys, numpy as np
def describe(array):
    mark = (array.dtype.metadata or {}).get("mgb_dtype", {})
    data = np.ascontiguousarray(array).tobytes()
    return [list(array.shape), array.itemsize, hashlib.sha256(data).hexdigest(), mark.get("scale"), mark.get("zero_point", 0)]
print(json.dumps([{name: describe(array) for name, array in read(path).items()} for path in sys.argv[1:]]))
"""
_READ_PICKLE = "from megengine import load as read"
_READ_GRAPH = """
from megengine.core.tensor import megbrain_graph as G
def read(path):
    outputs = G.load_graph(path).output_vars_list
    nodes = [G.OutputNode(G.VarNode(variable)) for variable in outputs]
    nodes[0].outputs[0].graph.compile([node.outputs[0] for node in nodes]).execute().wait()
    return {variable.name: node.get_value().numpy() for variable, node in zip(outputs, nodes)}
"""
_READ_ADEPT = """
import adept, numpy as np, json
def read(path):
    file = adept.serialize.FileInput(path)
    tensors = {name: adept.tensor(np.zeros(*layout)) for name, layout in json.load(open(path + ".json")).items()}
    for name, tensor in tensors.items():
        file.read(name, tensor)
    return {name: np.array(tensor) for name, tensor in tensors.items()}
"""


@pytest.mark.parametrize(
    ("format", "runner", "script"),
    [
        ("pickle", "run_megengine", _READ_PICKLE),
        ("megengine-graph", "run_megengine", _READ_GRAPH),
        ("adept", "run_adept", _READ_ADEPT),
    ],
    ids=["pickle", "megengine-graph", "adept"],
)
def test_megengine_and_adept_read_the_converted_corpus(format, runner, script, request, tmp_path):
    wanted = {}
    for number, case in enumerate(cases()):
        report, _ = converted(case, tmp_path / f"{number}.x", format)
        if report:
            with ch.open(case.path, **case.options) as source:
                wanted[report.url] = {name: (source[name], source.info(name).quantization) for name in report.names}
                layouts = {name: (source.info(name).shape, source.info(name).dtype) for name in report.names}
            (tmp_path / f"{number}.x.json").write_text(json.dumps(layouts))
    found = json.loads(request.getfixturevalue(runner)(script + _DESCRIBE, *wanted).splitlines()[-1])
    assert len(found) > 100
    for theirs, ours in zip(found, wanted.values(), strict=True):
        assert list(theirs) == list(ours)
        for name, (array, how) in ours.items():
            scale = [pytest.approx(how.scale), how.zero_point] if how else [None, 0]
            assert theirs[name] == [list(array.shape), array.itemsize, summaries({0: array})[0]["sha256"], *scale]


@pytest.mark.parametrize("case", [Case("megengine-graph/v2-convnet"), Case("megengine-graph/v1-convnet-var-names")])
def test_megengine_runs_a_dump_with_new_weights(case, run_megengine, tmp_path):
    old = ch.load(case.path)
    new = old | {"fc.weight": 2 * old["fc.weight"], "fc.bias": 2 * old["fc.bias"] + 1}
    report = ch.save(new, tmp_path / "out.mge", like=case.path)
    assert (report.operators, report.nbytes) == (case.extra["operator_count"], case.path.stat().st_size)
    script = """
import sys, numpy as np
from megengine.utils.comp_graph_tools import GraphInference
np.save(sys.argv[3], *GraphInference(sys.argv[1]).run(np.load(sys.argv[2])).values())
"""
    run_megengine(script, report.url, case.folder / "input.npy", tmp_path / "output.npy")
    np.testing.assert_allclose(np.load(tmp_path / "output.npy"), 2 * np.load(case.folder / "output.npy") + 1, atol=1e-4)
