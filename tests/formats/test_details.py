"""What the frameworks reported about the fixtures besides their tensors."""

import io
import re
import shutil
import struct
import subprocess
import sys
from collections import Counter

import pytest

import checkpoint_hub as ch
from checkpoint_hub.formats.gguf import BLOCK_TYPES
from checkpoint_hub.formats.torch.source_ranges import decode_source_ranges, encode_source_ranges
from tests.support.corpus import Case, cases, path_of, summary


def having(key, pattern="*/*"):
    return pytest.mark.parametrize(
        "case", [case for case in cases(pattern) if case.extra.get(key)], ids=lambda case: case.id
    )


def _summary_of(entry):
    return {key: entry[key] for key in ("dtype", "shape", "sha256")}


@having("scalars")
def test_scalars_are_metadata(case):
    metadata = ch.open(case.path).metadata
    assert {key: metadata.get(key, "absent") for key in case.extra["scalars"]} == case.extra["scalars"]


@pytest.mark.parametrize(
    "case", [*cases("gguf/*"), *cases("safetensors/*"), Case("torch/sharded-bin")], ids=lambda case: case.id
)
def test_header_metadata(case):
    assert ch.open(case.path).metadata.items() >= case.extra["metadata"].items()


def test_numpy_scalars_and_extra_files():
    metadata = ch.open(path_of("torch/zip-training-ckpt")).metadata
    assert (metadata["best"], metadata["seen"], len(metadata["rng.python.1"])) == (0.731, 12, 625)
    assert ch.open(path_of("torchscript/ts-script-convnet")).metadata["extra/config.json"] == '{"classes": 5}'


@pytest.mark.parametrize(
    ("case", "key"),
    [
        ("torch/zip-meta", "meta"),
        ("tf-bundle/variant-iterator", "variants"),
        ("torch/zip-module-attrs", "not_in_state_dict"),
    ],
)
def test_entries_without_an_array_are_skipped_with_a_reason(case, key):
    with ch.open(path_of(case)) as checkpoint:
        assert checkpoint.skipped.keys() == Case(case).extra[key].keys()
        for name, reason in checkpoint.skipped.items():
            with pytest.raises(ch.UnsupportedTensorError, match=re.escape(reason)):
                checkpoint.get(name)


@having("not_in_state_dict")
def test_tensors_outside_the_state_dict_can_be_read(case):
    arrays = ch.load(case.path, backend_options={"all_attributes": True})
    for name, entry in case.extra["not_in_state_dict"].items():
        assert summary(arrays[name]) == _summary_of(entry)


@pytest.mark.parametrize(
    "case",
    [case for case in cases() if case.extra.get("constants") or case.extra.get("graph_constants")],
    ids=lambda case: case.id,
)
def test_graph_constants_are_tensors(case):
    wanted = case.extra.get("constants") or case.extra["graph_constants"]
    found = [summary(array) for array in ch.open(case.path).select("*CONSTANTS.c*").values()]
    assert all(_summary_of(entry) in found for entry in (wanted.values() if isinstance(wanted, dict) else wanted))


@having("quantization", "torch*/*")
def test_dequantize_agrees_with_torch(case):
    with ch.open(case.path) as checkpoint:
        real = [summary(array) for array in checkpoint.dequantize().values()]
        assert not any(checkpoint.dequantize().info(name).quantization for name in checkpoint)
    assert all(_summary_of(entry["dequantized"]) in real for entry in case.extra["quantization"].values())


@pytest.mark.parametrize(
    "case",
    [case for case in cases("[mp]*/*") if case.extra.get("quantization") and case.expected.get("match") != "values"],
    ids=lambda case: case.id,
)
def test_megengine_scales(case):
    with ch.open(case.path) as checkpoint:
        for name, entry in case.extra["quantization"].items():
            found = checkpoint.info(name).quantization
            assert (found and (found.scale, found.zero_point)) == (
                pytest.approx((entry["scale"], entry.get("zero_point") or 0)) if "scale" in entry else None
            )


