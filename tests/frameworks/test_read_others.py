"""Files that the other frameworks write here and now, against what they read from them."""

import pickle
import struct
import subprocess
import sys

import gguf
import joblib
import keras
import ml_dtypes
import numpy as np
import onnx
import pytest
import tensorflow as tf
from flax import serialization
from onnx import helper, numpy_helper

import checkpoint_hub as ch
from tests.support.corpus import path_of
from tests.support.files import assert_equal

RANDOM = np.random.default_rng(0)
PLAIN = {
    name: (RANDOM.standard_normal((50, 70)) * 50).astype(name)
    for name in ["float32", "float64", "float16", "int8", "int16", "int32", "int64", "bool", "complex64"]
}


def by_name(arrays):
    return dict(sorted(arrays.items()))


def test_tensorflow_bundle(tmp_path):
    values = PLAIN | {
        "words": np.array([b"a\0", b"", b"x" * 300], object),
        "large": RANDOM.standard_normal((3000, 1000), np.float32),
    }
    root = tf.train.Checkpoint(**{name: tf.Variable(value, name=f"v_{name}") for name, value in values.items()})
    for at, callback in enumerate([None, tf.train.experimental.MaxShardSizePolicy(1 << 20)]):
        prefix = root.write(
            str(tmp_path / str(at)), tf.train.CheckpointOptions(experimental_sharding_callback=callback)
        )
        with ch.open(prefix) as checkpoint:
            arrays = {checkpoint.labels[name].removeprefix("v_"): array for name, array in checkpoint.items()}
        assert_equal(by_name(arrays), by_name(values))


def test_tensorflow_v1(tmp_path):
    values = PLAIN | {"large": RANDOM.standard_normal((300, 1000), np.float32)}
    tf.raw_ops.Save(filename=str(tmp_path / "model"), tensor_names=list(values), data=list(values.values()))
    assert_equal(by_name(ch.load(tmp_path / "model")), by_name(values))


def test_tensorflow_v1_with_thousands_of_tensors_in_a_block(tmp_path):
    values = {f"v{at:05}": np.float32([at]) for at in range(20_000)}
    tf.raw_ops.Save(filename=str(tmp_path / "model"), tensor_names=list(values), data=list(values.values()))
    assert_equal(ch.load(tmp_path / "model"), values)


def test_onnx_with_latin1_names_and_unpacked_numbers(tmp_path):
    packed = helper.make_tensor("caf?", onnx.TensorProto.FLOAT, [3], [1.0, 2.0, 3.0])
    model = helper.make_model(helper.make_graph([], "main", [], [], [packed]), doc_string="caf?")
    numbers = [struct.pack("<f", value) for value in packed.float_data]
    # One field for each number is a byte longer here, which the name gives up.
    data = model.SerializeToString().replace(
        b"\x22\x0c" + b"".join(numbers) + b"B\x04c", b"\x25".join([b"", *numbers]) + b"B\x03"
    )
    (tmp_path / "model.onnx").write_bytes(data.replace(b"af?", b"af\xe9"))
    [theirs] = onnx.load(tmp_path / "model.onnx").graph.initializer
    assert theirs.name == b"af\xe9"
    with ch.open(tmp_path / "model.onnx") as checkpoint:
        assert_equal(checkpoint.load(), {"af\udce9": numpy_helper.to_array(theirs)})
        assert checkpoint.metadata["doc_string"] == "caf\udce9"


@pytest.mark.parametrize("name", ["model.keras", "model.weights.h5", "model.h5", "model.weights.json"])
def test_keras(tmp_path, name):
    model = keras.Sequential(
        [keras.Input((5, 40)), keras.layers.GRU(60, name="rnn"), keras.layers.Dense(300, name="head")]
    )
    if "weights" in name:
        model.save_weights(tmp_path / name, max_shard_size=0.00008 if name.endswith("json") else None)
    else:
        model.save(tmp_path / name)
    with ch.open(tmp_path / name) as checkpoint:
        assert sorted(array.tobytes() for array in checkpoint.values()) == sorted(
            w.tobytes() for w in model.get_weights()
        )
        # Keras leaves most layers' names out of sharded files.
        assert ({"rnn"} if name.endswith("json") else {"rnn", "head"}) <= {
            part for label in checkpoint.labels.values() for part in label.split("/")
        }


