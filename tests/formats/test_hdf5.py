"""Files that h5py writes here and now."""

import numpy as np
import pytest

import checkpoint_hub as ch
from tests.formats.test_numpy import ARRAYS, NATIVE
from tests.support.files import assert_equal

h5py = pytest.importorskip("h5py")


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
