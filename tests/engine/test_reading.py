import io
import pickle
import zipfile

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices
from numpy.lib.stride_tricks import as_strided

import checkpoint_hub as ch
from checkpoint_hub.model.locations import Location, assemble
from tests.support.corpus import path_of
from tests.support.files import (
    assert_equal,
    flipped,
    random_tensors,
    torch_bytes,
    torch_zip,
    written,
)

quick = settings(derandomize=True, deadline=None, max_examples=150)
STORAGE = np.arange(3_000_000, dtype=np.float32)


def _expected(storage, offset, shape, strides):
    return as_strided(storage[offset:], shape, [4 * stride for stride in strides]).copy()


@st.composite
def views(draw):
    shape = tuple(draw(st.lists(st.integers(0, 5), max_size=4)))
    return draw(st.integers(0, 50)), shape, tuple(draw(st.integers(0, 40)) for _ in shape)


@quick
@given(
    st.lists(views(), min_size=1, max_size=4), st.sampled_from([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]), st.data()
)
def test_any_views_of_one_storage_and_any_slice(layouts, compression, data):
    storage = STORAGE[:1000]
    wanted = {str(at): _expected(storage, *layout) for at, layout in enumerate(layouts)}
    with ch.open(
        io.BytesIO(
            torch_zip({"s": storage}, {str(at): ("s", *layout) for at, layout in enumerate(layouts)}, compression)
        )
    ) as checkpoint:
        assert_equal(checkpoint.load(), wanted)
        index = data.draw(basic_indices(wanted["0"].shape, allow_newaxis=True))
        np.testing.assert_array_equal(checkpoint.read("0", index), np.asarray(wanted["0"][index]), strict=True)


@quick
@given(
    st.sampled_from(
        [
            "tf-bundle/sliced-grid",
            "tf-bundle/max-shard-size",
            "torch/dcp-two-ranks",
            "torch/zip-sparse",
            "flax/flax-chunked",
        ]
    ),
    st.data(),
)
def test_any_slice_of_a_tensor_in_pieces(case, data):
    with ch.open(path_of(case)) as checkpoint:
        name = data.draw(st.sampled_from(list(checkpoint)))
        index = data.draw(basic_indices(checkpoint.info(name).shape, allow_newaxis=True))
        part = checkpoint.read(name, index)
        np.testing.assert_array_equal(part, np.asarray(checkpoint[name][index], part.dtype), strict=True)


LARGE_VIEWS = {
    "whole": (0, (3000, 1000), (1000, 1)),
    "transposed": (0, (1000, 3000), (1, 1000)),
    "permuted": (0, (100, 300, 100), (1, 10_000, 100)),
    "columns": (10, (3000, 300), (1000, 1)),
    "far apart": (5, (30, 7), (100_000, 3)),
    "tail": (2_000_000, (1_000_000,), (1,)),
    "expanded": (0, (3, 500_000), (0, 1)),
}


@pytest.mark.parametrize(
    "names", [*([name] for name in LARGE_VIEWS), list(LARGE_VIEWS), list(LARGE_VIEWS)[1:]], ids="+".join
)
def test_large_views_are_right_and_verify_their_whole_record(tmp_path, server, names):
    data = torch_zip({"s": STORAGE}, {name: ("s", *LARGE_VIEWS[name]) for name in names})
    wanted = {name: _expected(STORAGE, *LARGE_VIEWS[name]) for name in names}
    assert_equal(ch.load(written(tmp_path / "whole", data), verify=False), wanted)
    assert_equal(ch.load(f"{server.url}/whole"), wanted)
    assert server.bytes_sent < 1.05 * len(data)
    with pytest.raises(ch.ChecksumError, match=f"damaged: tensor '{names[0]}'.*CRC-32"):
        ch.load(written(tmp_path / "damaged", flipped(data, 4_003_000)))


