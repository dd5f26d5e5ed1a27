from fractions import Fraction
from math import inf

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import checkpoint_hub as ch
from checkpoint_hub.engine.source import Chunk
from checkpoint_hub.explore.gap import Tolerance, gaps
from checkpoint_hub.model.dtypes import ITEMSIZE, numpy_dtype
from tests.explore.helpers import SEEDED, corpus, holding, normal
from tests.support.corpus import path_of


def diff(a, b, **options):
    a, b = (side if isinstance(side, dict) else {"x": np.asarray(side)} for side in (a, b))
    return ch.diff(holding(a), holding(b), **options)


def check(change, a, b):
    a, b = (side.astype(np.complex128).reshape(-1) for side in (a, b))
    assert (change.differing, change.count) == ((a != b).sum(), a.size)
    assert change.max_error == pytest.approx(np.abs(b - a).max(), rel=1e-6)
    assert change.relative_norm == pytest.approx(np.linalg.norm(b - a) / np.linalg.norm(a), rel=1e-6)
    cosine = np.vdot(a, b).real / np.linalg.norm(a) / np.linalg.norm(b)
    assert 1 - change.cosine == pytest.approx(1 - cosine, rel=1e-4, abs=1e-12)


def test_every_kind_of_difference_across_formats_and_stores(server, tmp_path):
    names = ["same", "tuned", "gone", "old", "turned", "grown", "wide"]
    before = {name: normal(6, 4, seed=at) for at, name in enumerate(names)}
    after = {
        "same": before["same"],
        "tuned": before["tuned"] + 1,
        "fresh": normal(6, 4, seed=99),
        "new": before["old"],
        "turned": before["turned"].T,
        "grown": normal(7, 4),
        "wide": before["wide"].astype(np.float64),
    }
    ch.save(before, tmp_path / "a.safetensors")
    np.savez(tmp_path / "b.npz", **after)
    found = ch.diff(f"{server.url}/a.safetensors", tmp_path / "b.npz")
    assert (found.added, found.removed, found.unchanged) == (["fresh"], ["gone"], ["same"])
    assert (found.renamed, found.transposed) == ({"old": "new"}, {"turned": (1, 0)})
    assert (found.reshaped, found.retyped) == ({"grown": ((6, 4), (7, 4))}, {"wide": ("float32", "float64")})
    assert list(found.changed) == list(found.to_pandas().index) == ["tuned"]
    check(found.changed["tuned"], before["tuned"], after["tuned"])
    assert found and not found.equal
    for shown in (str(found), found._repr_html_()):
        assert all(name in shown for name in (before | after).keys() - {"same"})


@pytest.mark.parametrize(
    "case",
    ["torch/zip-dtypes", "torch/zip-quantized", "gguf/gguf-quantized", "tf-bundle/strings", "tf-bundle/scalars-empty"],
)
def test_a_file_equals_itself(case):
    found = ch.diff(path_of(case), corpus(case))
    assert found.equal and not found
    assert found.unchanged == list(corpus(case))


@pytest.mark.parametrize("dtype", sorted(ITEMSIZE.keys() - {"bytes"}))
def test_every_dtype_agrees_with_float64(dtype):
    whole = np.random.default_rng(0).integers(dtype == "float8_e8m0fnu", 3, (2, 140_001)).astype(np.int8)
    a, b = (whole * (1 + 2j) if "complex" in dtype else whole).astype(numpy_dtype(dtype))
    check(diff(a, b).changed["x"], a, b)


@pytest.mark.parametrize("scale", [1, 1e-25, 1e25])
@pytest.mark.parametrize(("kept", "noise"), [(1, 1e-4), (1, 0.3), (-1, 1), (1e-5, 1e-5)])
def test_measures_hold_at_any_scale_and_distance(scale, kept, noise):
    a = normal(300_001) * np.float32(scale)
    b = a * np.float32(kept) + normal(300_001, seed=1) * np.float32(noise * scale)
    b[:140_000] = a[:140_000] * np.float32(kept)
    check(diff(a, b).changed["x"], a, b)


