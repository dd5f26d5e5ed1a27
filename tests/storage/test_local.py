import gzip
import io
import os
import pickle
import zlib

import crc32c
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import checkpoint_hub as ch
from checkpoint_hub.storage import local
from checkpoint_hub.storage.checksums import joined
from tests.support.corpus import cases
from tests.support.files import assert_equal, random_tensors, safetensors_bytes, written

TENSORS = random_tensors(0)
DATA, OTHER = safetensors_bytes(TENSORS), safetensors_bytes(random_tensors(1))


@pytest.fixture
def path(tmp_path):
    path = written(tmp_path / "model", DATA)
    os.utime(path, (1, 1))
    return path


@pytest.mark.parametrize("new", [OTHER, DATA[:1000]], ids=["overwritten", "cut"])
def test_a_file_changed_in_place_is_noticed(path, new):
    with ch.open(path) as checkpoint:
        arrays = checkpoint.load()
        path.write_bytes(new)
        with pytest.raises(ch.CheckpointChangedError):
            checkpoint.load()
    assert_equal(arrays, TENSORS)


def test_a_file_replaced_by_rename_stays_the_one_opened(path):
    with ch.open(path) as checkpoint:
        frozen = pickle.dumps(checkpoint)
        os.replace(written(path.with_name("new"), OTHER), path)
        assert_equal(checkpoint.load(), TENSORS)
    reopened = pickle.loads(frozen)
    with pytest.raises(ch.CheckpointChangedError):
        reopened.load()


def test_a_pickle_has_an_absolute_path_and_its_views(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    frozen = pickle.dumps(ch.open("model").select("layer1*").dequantize())
    monkeypatch.chdir("/")
    assert len(frozen) < 2000
    assert_equal(pickle.loads(frozen).load(), {"layer1.weight": TENSORS["layer1.weight"]})


def test_file_objects_are_left_open_where_they_were(path):
    packed = written(path.with_name("packed"), gzip.compress(DATA, 0))
    with path.open("rb") as plain, gzip.open(packed) as wrapped:
        for file in (plain, wrapped, io.BytesIO(DATA)):
            file.seek(7)
            assert_equal(ch.load(file), TENSORS)
            assert file.tell() == 7


def test_unusable_inputs_are_named(path):
    reading, writing = os.pipe()
    with path.open() as text, open(reading, "rb") as pipe, open(writing, "wb"):
        for file, cause in ((text, "mode 'rb'"), (pipe, "cannot seek")):
            with pytest.raises(ch.OptionError, match=cause):
                ch.open(file)
    os.mkfifo(path.with_name("fifo"))
    with pytest.raises(ch.CheckpointError, match="pipe"):
        ch.open(path.with_name("fifo"))


def test_systems_without_positioned_reads_or_huge_pages(path, monkeypatch):
    monkeypatch.setattr(local, "_POSITIONED_READS", False)
    monkeypatch.delattr("os.preadv")
    monkeypatch.delattr("mmap.MADV_HUGEPAGE", raising=False)
    assert_equal(ch.load(path), TENSORS)
    for case in cases("tf-bundle/*"):
        case.check(ch.load(case.path))


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.binary(max_size=300), max_size=6))
def test_checksums_of_pieces_join(pieces):
    for algorithm, checksum in (("crc32", zlib.crc32), ("crc32c", crc32c.crc32c)):
        parts = [(at, len(piece), checksum(piece)) for at, piece in enumerate(pieces)]
        assert joined(parts[::-1], algorithm) == checksum(b"".join(pieces))


def test_progress_shows_only_on_request_in_a_log(path, capsys):
    ch.load(path)
    assert capsys.readouterr() == ("", "")
    ch.load(path, progress=True)
    assert "B/s" in capsys.readouterr().err