def test_a_pickled_keras_model_and_its_vocabulary(tmp_path):
    words = keras.layers.TextVectorization()
    words.adapt(["a b"])
    model = keras.Sequential([keras.Input((1,), dtype="string"), words, keras.layers.Embedding(4, 300)])
    model.save(tmp_path / "model.keras")
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(model))
    for name in ("model.keras", "model.pkl"):
        with ch.open(tmp_path / name) as checkpoint:
            assert_equal(checkpoint.load(), {"layers/embedding/vars/0": model.get_weights()[0]})
            assert "assets/layers/text_vectorization/vocabulary.txt" in checkpoint.skipped


def test_a_frozen_graph_is_named(tmp_path):
    graph = tf.function(lambda x: x * 2).get_concrete_function(tf.TensorSpec([3])).graph.as_graph_def()
    (tmp_path / "frozen.pb").write_bytes(graph.SerializeToString())
    with pytest.raises(ch.UnknownFormatError, match="GraphDef"):
        ch.open(tmp_path / "frozen.pb")


@pytest.mark.parametrize("options", [{}, {"protocol": 2}, {"compress": "gzip"}])
def test_joblib(tmp_path, options):
    arrays = PLAIN | {
        "fortran": PLAIN["float32"].T,
        "none": np.zeros((0, 2)),
        "one": np.array(3),
        "narrow": PLAIN["float32"].astype(ml_dtypes.bfloat16),
    }
    others = {"table": np.zeros(3, "i4,f8"), "dates": np.zeros(2, "M8[D]"), "labels": np.array(["a", 1], object)}
    others["text"] = np.array(["a"], "T")
    joblib.dump(others | arrays | {"words": np.array(["é", "abc"]), "epoch": 3}, tmp_path / "model", **options)
    with ch.open(tmp_path / "model") as checkpoint:
        found = checkpoint.load()
        assert found.pop("words").tolist() == ["é".encode(), b"abc"]
        assert_equal(found, arrays)
        assert list(checkpoint.skipped) == ["table", "dates"]
        assert checkpoint.metadata == {"labels.0": "a", "labels.1": 1, "text.0": "a", "epoch": 3}


def test_onnx_values_outside_the_main_graph(tmp_path):
    def tensor(name):
        return numpy_helper.from_array(PLAIN["float32"], name)

    given_by_caller = helper.make_node("Constant", [], ["alpha"])
    given_by_caller.attribute.append(helper.make_attribute_ref("value_float", onnx.AttributeProto.FLOAT))
    given_by_caller.attribute[0].ref_attr_name = "alpha"
    default = helper.make_attribute("table", tensor(""))
    function = helper.make_function("own", "f", [], ["alpha"], [given_by_caller], [], ["alpha"], [default])
    linear = helper.make_node("LinearRegressor", ["x"], ["y"], "fit", domain="ai.onnx.ml", coefficients=[0.5, 2.0])
    model = helper.make_model(helper.make_graph([linear], "main", [], []), functions=[function])
    model.training_info.add().algorithm.initializer.append(tensor("momentum"))
    onnx.save(model, tmp_path / "model.onnx")
    expected = {"fit.coefficients": np.array([0.5, 2], "f4")} | dict.fromkeys(("f.table", "momentum"), PLAIN["float32"])
    assert_equal(ch.load(tmp_path / "model.onnx"), expected)


def test_flax(tmp_path, monkeypatch):
    monkeypatch.setattr(serialization, "MAX_CHUNK_SIZE", 5000)
    values = PLAIN | {"narrow": PLAIN["float32"].astype(ml_dtypes.bfloat16)}
    (tmp_path / "model").write_bytes(
        serialization.to_bytes({"params": values, "step": np.int32(7), "z": 1j, "name": "run"})
    )
    with ch.open(tmp_path / "model") as checkpoint:
        assert_equal(checkpoint.load(), {f"params.{name}": value for name, value in values.items()})
        assert checkpoint.metadata == {"step": 7, "z": 1j, "name": "run"}


