"""Whatever a writer accepts reads back bit for bit. tests/frameworks has each format's own framework read it."""

from math import prod

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import checkpoint_hub as ch
from checkpoint_hub.model.dtypes import ITEMSIZE, numpy_dtype
from tests.support.writing import FORMATS, stored, summaries

_SMALL = {"bool", "int8", "uint8", "int32", "float32"}
_NUMPY = _SMALL | {"int16", "int64", "uint16", "uint32", "uint64", "float16", "float64", "complex64", "complex128"}
_FLOAT8 = {"float8_e4m3fn", "float8_e5m2"}
#: From the table in docs/converting.md.
DTYPES = {
    "safetensors": _NUMPY - {"complex128"} | _FLOAT8 | {"bfloat16"},
    "torch": _NUMPY | _FLOAT8 | {"bfloat16", "float8_e8m0fnu"},
    "tf-bundle": _NUMPY | _FLOAT8 | {"bfloat16", "float4_e2m1fn", "int2", "uint2", "int4", "uint4", "bytes"},
    "pytorch1": _SMALL | {"int16", "int64", "float16", "float64"},
    "megengine-graph": _SMALL | {"int16", "uint16", "float16", "bfloat16", "complex64"},
    "pickle": _NUMPY,
    "adept": _SMALL | {"uint32", "float64"},
    "npz": _NUMPY,
}
_PIECES = ["a", "B", "0", ".", "/", "\\", " ", ":", "\n", "\0", '"', "é", "\U0001f600", ".npy", "tensor", "_metadata"]
ODD_NAMES = st.lists(st.sampled_from(_PIECES), max_size=4).map("".join)
ONES = np.ones(2, np.float32)


def quick(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None)


def any_bits(dtype, shape, seed):
    """NaN payloads and subnormals included."""
    random = np.random.default_rng(seed)
    if dtype == "bytes":
        return np.fromiter((random.bytes(random.integers(4)) for _ in range(prod(shape))), object).reshape(shape)
    bits = 1 if dtype == "bool" else 2 if dtype.endswith("int2") else 4 if "int4" in dtype or "float4" in dtype else 8
    raw = random.integers(0, 1 << bits, prod(shape) * ITEMSIZE[dtype], np.uint8)
    return raw.view(numpy_dtype(dtype)).reshape(shape)


@pytest.mark.parametrize("format", FORMATS)
@quick(12)
@given(data=st.data())
def test_every_dtype_survives_in_any_shape_and_order(format, data, tmp_path_factory):
    least = int(format in ("adept", "megengine-graph"))
    shapes = st.lists(st.integers(least, 4), min_size=least, max_size=4)
    dtypes, seed = data.draw(st.permutations(sorted(DTYPES[format]))), data.draw(st.integers(0, 99))
    tensors = {dtype: any_bits(dtype, data.draw(shapes), seed) for dtype in dtypes}
    tensors |= {"again": tensors[dtypes[0]], "turned": tensors[dtypes[1]].T}
    most = data.draw(st.sampled_from([None, 400])) if format in ("safetensors", "torch", "tf-bundle") else None
    report = ch.save(tensors, tmp_path_factory.mktemp("dtypes") / "out.x", format, max_shard_size=most)
    assert stored(report.url) == summaries(tensors)


@pytest.mark.parametrize("format", FORMATS)
@quick(25)
@given(names=st.lists(ODD_NAMES, min_size=1, max_size=5, unique=True))
@example(names=["a/b", "a//b", "./a/b", "a\\b"])
@example(names=["a", "a.b", "a..b", ".a", "a."])
def test_a_name_survives_or_is_refused(format, names, tmp_path_factory):
    tensors, path = {name: ONES * at for at, name in enumerate(names)}, tmp_path_factory.mktemp("names") / "out.x"
    try:
        report = ch.save(tensors, path, format)
    except ch.UnsupportedTensorError as error:
        assert format in ("npz", "tf-bundle", "megengine-graph")
        assert any(repr(name) in str(error) for name in names)
    else:
        assert stored(report.url) == summaries(tensors)


@pytest.mark.parametrize("format", ["torch", "pytorch1", "pickle"])
def test_a_tensor_can_be_tied_to_one_without_a_name(format, tmp_path):
    arrays = ch.load(ch.save({"": ONES, "tied": ONES, "other": ONES * 2}, tmp_path / "out.x", format).url)
    assert [array.tolist() for array in arrays.values()] == [[1, 1], [1, 1], [2, 2]]