VALUES = st.sampled_from(["f2", "f4", "f8", "i8", "u8", "?"]).flatmap(lambda code: arrays(code, 5))


@SEEDED
@given(VALUES, VALUES)
def test_any_values_agree_with_exact_arithmetic(a, b):
    pairs = [(x, y) for x, y in zip(a.tolist(), b.tolist(), strict=True) if x != y and (x == x or y == y)]
    found = diff(a, b)
    assert sum(change.differing for change in found.changed.values()) == len(pairs)
    if pairs:
        finite = all(np.isfinite(float(value)) for pair in pairs for value in pair)
        largest = max(abs(Fraction(x) - Fraction(y)) for x, y in pairs) if finite else inf
        expected = float(largest) if largest < 2**1024 - 2**970 else inf
        assert found.changed["x"].max_error == pytest.approx(expected, abs=0, rel=1e-6)
        assert "1 changed" in str(found)


@pytest.mark.parametrize(
    ("a", "b", "error"),
    [
        ([2**62], [2**62 + 1], 1),
        (np.array([2**64 - 1], "u8"), np.array([2**64 - 2], "u8"), 1),
        ([2**53 + 1], [2.0**53], 1),
        (np.array([0], "u1"), np.array([255], "u1"), 255),
        ([1e-300], [2e-300], 1e-300),
        ([1, np.nan], [1, 2.0], inf),
        ([np.inf], [-np.inf], inf),
        (np.array([b"a", b"b"], object), np.array([b"a", b"b\0"], object), inf),
        (np.array([b"1"], object), [1], inf),
        (1.0, 3.0, 2),
        (np.zeros(1, "f4"), np.array([2.0**-140], "f4"), 2.0**-140),
    ],
)
def test_differences_that_are_easy_to_miss(a, b, error):
    change = diff(a, b).changed["x"]
    assert (change.differing, change.max_error) == (1, error)
    assert change.relative_norm > 0


def test_nan_infinity_and_zero_equal_themselves():
    assert diff([np.nan, np.inf, 0.0], [np.nan, np.inf, -0.0]).equal


@pytest.mark.parametrize(("rtol", "atol"), [(0, 1e-3), (1e-2, 0), (1e-3, 1e-3), (0, 1)])
def test_tolerances_are_numpy_s(rtol, atol):
    a = normal(10_000)
    b = a + normal(10_000, seed=1) * 1e-3
    beyond = (~np.isclose(a.astype(float), b.astype(float), rtol, atol)).sum()
    found = diff(a, b, rtol=rtol, atol=atol)
    assert sum(change.differing for change in found.changed.values()) == beyond
    assert found.equal == (beyond == 0)


def test_a_tolerance_is_not_rounded_to_float32():
    a, b = np.array([1, 1, 0], "f4"), np.array([1.5, 1, 0], "f4")
    assert diff(a, b, atol=0.5).equal and not diff(a, b, atol=0.5 - 1e-12).equal
    assert diff(a, b, rtol=1 / 3 + 1e-12).equal and not diff(a, b, rtol=1 / 3 - 1e-12).equal


def test_streams_that_are_cut_differently():
    a, b = normal(1000), normal(1000, seed=1)
    first = (Chunk("x", a[at : at + 70], at) for at in range(0, 1000, 70))
    second = (Chunk("x", b[at : at + 300], at) for at in range(0, 1000, 300))
    gap = gaps(first, second, Tolerance())["x"]
    assert (gap.count, gap.largest) == (1000, np.abs(a - b).max())