@pytest.mark.parametrize("external", [False, True])
def test_onnx(tmp_path, external):
    raw = [numpy_helper.from_array(value, name) for name, value in PLAIN.items()]
    typed = [helper.make_tensor(f"typed {t.name}", t.data_type, t.dims, PLAIN[t.name].ravel()) for t in raw]
    branch = helper.make_graph([], "branch", [], [], [numpy_helper.from_array(PLAIN["int32"], "inner")])
    sparse = helper.make_sparse_tensor(
        numpy_helper.from_array(np.float32([5, 6]), "sparse"), numpy_helper.from_array(np.int64([1, 5])), [2, 3]
    )
    nodes = [
        helper.make_node("Constant", [], ["constant"], value=numpy_helper.from_array(PLAIN["float32"])),
        helper.make_node("Constant", [], ["ints"], value_ints=[1, -2]),
        helper.make_node("Constant", [], ["float"], value_float=0.5),
        helper.make_node("If", ["x", "bool"], ["y"], "choose", then_branch=branch),
    ]
    graph = helper.make_graph(
        nodes,
        "main",
        [helper.make_tensor_value_info("x", 1, ["batch", 3])],
        [],
        raw + typed,
        sparse_initializer=[sparse],
    )
    onnx.save(
        helper.make_model(graph), tmp_path / "model.onnx", save_as_external_data=external, all_tensors_to_one_file=False
    )
    wanted = (
        PLAIN
        | {f"typed {name}": value for name, value in PLAIN.items()}
        | {"sparse": np.float32([[0, 5, 0], [0, 0, 6]])}
    )
    wanted |= {
        "constant": PLAIN["float32"],
        "ints": np.int64([1, -2]),
        "float": np.array(0.5, np.float32),
        "inner": PLAIN["int32"],
    }
    with ch.open(tmp_path / "model.onnx") as checkpoint:
        assert_equal(checkpoint.load(), wanted)
        main, _ = checkpoint.graphs
        assert (main.inputs, main.operators[-1]) == (
            [ch.TensorInfo("x", "float32", (-1, 3))],
            ch.Operator("If", "choose", ("x", "bool"), ("y",), ("bool",)),
        )


@pytest.mark.parametrize("options", [{}, {"split_max_tensors": 2}])
def test_gguf(tmp_path, options):
    real, writer = (
        RANDOM.standard_normal((4, 256), np.float32),
        gguf.GGUFWriter(tmp_path / "model.gguf", "llama", **options),
    )
    wanted = {}
    for kind in (gguf.GGMLQuantizationType[name] for name in ("F32", "Q8_0", "Q5_1", "TQ2_0", "MXFP4")):
        writer.add_tensor(kind.name, blocks := gguf.quantize(real, kind), raw_dtype=kind)
        wanted[kind.name] = gguf.dequantize(blocks, kind)
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()
    assert_equal(ch.open(tmp_path).dequantize().load(), wanted)


@pytest.mark.parametrize("version", ["FBS", "FBS_V2"])
def test_megengine(tmp_path, run_megengine, server, version):
    script = """
import sys, numpy as np, megengine as mge, megengine.module as M
net = M.Sequential(*[M.Linear(256, 256) for _ in range(40)])
forward = mge.jit.trace(lambda x: net(x), capture_as_const=True)
forward(mge.tensor(np.ones((2, 256), "float32")))
forward.dump(sys.argv[1] + "/model.mge", arg_names=["x"], output_names=["y"], dump_format=sys.argv[2], keep_var_name=2, optimize_for_inference=False)
mge.save(net, sys.argv[1] + "/module.pkl")
np.savez(sys.argv[1] + "/state.npz", **net.state_dict())
"""
    run_megengine(script, tmp_path, version)
    state = by_name(dict(np.load(tmp_path / "state.npz")))
    assert_equal(by_name(ch.load(tmp_path / "module.pkl")), state)
    with ch.open(f"{server.url}/model.mge") as checkpoint:
        [graph] = checkpoint.graphs
        assert server.bytes_sent < 0.03 * checkpoint.nbytes
        assert ([i.name for i in graph.inputs], [o.name for o in graph.outputs]) == (["x"], ["y"])
        assert_equal(by_name(checkpoint.select("*.weight", "*.bias").load()), state)


def test_adept(tmp_path, run_adept):
    script = """
import sys, adept.serialize, numpy as np
adept.serialize.FileOutput(sys.argv[1]).write_dict({"a": {"w": adept.tensor(np.arange(60000, dtype="float32").reshape(200, 300))}, "step": 7})
"""
    run_adept(script, tmp_path / "model")
    assert_equal(
        ch.load(tmp_path / "model"), {"a.w": np.arange(60000, dtype="float32").reshape(200, 300), "step": np.int32([7])}
    )


@pytest.mark.parametrize("ours_first", [True, False])
def test_shares_a_process_with_the_frameworks(ours_first):
    ours = "import sys, checkpoint_hub as ch; print(*(len(ch.load(path)) for path in sys.argv[1:]))"
    steps = [ours, "import tensorflow, torch, onnx", ours][not ours_first :]
    paths = [path_of(case) for case in ("tf-bundle/strings", "onnx/onnx-external", "pytorch1/v1-views")]
    assert set(subprocess.check_output([sys.executable, "-c", "\n".join(steps), *paths], text=True).splitlines()) == {
        "5 7 11"
    }
