"""Files that numpy, pickle and h5py write here and now."""

import argparse
import collections
import dataclasses
import enum
import io
import pathlib
import pickle

import h5py
import ml_dtypes
import numpy as np
import pytest

import checkpoint_hub as ch
from tests.support.files import assert_equal

RANDOM = np.random.default_rng(0)
ARRAYS = {
    "c": RANDOM.standard_normal((3, 4, 5)),
    "fortran": np.asfortranarray(RANDOM.standard_normal((3, 4, 5), np.float32)),
    "permuted": RANDOM.integers(0, 9, (3, 4, 5), np.uint16).transpose(1, 2, 0),
    "big": (np.arange(6) + 1j).astype(">c8"),
    "large": RANDOM.standard_normal((200, 300), np.float32),
    "large fortran big": np.asfortranarray(RANDOM.standard_normal((200, 300)).astype(">f4")),
    "mask": np.array([True, False]),
    "scalar": np.array(2.5, np.float16),
    "empty": np.zeros((0, 3), np.int8),
}
NATIVE = {name: array.astype(array.dtype.newbyteorder("=")) for name, array in ARRAYS.items()}


def saved(save, *args, **keywords):
    file = io.BytesIO()
    save(file, *args, **keywords)
    return file


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(save):
    odd = {"objects": np.array([{}], object), "records": np.zeros(2, "i4,f4"), "dates": np.zeros(2, "M8[s]")}
    with ch.open(
        saved(save, **ARRAYS, **odd, words=np.array([["é", "abc"]]).T, raw=np.array([b"a", b"bc"]))
    ) as checkpoint:
        arrays = checkpoint.load()
        assert list(checkpoint.skipped) == list(odd)
    assert (arrays.pop("words").tolist(), arrays.pop("raw").tolist()) == ([["é".encode()], [b"abc"]], [b"a", b"bc"])
    assert_equal(arrays, NATIVE)


@pytest.mark.parametrize("name", ARRAYS)
def test_npy(name):
    file = saved(np.save, ARRAYS[name])
    assert ch.identify(file) == "npy"
    assert_equal(ch.load(file), {"tensor": NATIVE[name]})


@pytest.mark.parametrize("protocol", range(6))
def test_pickled_arrays(protocol):
    narrow = {"narrow": np.array([1.5, -2], ml_dtypes.bfloat16)}
    assert_equal(ch.load(io.BytesIO(pickle.dumps(ARRAYS | narrow, protocol))), NATIVE | narrow)


Pair = collections.namedtuple("Pair", "left right")


class Mode(enum.Enum):
    FAST = "fast"


@dataclasses.dataclass(slots=True)
class Slotted:
    weight: object


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_pickled_objects(protocol):
    weight = np.arange(3)
    loop = [weight]
    loop.append(loop)
    root = {
        "args": argparse.Namespace(lr=0.1, out=pathlib.PurePosixPath("/runs/a"), mode=Mode.FAST, tags={"x"}),
        "groups": collections.defaultdict(list, {(1, "a"): [weight], np.int64(7): Slotted(weight)}),
        "pair": Pair(weight, b"\xff" * 2000),
        "ragged": np.array([weight, None], object),
        "named": ("w", np.arange(3, dtype=np.uint16)),
        "loop": loop,
        "huge": 1 << 80,
        "text": "é" * 70_000,
    }
    with ch.open(io.BytesIO(pickle.dumps(root, protocol))) as checkpoint:
        assert list(checkpoint) == ["groups.(1, a).0", "groups.7.weight", "pair.0", "ragged.0", "named.1", "loop.0"]
        assert checkpoint.info("loop.0").tied_to == "groups.(1, a).0"
        assert all(array.tolist() == [0, 1, 2] for array in checkpoint.values())
        assert checkpoint.metadata == {
            "args.lr": 0.1, "args.out": "/runs/a", "args.mode": "fast", "args.tags.0": "x", "pair.1": b"\xff" * 2000,
            "ragged.1": None, "named.0": "w", "huge": 1 << 80, "text": "é" * 70_000,
        }  # fmt: skip