def test_which_layers_did_the_fine_tune_touch():
    base = {f"encoder.layer.{at}.{part}": normal(32, 32, seed=at) for at in range(12) for part in ("q.w", "k.w")}
    noise = {"encoder.layer.10.q.w": 0.01, "encoder.layer.11.q.w": 0.1, "encoder.layer.11.k.w": 0.02}
    tuned = base | {name: base[name] + normal(32, 32, seed=50) * size for name, size in noise.items()}
    found = diff(base, tuned)
    assert list(found.changed) == sorted(noise, key=noise.get, reverse=True)
    assert list(found.layers) == ["encoder.layer.11", "encoder.layer.10"]
    layer = [np.stack([side[f"encoder.layer.10.{part}.w"] for part in "qk"]) for side in (base, tuned)]
    check(found.layers["encoder.layer.10"], *layer)
    assert not found.transposed


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((8, 8), (1, 0)),
        ((3, 3, 8, 8), (3, 2, 0, 1)),
        ((5, 1), (1, 0)),
        ((2_200_000, 2), (1, 0)),
        ((2, 3, 4), (1, 2, 0)),
    ],
)
def test_transposed_with_or_without_a_new_name(shape, axes):
    array = normal(*shape)
    for name in "xy":
        found = diff({"x": array}, {name: array.transpose(axes)})
        assert (found.transposed, found.renamed) == ({"x": axes}, {"x": "y"} if name == "y" else {})
        assert not (found.changed or found.reshaped or found.unchanged or found.added or found.equal)


def test_transposed_and_then_trained():
    a = normal(64, 64)
    b = a.T + normal(64, 64, seed=1) * 0.01
    found = diff(a, b)
    assert found.transposed == {"x": (1, 0)}
    check(found.changed["x"], a.T, b)


def test_lookalikes_are_neither_transposed_nor_renamed():
    a = normal(6, 4)
    assert diff(a, a.reshape(4, 6)).reshaped == {"x": ((6, 4), (4, 6))}
    assert not diff(normal(64, 64), normal(64, 64, seed=1)).transposed
    found = diff({"x": a}, {"y": a[::-1]})
    assert (found.renamed, found.removed, found.added) == ({}, ["x"], ["y"])


def test_a_whole_model_renamed():
    old, new, expected = {}, {}, {}
    for at in reversed(range(100)):
        for before, after, array in (("weight", "kernel", normal(4, 4, seed=at)), ("bias", "bias", np.zeros(4))):
            old[f"h.{at}.{before}"] = new[f"block_{at}/{after}"] = array
            expected[f"h.{at}.{before}"] = f"block_{at}/{after}"
    assert diff(old, new).renamed == expected
    assert len(diff(old, new, renames=False).added) == 200
    rounded = {name: array.astype(numpy_dtype("bfloat16")) for name, array in new.items()}
    found = diff(old, rounded, rtol=2**-8)
    assert found.renamed == expected and len(found.retyped) == 200


def test_quantised_tensors_are_compared_by_real_value():
    checkpoint = corpus("torch/zip-quantized")
    found = ch.diff(checkpoint, checkpoint.dequantize())
    assert not found.changed and found.retyped["q8"] == ("int8 (affine)", "float32")
    assert ch.diff(checkpoint, holding(checkpoint.load())).changed.keys() == checkpoint.keys()


def test_a_dict_is_compared_too():
    checkpoint = corpus("torch/zip-state-dict")
    arrays = checkpoint.load()
    assert ch.diff(arrays, checkpoint).equal
    arrays["gain"][0] += 1
    assert list(ch.diff(checkpoint, arrays).changed) == ["gain"]


def test_entries_without_an_array_are_named():
    found = ch.diff(path_of("torch/zip-meta"), path_of("torch/zip-meta"))
    assert list(found.skipped) == ["ghost", "ghost_param"] and "2 not compared" in repr(found)


def test_selection_and_bad_arguments():
    a, b = {"w": np.ones(2), "step": np.array(1)}, {"w": np.ones(2), "step": np.array(2), "extra": np.ones(1)}
    assert diff(a, b, exclude=["step", "e*"]).equal
    assert diff(a, b, select="extra").added == ["extra"]
    with pytest.raises(ch.TensorNotFoundError):
        diff(a, b, select="typo")
    for tolerance in (-1, np.nan):
        with pytest.raises(ch.OptionError):
            diff(a, b, atol=tolerance)
