import statistics
import subprocess
import sys
from math import isnan

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import checkpoint_hub as ch
from checkpoint_hub.engine.source import Chunk
from checkpoint_hub.explore.summary import summarise
from checkpoint_hub.model.dtypes import ITEMSIZE, numpy_dtype
from tests.explore.helpers import SEEDED, corpus, holding, normal


def stats_of(array):
    return holding({"x": array}).stats("x")


def check(stats, wide):
    finite = wide[np.isfinite(wide)]
    counted = wide.size, np.isnan(wide).sum(), np.isinf(wide).sum(), (wide == 0).sum()
    assert (stats.count, stats.nan, stats.inf, stats.zeros) == counted
    assert (stats.min, stats.max) == (finite.min(), finite.max())
    assert (stats.mean, stats.std) == pytest.approx((finite.mean(), finite.std()), rel=1e-9, abs=1e-15)
    counts, edges = stats.histogram
    assert counts.sum() == finite.size and counts.size <= 64
    assert counts.tolist() == np.histogram(finite, edges)[0].tolist()


@pytest.mark.parametrize("dtype", sorted(ITEMSIZE.keys() - {"bytes"}))
def test_every_dtype_agrees_with_float64(dtype):
    values = normal(301, 1001) * 3
    values = values + 1j * values[::-1] if "complex" in dtype else values
    array = (
        values.astype(np.int8)
        if "int" in dtype and "64" not in dtype
        else np.abs(values)
        if "uint" in dtype
        else values
    )
    array = array.astype(numpy_dtype(dtype))
    check(stats_of(array), np.abs(array.astype(complex)) if "complex" in dtype else array.astype(np.float64))


def test_bfloat16_is_not_summed_in_bfloat16():
    array = (normal(512, 512) * 0.273).astype(numpy_dtype("bfloat16"))
    assert float(array.std()) < 0.1
    assert stats_of(array).std == pytest.approx(0.273, abs=0.001)


@pytest.mark.parametrize(
    "array",
    [
        normal(300_000).astype(np.float64) + 1e9,
        normal(300_000) * 0.01 - 1e4,
        np.sort(normal(400_001)) ** 5,
        np.concatenate([np.zeros(140_000), np.full(140_000, np.nan), [np.inf, -np.inf], normal(1000) * 1e-30]),
        np.array(2.5),
    ],
    ids=["large mean", "large float32 mean", "growing range", "not finite", "0-d"],
)
def test_hard_cases(array):
    check(stats_of(array), array.astype(np.float64))


@SEEDED
@given(
    st.sampled_from(["f4", "f8", "i8", "u8"]).flatmap(lambda code: arrays(code, st.integers(1, 12))), st.integers(1, 5)
)
def test_any_values_cut_anywhere_agree_with_exact_arithmetic(array, step):
    summary = summarise(Chunk("x", array[at : at + step], at) for at in range(0, array.size, step))["x"]
    finite = array[np.isfinite(array)].tolist()
    assert summary.finite == len(finite) == array.size - summary.nan - summary.inf
    if finite:
        assert (summary.low, summary.high) == (min(finite), max(finite))
        assert summary.mean == pytest.approx(statistics.mean(finite), rel=1e-12, abs=max(map(abs, finite)) * 1e-14)
        assert summary.std == pytest.approx(statistics.pstdev(finite), rel=1e-9, abs=1e-320)
        edges = summary.edges().tolist()
        expected = [sum(edges[at] <= x < edges[at + 1] for x in finite) for at in range(len(edges) - 1)]
        assert summary.counts.tolist() == expected and sum(expected) == len(finite)
    stats = stats_of(array)
    assert f"NaN {summary.nan}" in str(stats) and "<img" in stats._repr_html_() and stats.png().startswith(b"\x89PNG")


def test_long_integers_are_exact():
    checkpoint = holding({"x": np.array([2**62 + 1, 2**62 + 3]), "y": np.ones(2)})
    stats = checkpoint.stats("x")
    assert (stats.min, stats.max, stats.std) == (2**62 + 1, 2**62 + 3, 1.0)


@pytest.mark.parametrize("array", [np.zeros((0, 3)), np.zeros((3, 0)), np.full(4, np.nan)])
def test_nothing_finite(array):
    stats = stats_of(array)
    assert all(map(isnan, (stats.min, stats.max, stats.mean, stats.std)))
    assert (stats.count, stats.nan, stats.histogram.counts.size) == (array.size, array.size, 0)
    assert "min nan" in str(stats) and "min nan" in stats._repr_html_() and stats.png().startswith(b"\x89PNG")