def test_paddles_split_arrays():
    whole = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
    parts = {f"w@@.{at}": part for at, part in enumerate(np.split(whole.ravel(), [7, 43]))}
    about = {"UnpackBigParamInfor@@": {"w": {"OriginShape": whole.shape, "slices": list(parts)}}}
    assert_equal(ch.load(io.BytesIO(pickle.dumps(parts | about, 3))), {"w": whole})


@pytest.mark.parametrize("userblock", [0, 512])
@pytest.mark.parametrize("layout", [{}, {"chunks": True, "compression": "gzip", "shuffle": True}])
def test_hdf5(tmp_path, layout, userblock):
    with h5py.File(tmp_path / "model.h5", "w", userblock_size=userblock) as file:
        for name, array in ARRAYS.items():
            file.create_dataset(name, data=array, **(layout if array.ndim and array.size else {}))
        file["words"] = ["é", "abc"]
        file.create_dataset("elsewhere", (4,), "u1", external=[(str(tmp_path / "secret"), 0, 4)])
        file["link"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "/")
    with ch.open(tmp_path / "model.h5") as checkpoint:
        arrays = checkpoint.load()
        assert list(checkpoint.skipped) == ["elsewhere", "link"]
    assert arrays.pop("words").tolist() == ["é".encode(), b"abc"]
    assert_equal(arrays, dict(sorted(NATIVE.items())))


def test_hdf5_links_are_ties_or_skipped(tmp_path):
    with h5py.File(tmp_path / "model.h5", "w") as file:
        file["a/weight"] = np.arange(3.0)
        file["b"], file["c"], file["a/up"] = file["a/weight"], file["a"], file["/"]
        file["soft"], file["broken"] = h5py.SoftLink("/a/weight"), h5py.SoftLink("/nowhere")
    with ch.open(tmp_path / "model.h5") as checkpoint:
        assert_equal(checkpoint.load(), {"a/weight": np.arange(3.0), "b": np.arange(3.0)})
        assert checkpoint.info("b").tied_to == "a/weight"
        assert list(checkpoint.skipped) == ["a/up", "broken", "c", "soft"]


@pytest.mark.parametrize("userblock", [0, 512])
def test_hdf5_values_that_are_not_stored_as_numpy_stores_them(tmp_path, userblock):
    narrow, biased, padded = h5py.h5t.STD_I16LE.copy(), h5py.h5t.IEEE_F32LE.copy(), h5py.h5t.C_S1.copy()
    narrow.set_precision(12)
    narrow.set_offset(4)
    biased.set_ebias(120)
    padded.set_size(4)
    padded.set_strpad(h5py.h5t.STR_SPACEPAD)
    with h5py.File(tmp_path / "model.h5", "w", userblock_size=userblock) as file:
        for name, kind, values in (
            (b"narrow", narrow, [-3, 5]),
            (b"biased", biased, [1.5, -2]),
            (b"\xff", padded, [b"a", b"bc"]),
        ):
            h5py.h5d.create(file.id, name, kind, h5py.h5s.create_simple((2,))).write(
                h5py.h5s.ALL, h5py.h5s.ALL, np.array(values)
            )
        file.create_dataset("unwritten", (2,), "f4", fillvalue=7)
    found = {name: array.tolist() for name, array in ch.load(tmp_path / "model.h5").items()}
    assert found == {"biased": [1.5, -2], "narrow": [-3, 5], "unwritten": [7, 7], "\udcff": [b"a", b"bc"]}


def test_hdf5_with_an_unknown_filter_and_odd_attributes(tmp_path):
    with h5py.File(tmp_path / "model.h5", "w") as file:
        file["plain"] = np.arange(3)
        file.create_dataset("packed", (4,), "u1", compression=300, allow_unknown_filter=True)
        file.attrs.update(empty=h5py.Empty("f4"), reference=file["plain"].ref, epoch=2)
    with ch.open(tmp_path / "model.h5") as checkpoint:
        assert_equal(checkpoint.load(), {"plain": np.arange(3)})
        assert "filter 300" in checkpoint.skipped["packed"]
        assert checkpoint.metadata == {"empty": None, "reference": None, "epoch": 2}