@pytest.fixture
def damaged(tmp_path):
    data = torch_bytes(random_tensors())
    return written(tmp_path / "model.pt", flipped(data, len(data) * 5 // 8))


def test_damage_stops_only_the_tensor_that_it_is_in(damaged):
    with ch.open(damaged) as checkpoint:
        assert_equal(
            checkpoint.select(exclude="layer2*").load(), {k: v for k, v in random_tensors().items() if "2" not in k}
        )
        report = checkpoint.verify()
        assert (list(report.damaged), len(report.checked), bool(report)) == (["layer2.weight"], 3, False)
        for read in (
            lambda: checkpoint["layer2.weight"],
            lambda: checkpoint.get("layer2.weight"),
            lambda: checkpoint.read("layer2.weight", np.s_[:]),
            lambda: list(checkpoint.items()),
        ):
            with pytest.raises(ch.ChecksumError, match=r"model\.pt.*'layer2\.weight'"):
                read()


def test_verification_can_be_turned_off_but_not_for_verify(damaged):
    with pytest.raises(ch.ChecksumError):
        ch.load(damaged, mmap=True)
    with ch.open(damaged, verify=False) as checkpoint:
        assert (checkpoint["layer2.weight"] != random_tensors()["layer2.weight"]).sum() == 1
        assert list(checkpoint.verify().damaged) == ["layer2.weight"]


def test_a_large_tensor_streams_in_verified_pieces(tmp_path):
    array = np.arange(20_000_000, dtype=np.float32)
    data = torch_bytes({"w": array})
    chunks = list(ch.open(written(tmp_path / "whole", data)).chunks(["w"]))
    assert len(chunks) == 3
    assert all(np.array_equal(chunk.values, array[chunk.start :][: chunk.values.size]) for chunk in chunks)
    assert sum(chunk.values.size for chunk in chunks) == array.size
    with pytest.raises(ch.ChecksumError):
        list(ch.open(written(tmp_path / "damaged", flipped(data, 5000))).chunks(["w"]))


def test_memory_is_reused_only_once_nothing_views_it(tmp_path):
    array = np.arange(50_000_000, dtype=np.float32)
    kept = [
        chunk.values[:3]
        for chunk in ch.open(written(tmp_path / "model", torch_bytes({"w": array}))).chunks(["w"])
        if chunk.start != 1 << 23
    ]
    assert [part[0] for part in kept] == [at << 23 for at in (0, 2, 3, 4, 5)]


def test_ties():
    with ch.open(path_of("torch/zip-module-tied")) as checkpoint:
        ties = {name: checkpoint.info(name).tied_to for name in checkpoint if checkpoint.info(name).tied_to}
        name, first = next(iter(ties.items()))
        own, shared = checkpoint.load(), checkpoint.load(share_tied=True)
        assert np.array_equal(own[name], own[first])
        assert not np.shares_memory(own[name], own[first])
        assert shared[name] is shared[first]
        assert checkpoint.select(exclude=first).info(name).tied_to is None


def test_mapped_arrays_are_read_only_views():
    with ch.open(path_of("torch/zip-state-dict"), mmap=True) as checkpoint:
        arrays = checkpoint.load()
        assert np.shares_memory(arrays["gain"], checkpoint["gain"])
    assert not any(array.flags.writeable for array in arrays.values())
    assert_equal(arrays, ch.load(path_of("torch/zip-state-dict")))


def test_select(tmp_path):
    tensors = {name: np.zeros(1, np.float32) for name in ("a[0].w", "a0.w", "b.w", "b.w_adam_m", "line\nbreak")}
    with ch.open(written(tmp_path / "model", torch_bytes(tensors))) as checkpoint:
        assert list(checkpoint.select("a[0]*")) == ["a[0].w"]
        assert list(checkpoint.select("b.*", "l*k", exclude="*adam_?")) == ["b.w", "line\nbreak"]
        assert list(checkpoint.select("*.w").select("?0*").load()) == ["a0.w"]
        with pytest.raises(KeyError, match=r"b\.w"):
            checkpoint.select("a*")["b.w"]
        with pytest.raises(ch.TensorNotFoundError, match="matches 'c"):
            checkpoint.select("c*", "d*")


def test_a_mistyped_name_gets_close_matches():
    with pytest.raises(
        KeyError,
        match=r"model\.pt has no tensor 'features\.0\.conv\.wieght'\. Did you mean 'features\.0\.conv\.weight'",
    ):
        ch.open(path_of("torch/zip-state-dict"))["features.0.conv.wieght"]


@pytest.mark.parametrize("index", [5, (0, 0), [0, 1], np.array([True] * 5), True, 1.0, (..., ...)])
def test_indices_that_are_not_basic_or_do_not_fit(index):
    with pytest.raises(IndexError):
        ch.open(path_of("torch/zip-state-dict")).read("gain", index)


@pytest.mark.parametrize("dtype", ["bfloat16", np.float64, np.dtype("float32"), ml_dtypes.bfloat16])
def test_dtype_casts_only_floats(dtype):
    plain, cast = (ch.load(path_of("torch/zip-state-dict"), dtype=given) for given in (None, dtype))
    assert_equal(
        cast, {name: array.astype(dtype) if array.dtype.kind == "f" else array for name, array in plain.items()}
    )


@pytest.mark.parametrize(
    ("dtype", "fits", "too_large"), [("float16", 65519, 65520), ("float8_e4m3fn", 460, 500), ("float4_e2m1fn", 6, 100)]
)
def test_a_cast_keeps_finite_values_finite(dtype, fits, too_large):
    def load(value):
        return ch.load(io.BytesIO(torch_bytes({"w": np.array([0, -value], np.float32)})), dtype=dtype)["w"]

    assert load(fits)[1] == ml_dtypes.finfo(dtype).min
    with pytest.raises(ch.UnsupportedTensorError, match=f"'w' has the value -{too_large}, outside"):
        load(too_large)


@pytest.mark.parametrize("source", ["float32", "float16"])
@pytest.mark.parametrize(
    ("dtype", "held", "lacked"),
    [
        ("float8_e5m2", [np.nan, np.inf, -np.inf, 0], []),
        ("float8_e4m3fn", [np.nan, 0], [np.inf, -np.inf]),
        ("float4_e2m1fn", [0, -1], [np.nan, np.inf]),
        ("float8_e8m0fnu", [np.nan, 4], [0, -1, np.inf]),
    ],
)
def test_a_cast_refuses_the_kinds_of_value_that_a_type_lacks(source, dtype, held, lacked):
    def load(values):
        return ch.load(io.BytesIO(pickle.dumps({"w": np.array(values, source)})), dtype=dtype)["w"]

    np.testing.assert_array_equal(load(held).astype("f4"), held)
    for value in lacked:
        with pytest.raises(ch.UnsupportedTensorError, match=f"the value {value}"):
            load([1, value])


@pytest.mark.parametrize(
    "boxes",
    [
        [((0, 0), (2, 4))],
        [((0, 0), (3, 4)), ((2, 0), (1, 4))],
        [((0, 0), (4, 2)), ((0, 0), (2, 4))],
        [((0, 0), (4, 4))] * 2,
        [((1, 0), (4, 4))],
        [],
    ],
)
def test_boxes_must_tile_their_tensor(boxes):
    with pytest.raises(ValueError, match="slice"):
        assemble("int8", (4, 4), [(origin, Location("int8", shape)) for origin, shape in boxes])
