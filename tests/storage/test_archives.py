import gzip
import io
import tarfile
import zipfile

import pytest

import checkpoint_hub as ch
from tests.support.corpus import Case
from tests.support.files import (
    assert_equal,
    flipped,
    random_tensors,
    safetensors_bytes,
    torch_bytes,
    written,
    zip_bytes,
)

TENSORS = random_tensors()
DATA = safetensors_bytes(TENSORS)


def tar_bytes(members):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def deflated_zip(members):
    return zip_bytes(members, zipfile.ZIP_DEFLATED)


def tgz(members):
    return gzip.compress(tar_bytes(members), 1)


PACKERS = [zip_bytes, deflated_zip, tar_bytes, tgz]


@pytest.mark.parametrize("pack", PACKERS)
@pytest.mark.parametrize(
    "case",
    [
        "tf-bundle/manager-dir",
        "tf-bundle/savedmodel",
        "torch/zip-views",
        "torch/sharded-bin",
        "onnx/onnx-external",
        "torch/dcp-two-ranks",
    ],
)
def test_a_checkpoint_at_any_depth(tmp_path, pack, case):
    case, members = Case(case), {"README": b"weights"}
    for path in filter(lambda path: path.is_file(), case.folder.rglob("*")):
        name = path.relative_to(case.folder)
        members |= {
            f"./a/b/{name.with_name('._' + name.name)}": DATA[:100],
            f"__MACOSX/{name}": DATA[:100],
            f"./a/b/{name}": path.read_bytes(),
        }
    with ch.open(written(tmp_path / "no-suffix", pack(members))) as checkpoint:
        case.check(checkpoint.load())
        assert checkpoint.files == [str(tmp_path / "no-suffix")]


@pytest.mark.parametrize("pack", [zip_bytes, tar_bytes])
def test_stored_members_are_read_by_range(server, tmp_path, pack):
    written(tmp_path / "archive", pack({"notes": bytes(3_000_000), "model": DATA}))
    with ch.open(f"{server.url}/archive") as checkpoint:
        assert_equal(checkpoint.select("layer2*").load(), {"layer2.weight": TENSORS["layer2.weight"]})
    assert server.bytes_sent < TENSORS["layer2.weight"].nbytes + 700_000


@pytest.mark.parametrize("pack", [deflated_zip, tgz, lambda members: gzip.compress(members["model"], 1)])
def test_a_compressed_stream_is_fetched_once(server, tmp_path, pack):
    size = written(tmp_path / "archive", pack({"model": DATA})).stat().st_size
    with ch.open(f"{server.url}/archive") as checkpoint:
        assert_equal({name: checkpoint[name] for name in checkpoint}, TENSORS)
    assert server.bytes_sent < size + 140_000


@pytest.mark.parametrize("pack", [zip_bytes, deflated_zip, tgz])
def test_the_archives_checksum_protects_a_format_that_has_none(tmp_path, pack):
    data = pack({"model": DATA})
    assert len(ch.open(written(tmp_path / "whole", data)).verify().checked) == len(TENSORS)
    for read in (ch.load, lambda path: list(ch.open(path).values())):
        with pytest.raises(ch.CorruptCheckpointError):
            read(written(tmp_path / "damaged", flipped(data, len(data) // 2)))


@pytest.mark.parametrize("pack", PACKERS)
def test_several_checkpoints_are_listed(tmp_path, pack):
    path = written(tmp_path / "archive", pack({"new.pt": torch_bytes(TENSORS), "old/model": DATA}))
    with pytest.raises(ch.AmbiguousCheckpointError, match=r"'new\.pt', 'old/model'"):
        ch.open(path)
    assert_equal(ch.load(f"{'zip' if 'zip' in pack.__name__ else 'tar'}://old/model::{path}"), TENSORS)


@pytest.mark.parametrize("pack", PACKERS)
def test_no_member_is_written_by_its_name(tmp_path, pack):
    path = written(tmp_path / "in/archive", pack({"../escaped": b"x", f"{tmp_path}/absolute": b"x", "model": DATA}))
    assert_equal(ch.load(path), TENSORS)
    assert sorted(tmp_path.rglob("*")) == [path.parent, path]


def test_a_tar_that_stops_early_is_damaged(tmp_path):
    data = tar_bytes({"notes": bytes(512), "model": DATA})
    for damaged in (data[:1024], flipped(data, 1024 + 148)):
        with pytest.raises(ch.CorruptCheckpointError, match="tar header"):
            ch.open(written(tmp_path / "archive", damaged))


@pytest.mark.parametrize("pack", [deflated_zip, tgz])
@pytest.mark.parametrize("setting", ["max_expanded_bytes", "max_unpacked_bytes"])
def test_unpacking_is_limited(tmp_path, pack, setting):
    path = written(tmp_path / "bomb", pack({"zeros": bytes(30_000_000)}))
    with pytest.raises(ch.LimitError, match=setting):
        ch.open(path, limits=ch.Limits(**{setting: 1_000_000}))


def test_an_archive_without_a_checkpoint(tmp_path):
    with pytest.raises(ch.UnknownFormatError, match="holds no checkpoint"):
        ch.open(written(tmp_path / "archive", zip_bytes({"notes.txt": b"hello"})))