def test_gguf_blocks_are_raw_until_dequantised():
    case = Case("gguf/gguf-quantized")
    with ch.open(case.path) as checkpoint:
        for name, entry in case.extra["quantized"].items():
            how = checkpoint.info(name).quantization
            assert (how.type, list(how.shape)) == (entry["type"], entry["dequantized"]["shape"])
            assert summary(checkpoint[name]) == entry["raw_blocks"]
            assert summary(checkpoint.dequantize()[name]) == entry["dequantized"]
            assert checkpoint.dequantize().read(name, 0)[:8].tolist() == entry["first_row"][:8]


def _one_gguf_tensor(shape, kind):
    header = struct.pack(f"<4sIQQQ1sI{len(shape)}QIQ", b"GGUF", 3, 1, 0, 1, b"w", len(shape), *shape[::-1], kind, 0)
    return io.BytesIO(header + bytes(-len(header) % 32))


@pytest.mark.parametrize("shape", [(0,), (3, 0), (0, 256), (2, 0, 256)])
def test_empty_gguf_blocks_dequantise(shape):
    for kind in BLOCK_TYPES:
        real = ch.open(_one_gguf_tensor(shape, kind)).dequantize()["w"]
        assert (real.dtype.name, real.shape) == ("float32", shape)


def test_an_empty_tensor_that_would_overflow_when_widened_is_refused():
    with pytest.raises(ch.CorruptCheckpointError, match="impossible shape"):
        ch.open(_one_gguf_tensor((1 << 62, 0), 8))