def test_strings_are_measured_by_length():
    stats = stats_of(np.array([b"", b"abc", b"\0"], object))
    assert (stats.of, stats.min, stats.max, stats.zeros) == ("lengths", 0, 3, 1)


@pytest.mark.parametrize("case", ["torch/zip-quantized", "gguf/gguf-quantized"])
def test_quantised_tensors_are_measured_by_their_real_values(case):
    checkpoint = corpus(case)
    health = checkpoint.health()
    for name, real in checkpoint.dequantize().items():
        check(health.stats[name], real.astype(np.float64))
        assert (health.stats[name].of == "dequantised values") == bool(checkpoint.info(name).quantization)


@pytest.mark.parametrize("shape", [(5, 3), (1000, 777), (3, 200_001), (300_000,), (1, 200, 9, 101), (70_001, 3)])
def test_heat_map(shape):
    array = normal(*shape)
    array.flat[array.size // 3] = np.nan
    heat_map = stats_of(array).heat_map
    matrix = np.atleast_2d(array.squeeze())
    matrix, (down, across) = matrix.reshape(len(matrix), -1), heat_map.step
    if (down, across) != (1, 1):
        padded = np.pad(np.abs(matrix), [(0, -matrix.shape[0] % down), (0, -matrix.shape[1] % across)])
        matrix = padded.reshape(len(padded) // down, down, -1, across).max(axis=(1, 3))
    np.testing.assert_array_equal(heat_map.cells, matrix)
    assert matrix.size <= 96 * 192


def test_health_points_at_what_is_wrong():
    model = {f"layers.{at}.w": normal(200, 200, seed=at) * 0.02 for at in range(10)}
    sound = {"mask": np.eye(200, dtype=np.float32), "ids": np.arange(10**6, 10**6 + 9), "empty": np.zeros(0)}
    sound |= {f"optimizer.state.{at}.exp_avg_sq": np.full(4, 1e-3**at) for at in range(4)}
    assert holding(model | sound).health().findings == {}
    model["layers.1.w"][:] = 0
    model["layers.2.w"] *= 100
    model["layers.3.w"][0, 0] = 5
    model["layers.4.w"] /= 100
    model["layers.5.w"][0, :2] = np.inf
    model["layers.6.w"][0, :3] = np.nan
    health = holding(model | sound | {"head": normal(8) * 1e4}).health()
    assert [(name, *found) for name, found in health.findings.items()] == [
        ("layers.6.w", "NaN"),
        ("layers.5.w", "Inf"),
        ("layers.1.w", "all zero"),
        *((name, "outlier") for name in ("head", "layers.2.w", "layers.3.w", "layers.4.w")),
    ]
    assert not health.ok and holding(sound).health().ok
    assert "3 NaN" in str(health) and "2 Inf" in health._repr_html_()
    assert health.to_pandas().loc["layers.6.w", ["nan", "findings"]].tolist() == [3, "NaN"]


def test_health_covers_tied_names():
    checkpoint = corpus("torch/zip-module-tied")
    for name, stats in checkpoint.health().stats.items():
        assert stats.name == name
        check(stats, checkpoint[name].astype(np.float64))


def test_damage_raises(tmp_path):
    path = tmp_path / "model.npz"
    np.savez(path, x=normal(100_000))
    with path.open("r+b") as file:
        file.seek(200_000)
        file.write(b"oops")
    for look in (lambda c: c.stats("x"), lambda c: c.health(), lambda c: ch.diff(c, c)):
        with pytest.raises(ch.ChecksumError):
            look(ch.open(path))
    with pytest.raises(ch.TensorNotFoundError, match="Did you mean 'x'"):
        ch.open(path).stats("xx")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_bounded(tmp_path):
    path = tmp_path / "large.npy"
    sparse = np.lib.format.open_memmap(path, "w+", np.float32, (20_000, 7_000))
    sparse[-1, -1] = 3
    del sparse
    script = """
import sys, checkpoint_hub as ch
checkpoint = ch.open(sys.argv[1])
assert checkpoint.stats(*checkpoint).max == 3 and ch.diff(checkpoint, sys.argv[1]).equal
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    peak = int(subprocess.run([sys.executable, "-c", script, path], capture_output=True, check=True).stdout) * 1024
    assert peak < 512e6 < path.stat().st_size
