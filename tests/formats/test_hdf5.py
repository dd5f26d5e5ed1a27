"""Files that h5py writes here and now."""

import io
import os
import time

import numpy as np
import pytest

import checkpoint_hub as ch
from tests.formats.test_numpy import ARRAYS, NATIVE
from tests.support.capped import run_capped
from tests.support.files import assert_equal
from tests.support.servers import FaultServer

h5py = pytest.importorskip("h5py")


@pytest.mark.parametrize("userblock", [0, 512])
@pytest.mark.parametrize("layout", [{}, {"chunks": True, "compression": "gzip", "shuffle": True}])
@pytest.mark.parametrize("given", [str, lambda path: io.BytesIO(path.read_bytes())])
def test_hdf5(tmp_path, layout, userblock, given):
    with h5py.File(tmp_path / "model.h5", "w", userblock_size=userblock) as file:
        for name, array in ARRAYS.items():
            file.create_dataset(name, data=array, **(layout if array.ndim and array.size else {}))
        file["words"] = ["é", "abc"]
        file.create_dataset("elsewhere", (4,), "u1", external=[(str(tmp_path / "secret"), 0, 4)])
        file["link"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "/")
    with ch.open(given(tmp_path / "model.h5")) as checkpoint:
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


def test_a_file_that_the_caller_has_open_too(tmp_path):
    with h5py.File(tmp_path / "model.h5", "w") as file:
        file.create_dataset("weight", data=np.arange(3), compression="gzip")
        file.flush()
        assert_equal(ch.load(tmp_path / "model.h5"), {"weight": np.arange(3)})
        file["later"] = [1]
    with h5py.File(tmp_path / "model.h5") as file:
        assert list(ch.load(tmp_path / "model.h5")) == list(file) == ["later", "weight"]


def test_chunks_come_from_the_file_that_was_listed(tmp_path):
    for name, start in ("model.h5", 0), ("next.h5", 7):
        with h5py.File(tmp_path / name, "w") as file:
            file.create_dataset("weight", data=np.arange(3) + start, compression="gzip")
    with ch.open(tmp_path / "model.h5") as checkpoint:
        os.replace(tmp_path / "next.h5", tmp_path / "model.h5")
        assert checkpoint["weight"].tolist() == [0, 1, 2]


@pytest.mark.timeout(20, method="thread")
@pytest.mark.parametrize("userblock", [0, 512])
def test_the_files_of_a_virtual_dataset_are_never_opened(tmp_path, userblock):
    endless = h5py.h5s.create_simple((4,), (h5py.h5s.UNLIMITED,))
    endless.select_hyperslab((0,), (h5py.h5s.UNLIMITED,), (1,), (1,))
    made = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    made.set_virtual(endless, bytes(tmp_path / "pipe"), b"values", endless)
    with h5py.File(tmp_path / "model.h5", "w", userblock_size=userblock) as file:
        h5py.h5d.create(file.id, b"virtual", h5py.h5t.STD_U8LE, endless, made)
    # Opening it would wait for ever.
    os.mkfifo(tmp_path / "pipe")
    with ch.open(tmp_path / "model.h5") as checkpoint:
        assert checkpoint.skipped == {"virtual": "its values are not in this file"}


@pytest.mark.parametrize("userblock", [0, 512])
def test_a_remote_tree_is_listed_level_by_level(tmp_path, userblock):
    names = [f"layer{at:02}/{part}/kernel" for at in range(24) for part in ("down", "up")]
    with h5py.File(tmp_path / "model.h5", "w", userblock_size=userblock) as file:
        file.update(dict.fromkeys(names, np.zeros(100_000, "f4")))
    waiting, rounds = [], []

    def slowly(exchange):
        rounds.append(not waiting)
        waiting.append(exchange)
        time.sleep(0.1)
        waiting.pop()

    with FaultServer(tmp_path, slowly) as server, ch.open(f"{server.url}/model.h5") as checkpoint:
        assert list(checkpoint) == names
    assert sum(rounds) < len(rounds) / 2


def forge(path, name, forged):
    data = path.read_bytes()
    assert name in data
    path.write_bytes(data.replace(name, forged))


def test_a_forged_name_does_not_lead_to_another_file(tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["secret"] = np.arange(3)
    with h5py.File(tmp_path / "model.h5", "w") as file:
        file["link"], file["link-secret"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "/"), np.arange(5)
    forge(tmp_path / "model.h5", b"link-secret", b"link/secret")
    with pytest.raises(ch.CorruptCheckpointError, match=r"model\.h5"):
        ch.open(tmp_path / "model.h5")
    # An error can outlive the interpreter, and all that its traceback holds with it.
    keep = "import ctypes; ctypes.pythonapi.Py_IncRef(ctypes.py_object(error))"
    run_capped(f"try: ch.open(sys.argv[1])\nexcept ch.CheckpointError as error: {keep}", tmp_path / "model.h5")


def test_a_forged_name_does_not_lead_to_values_in_another_file(tmp_path):
    (tmp_path / "secret").write_bytes(b"1234")
    with h5py.File(tmp_path / "model.h5", "w") as file:
        for name in ("weight", "group/-weight"):
            file.create_dataset(name, data=np.zeros(4, "u1"), compression="gzip")
        file.create_dataset("group/weight", (4,), "u1", external=[(str(tmp_path / "secret"), 0, 4)])
    forge(tmp_path / "model.h5", b"-weight", b"/weight")
    with ch.open(tmp_path / "model.h5") as checkpoint, pytest.raises(ch.CorruptCheckpointError, match="not in this"):
        checkpoint["group//weight"]


def test_a_cut_file_is_damaged(tmp_path):
    with h5py.File(tmp_path / "model.h5", "w") as file:
        file["weight"] = np.arange(1000)
    os.truncate(tmp_path / "model.h5", 5000)
    with pytest.raises(ch.CorruptCheckpointError, match="truncated"):
        ch.open(tmp_path / "model.h5")


@pytest.mark.parametrize("style", [{}, {"track_order": True}, {"libver": "latest"}])
def test_a_large_remote_group_of_each_style(server, tmp_path, style):
    """Each request fails in turn, wherever HDF5 then is."""
    names = [f"w{at}" for at in range(20)]
    with h5py.File(tmp_path / "model.h5", "w", **style) as file:
        file.update(dict.fromkeys(names, np.ones(20_000, "f4")))
    assert list(ch.open(f"{server.url}/model.h5")) == sorted(names)
    for failing in range(len(server.log)):
        server.log.clear()
        server.fault = lambda exchange, failing=failing: exchange.number >= failing and exchange.refuse(403)
        with pytest.raises(ch.AccessDeniedError):
            ch.open(f"{server.url}/model.h5")