def test_gguf_block_sizes_are_the_librarys():
    import gguf

    theirs = {kind.value: (kind.name, *sizes) for kind, sizes in gguf.GGML_QUANT_SIZES.items() if sizes[0] > 1}
    assert {number: BLOCK_TYPES[number] for number in theirs.keys() & BLOCK_TYPES.keys()}.items() <= theirs.items()
    assert len(theirs.keys() & BLOCK_TYPES.keys()) >= 23


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", cases("megengine-graph/*"), ids=lambda case: case.id)
def test_megengine_graphs(case):
    with ch.open(case.path) as checkpoint:
        assert len(checkpoint.graphs) == case.extra.get("graph_count", 1)
        assert {name for graph in checkpoint.graphs for op in graph.operators for name in op.tensors} == set(checkpoint)
        for graph, wanted in zip(checkpoint.graphs, case.extra.get("graphs", [case.extra]), strict=False):
            assert [(i.name, i.dtype, list(i.shape)) for i in graph.inputs] == [
                (i["name"], i["dtype"], i["shape"]) for i in wanted["inputs"]
            ]
            assert len(graph.outputs) == wanted.get("output_count", len(graph.outputs))
            assert [output.name for output in graph.outputs] == wanted.get(
                "outputs", [output.name for output in graph.outputs]
            )
            assert {output.id for output in graph.outputs} <= {made for op in graph.operators for made in op.outputs}
            if "operator_types" in wanted:
                assert Counter(op.type for op in graph.operators) == {
                    name.removesuffix("Forward"): n for name, n in wanted["operator_types"].items()
                }
            assert graph.metadata.get("content_hash") == wanted.get("content_hash", graph.metadata.get("content_hash"))
            for key in ("graph_modified", "optimize_options") if wanted.get("metadata") else ():
                assert graph.metadata[key] == wanted["metadata"][key]


def test_megengine_aliases():
    case = Case("megengine-graph/v2-output-aliases")
    assert [
        {"name": output.name, "var": output.alias_of} for output in ch.open(case.path).graphs[0].outputs
    ] == case.extra["output_aliases"]


def test_an_edited_v1_graph_is_reported(tmp_path):
    (tmp_path / "edited").write_bytes(path_of("megengine-graph/v1-default").read_bytes().replace(b"logits", b"logitz"))
    with pytest.warns(UserWarning, match="content hash"):
        assert ch.open(tmp_path / "edited").metadata["content_hash_matches"] is False


@having("inputs", "onnx/*")
def test_onnx_graphs(case):
    graph = ch.open(case.path).graphs[0]
    assert ([i.name for i in graph.inputs], [o.name for o in graph.outputs]) == (
        case.extra["inputs"],
        case.extra["outputs"],
    )


@having("source", "pytorch1/*")
def test_pytorch1_script_source(case):
    assert ch.open(case.path).code == {
        f"code/{path or '__main__'}.py": text for path, text in case.extra["source"].items()
    }


@having("index", "pytorch1/*")
def test_pytorch1_index_kinds(case):
    metadata = ch.open(case.path).metadata
    assert (metadata["container_version"], metadata["index"]) == (case.extra["container_version"], case.extra["index"])
    assert sorted(metadata["buffers"]) == sorted(case.extra["buffers"])


@having("source_ranges")
def test_source_ranges(case):
    with ch.open(case.path) as checkpoint:
        for wanted in case.extra["source_ranges"]:
            file, offset = wanted["code_file"], wanted["byte_offset"]
            assert checkpoint.code[file].encode()[offset:].startswith(wanted["generated_text"].encode())
            found = checkpoint.source_at(file, offset)
            for field in wanted.keys() & {"filename", "line", "column", "text"}:
                assert getattr(found, field) == wanted[field]
            assert found.text.startswith(wanted.get("stack_top", wanted.get("text_first_line", "")))
        assert checkpoint.source_at(file, -1) is None
        assert checkpoint.source_at(file, 10**6) is None
        ranges = checkpoint.details.source_map(file)
    for string_table in (True, False):
        for tags in (True, False):
            assert decode_source_ranges(encode_source_ranges(ranges, string_table=string_table, tags=tags)) == ranges


@pytest.mark.parametrize("string_table", [True, False])
def test_shared_sources_are_stored_once(string_table):
    ranges = [(at, ch.SourceRange("def f():\n    return 'é'\n", "model.py", 1 + at % 2, at, at + 1)) for at in range(9)]
    data = encode_source_ranges(ranges, string_table=string_table)
    assert (data.count(b"return"), data.count(b"model.py")) == (1, 1)


def test_tensorflow_labels(tmp_path):
    case = Case("tf-bundle/object-graph-keras3")
    labels = ch.open(case.path).labels
    assert labels == {key: name for key, name in case.extra["object_graph"]["full_names"].items() if key in labels}
    # Unnamed variables, and any whose graph is in an absent shard, go by their routes.
    assert sorted(ch.open(path_of("tf-bundle/variant-iterator")).labels.values()) == ["w", "zeta"]
    shutil.copy(f"{case.path}.index", tmp_path)
    assert ch.open(tmp_path).labels["optimizer/_iterations/.ATTRIBUTES/VARIABLE_VALUE"] == "optimizer/_iterations"


@having("hdf5_datasets")
def test_keras_names_are_paths_and_labels_are_layers(case):
    with ch.open(case.path) as checkpoint:
        assert sorted(checkpoint) == sorted(case.extra["hdf5_datasets"])
        layers = {label.rpartition("/")[0] for label in checkpoint.labels.values()}
    wanted = {name.rpartition("/")[0].removeprefix("sequential/") for name in case.expected["tensors"]}
    assert layers == wanted


@having("blocks")
def test_untyped_adept_without_a_schema(case):
    arrays = ch.load(case.path)
    assert {name: (array.dtype, array.size) for name, array in arrays.items()} == {
        name: ("uint8", block["nbytes"]) for name, block in case.extra["blocks"].items()
    }
    for schema in (
        {next(iter(arrays)): {"dtype": "float32", "shape": [999]}},
        {"typo": {"dtype": "int8", "shape": []}},
    ):
        with pytest.raises(ch.OptionError, match="schema"):
            ch.open(case.path, backend_options={"schema": schema})


def test_listing_imports_only_what_the_format_needs():
    script = "import sys, checkpoint_hub as ch; c = ch.open(sys.argv[1]); repr(c); print(*sys.modules)"
    modules = subprocess.check_output(
        [sys.executable, "-c", script, path_of("torch/zip-state-dict")], text=True
    ).split()
    assert not {"numpy", "ml_dtypes", "fsspec", "urllib3", "google.protobuf", "h5py", "torch"} & set(modules)
