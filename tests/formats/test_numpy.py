"""Files that numpy and pickle write here and now."""

import argparse
import collections
import dataclasses
import enum
import io
import pathlib
import pickle
import zipfile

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


def test_arrays_saved_one_after_another(tmp_path):
    with open(tmp_path / "all.npy", "wb") as file:
        for array in ARRAYS.values():
            np.save(file, array)
    names = ["tensor", *(f"tensor#{at + 1}" for at in range(1, len(NATIVE)))]
    assert_equal(ch.load(tmp_path / "all.npy"), dict(zip(names, NATIVE.values(), strict=True)))
    with open(tmp_path / "all.npy", "ab") as file:
        file.write(b"stray bytes")
    assert ch.open(tmp_path / "all.npy").skipped == {"<rest of the file>": "11 bytes follow what was read"}


def test_an_npz_with_a_note_added(tmp_path):
    np.savez(tmp_path / "model.npz", **ARRAYS)
    with zipfile.ZipFile(tmp_path / "model.npz", "a") as archive:
        archive.writestr("about.json", "{}")
    with ch.open(tmp_path / "model.npz") as checkpoint:
        assert_equal(checkpoint.load(), NATIVE)
        assert list(checkpoint.skipped) == ["about.json"]


def test_a_pickled_masked_array():
    array = np.ma.masked_greater(np.arange(6.0).reshape(2, 3).T, 3)
    assert_equal(ch.load(io.BytesIO(pickle.dumps({"a": array}))), {"a.data": array.data, "a.mask": array.mask})
