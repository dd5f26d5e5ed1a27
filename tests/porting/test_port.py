import tracemalloc

import numpy as np
import pytest

import checkpoint_hub as ch
from checkpoint_hub.model.dtypes import numpy_dtype
from checkpoint_hub.porting.errors import PortError
from tests.porting.pairs import PORTS

A = np.arange(6, dtype=np.float32).reshape(2, 3)


class Watched(ch.TensorSource):
    """Makes up its tensors, and notes which were read."""

    def __init__(self, shapes):
        self.shapes, self.read = shapes, []

    def names(self):
        return self.shapes.keys()

    def info(self, name):
        return ch.TensorInfo(name, "float32", self.shapes[name])

    def read_many(self, names):
        self.read += names
        return {name: np.ones(self.shapes[name], np.float32) for name in names}


def test_every_problem_is_reported_at_once_and_nothing_is_read():
    source = Watched(dict.fromkeys("abcdef", (2, 3)))
    rules = "a => x\nb => x\nc => shaped\nd => typed\nnothing => y\nf => extra"
    target = {"x": A, "shaped": (3, 2), "typed": A.astype(np.float16), "lacking": (1,)}
    with pytest.raises(PortError) as caught:
        ch.port(source, rules, target)
    expected = ["'x' is written twice", "line 5 matches nothing", "takes 'e'", "(3, 2)", "cast float16", "no 'extra'"]
    assert all(text in str(caught.value) for text in [*expected, "writes 'lacking'"])
    assert (len(caught.value.problems), source.read) == (7, [])


def test_only_what_is_asked_for_is_read_and_a_split_is_read_once():
    source = Watched({"a": (2, 3), "qkv": (6, 3)})
    ported = ch.port(source, "a => b | T\nqkv => {q,k,v} | split 0")
    assert (ported.info("b").shape, source.read) == ((3, 2), [])
    assert len(ported.select("q", "k", "v").load()) == 3
    assert source.read == ["qkv"]


def test_streaming_holds_a_few_batches(monkeypatch):
    monkeypatch.setattr("checkpoint_hub.porting.ported.STREAM_BATCH", 1 << 20)
    ported = ch.port(Watched({f"w{at}": (512, 256) for at in range(100)}), "w{i} => v{i} | T")
    tracemalloc.start()
    total = sum(array.nbytes for array in ported.values())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < total / 4


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", "complex128"])
def test_large_transposes_go_in_tiles_with_ragged_edges(dtype):
    array = np.random.default_rng(0).integers(0, 100, (300, 530)).astype(numpy_dtype(dtype))
    ported = ch.port({"a": array, "b": array[:200]}, "{a,b} => both | T | concat 1\na => t | T | tie")
    np.testing.assert_array_equal(ported["t"], array.T, strict=True)
    np.testing.assert_array_equal(ported["both"], np.concatenate([array, array[:200]]).T, strict=True)


def test_missing_targets_must_be_declared():
    target = {"b": (2, 3), "head": (4,), "count": np.zeros((), np.int64) + np.array([7])}
    arrays = ch.port({"a": A}, "a => b\nmissing => head\nmissing => count | zeros", target).load()
    assert list(arrays) == ["b", "count"]
    np.testing.assert_array_equal(arrays["count"], np.array([0]), strict=True)


def test_tensorflow_names_need_no_suffix():
    assert list(ch.port({"net/kernel/.ATTRIBUTES/VARIABLE_VALUE": A}, "{rest}/kernel => {rest}.weight")) == [
        "net.weight"
    ]


def test_a_name_wins_over_a_label():
    pytest.importorskip("h5py")
    with ch.open(PORTS / "keras-cnn-lstm-gru/model.weights.h5") as source:
        ported = ch.port(source, "dense_1/0 => by_label\nlayers/dense_1/vars/0 => by_name\n* => drop")
        assert (ported["by_label"].shape, ported["by_name"].shape) == ((11, 7), (11, 11))


def test_a_cast_that_overflows_names_its_tensor():
    with pytest.raises(ch.UnsupportedTensorError, match=r"'a'.*float16"):
        ch.port({"a": A * 1e6}, "a => b | cast float16")["b"]


def test_damage_shows_under_the_new_name(tmp_path):
    path = tmp_path / "model.npz"
    np.savez(path, a=A, b=A + 10)
    path.write_bytes(path.read_bytes().replace(A.tobytes(), (-A).tobytes()))
    report = ch.port(path, "{a,b} => {x,y} | T").verify()
    assert (list(report.damaged), report.checked) == (["x"], ["y"])


def test_the_forward_check_names_the_first_layer_that_diverges():
    reference = {"embed": A, "block": A, "head": A, "ours": A}
    report = ch.check_forward(reference, {"head": A + 2, "b": A + 1, "embed": A}, names={"block": "b"})
    assert (report.ok, report.first, report.uncompared) == (False, "block", ["ours"])
    assert report.errors == {"embed": 0, "block": 1, "head": 2}
    assert ch.check_forward(lambda x: x * 2, lambda x: x + x, A)
    assert not ch.check_forward({"y": A * np.nan}, {"y": A * np.nan})
    assert "shape" in ch.check_forward({"y": A[:1]}, {"y": A[0]}).finding
    images = np.arange(24.0).reshape(1, 2, 3, 4)
    assert ch.check_forward({"y": images}, {"y": images.transpose(0, 3, 1, 2)}, channels_last=True)
    with pytest.raises(ch.OptionError, match="share no layer"):
        ch.check_forward({"a": A}, {"b": A})


@pytest.mark.parametrize("earlier", ["drop", "x"])
@pytest.mark.parametrize("order", ["a,b", "b,a"])
def test_a_taken_source_is_fused_only_with_tie(earlier, order):
    source, rules = {"a": A, "b": A + 6}, f"b => {earlier}\n{{{order}}} => both | concat 0"
    with pytest.raises(PortError, match=r"line 2.*add `\| tie`"):
        ch.port(source, rules)
    assert ch.port(source, f"{rules} | tie")["both"].shape == (4, 3)
