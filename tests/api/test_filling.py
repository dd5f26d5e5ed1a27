import sys

import numpy as np
import pytest

import checkpoint_hub as ch
from checkpoint_hub.api.filling import ModelMismatchError
from checkpoint_hub.model.dtypes import numpy_dtype
from tests.support.writing import summaries, weights


@pytest.fixture
def checkpoint(tmp_path):
    with ch.open(ch.save(weights(), tmp_path / "model.pt").url) as opened:
        yield opened


def blank():
    return {name: np.zeros_like(array) for name, array in weights().items()}


def test_arrays_of_any_layout_are_filled_in_place(checkpoint):
    arrays = np.zeros((5, 7), "f4"), np.zeros((7, 5), "f4").T, np.zeros((5, 7), "f2"), np.zeros((5, 7), ">f8")
    report = checkpoint.load_into({f"layer{at}": {"weight": array} for at, array in enumerate(arrays)})
    assert (report.loaded, report.missing, report.unexpected) == (list(weights()), [], [])
    for array, wanted in zip(arrays, weights().values(), strict=True):
        assert np.array_equal(array, wanted.astype(array.dtype))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"layer3.weight": np.zeros((7, 5), "f4")}, r"'layer3.weight' has shape \(5, 7\)"),
        ({"layer3.weight": np.zeros((5, 7), "i4")}, "int32 cannot hold"),
        ({"layer3.weight": np.broadcast_to(np.float32(0), (5, 7))}, "in place"),
        ({"layer3.weight": None}, "the model has no 'layer3.weight'"),
        ({"more": np.zeros(1)}, "the checkpoint lacks 'more'"),
    ],
)
def test_everything_is_checked_before_anything_changes(checkpoint, change, cause):
    model = blank() | change
    with pytest.raises(ModelMismatchError, match=cause):
        checkpoint.load_into(model)
    assert not model["layer0.weight"].any()


def test_without_strict_the_rest_is_reported(checkpoint):
    report = checkpoint.load_into({"layer0.weight": np.zeros((5, 7)), "more": np.zeros(1)}, strict=False)
    assert (report.loaded, report.missing, len(report.unexpected)) == (["layer0.weight"], ["more"], 3)
    with pytest.raises(ModelMismatchError):
        checkpoint.load_into({"more": np.zeros(1)}, strict=False)


def test_one_name_is_enough_for_tied_weights(checkpoint):
    model = blank()
    model["head"] = model["layer0.weight"]
    checkpoint.load_into(model)
    assert summaries(model) == summaries(weights() | {"head": weights()["layer0.weight"]})


def test_frameworks_and_devices_that_are_not_there(checkpoint, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(ch.MissingDependencyError, match="pip install jax"):
        checkpoint.load("jax")
    with pytest.raises(ch.OptionError, match="no framework 'caffe'"):
        checkpoint.load("caffe")
    with pytest.raises(ch.OptionError, match="numpy has no device"):
        checkpoint.load(device="cuda")


@pytest.mark.parametrize(
    ("stored", "place"), [("int64", "float64"), ("uint8", "float8_e4m3fn"), ("int64", "complex128")]
)
def test_integers_are_not_rounded_to_fit(stored, place, tmp_path):
    report = ch.save({"steps": np.array([np.iinfo(stored).max], stored)}, tmp_path / "steps.npz")
    with ch.open(report.url) as source, pytest.raises(ch.ModelMismatchError, match="cannot hold"):
        source.load_into({"steps": np.zeros(1, numpy_dtype(place))})
