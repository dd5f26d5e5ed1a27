import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import checkpoint_hub as ch
from tests.support.corpus import ROOT, Case
from tests.support.files import assert_equal, flipped, random_tensors, safetensors_bytes, torch_bytes, written
from tests.support.servers import FaultServer

TENSORS = random_tensors(count=12)
DATA = torch_bytes(TENSORS)


def visible(folder):
    return sorted(
        name
        for path in folder.rglob("*")
        if path.is_file() and not (name := path.relative_to(folder).as_posix()).startswith(".partial")
    )


@pytest.mark.parametrize(
    ("case", "extra", "count"),
    [
        ("tf-bundle/multi-shard", ["expected.json"], 5),
        ("tf-bundle/savedmodel", ["assets/vocab.txt"], 3),
        ("tf-bundle/archive-targz", [], 1),
        ("torch/sharded-bin", [], 4),
        ("torch/dcp-two-ranks", [], 3),
        ("onnx/onnx-external", [], 2),
    ],
)
def test_gets_every_file(tmp_path, case, extra, count):
    case = Case(case)
    with FaultServer(ROOT) as server:
        path = ch.download(f"{server.url}/{case.id}/{case.expected['open']}", tmp_path, extra)
    case.check(ch.load(path))
    source = case.path if case.path.is_dir() else case.folder
    assert len(visible(tmp_path)) == count
    assert all((tmp_path / name).read_bytes() == (source / name).read_bytes() for name in visible(tmp_path))
    assert not list(tmp_path.glob(".partial*"))


def test_resumes_and_shows_nothing_until_complete(server, tmp_path):
    written(tmp_path / "model.pt", DATA)
    url, folder = f"{server.url}/model.pt", tmp_path / "out"
    server.fault = lambda exchange: exchange.start == 3 << 23 and exchange.refuse(500)
    with pytest.raises(ch.StorageError):
        ch.download(url, folder, storage_options={"retries": 2})
    assert visible(folder) == []
    server.fault = lambda exchange: None
    server.log.clear()
    assert ch.download(url, folder).read_bytes() == DATA
    assert server.bytes_sent < len(DATA) / 3


def test_is_not_repeated_until_either_side_changes(server, tmp_path):
    shutil.copytree(Case("torch/sharded-bin").folder, tmp_path / "run")
    url, folder = f"{server.url}/run", tmp_path / "out"
    ch.download(url, folder)
    inodes = {path: path.stat().st_ino for path in folder.iterdir()}
    ch.download(url, folder, ["expected.json"])
    assert inodes == {path: path.stat().st_ino for path in inodes}
    shard = next(folder.glob("*00002*"))
    shard.write_bytes(flipped(shard.read_bytes(), 100))
    Case("torch/sharded-bin").check(ch.load(ch.download(url, folder)))
    for seed in (0, 1):
        os.replace(written(tmp_path / "new", torch_bytes(random_tensors(seed))), tmp_path / "model.pt")
        assert_equal(ch.load(ch.download(f"{server.url}/model.pt", folder)), random_tensors(seed))


def test_damage_is_not_kept(server, tmp_path):
    written(tmp_path / "model.pt", flipped(DATA, len(DATA) // 2 + 999))
    old = written(tmp_path / "out/model.pt", b"old")
    with pytest.raises(ch.ChecksumError, match="layer6"):
        ch.download(f"{server.url}/model.pt", old.parent)
    assert list(old.parent.iterdir()) == [old]
    assert old.read_bytes() == b"old"


@pytest.mark.parametrize(
    ("extra", "error"),
    [("../secret", ch.UnsafePathError), ("/etc/hosts", ch.UnsafePathError), ("absent", FileNotFoundError)],
)
def test_bad_extras_stop_it_before_it_starts(server, tmp_path, extra, error):
    written(tmp_path / "run/model.pt", DATA)
    with pytest.raises(error):
        ch.download(f"{server.url}/run/model.pt", tmp_path / "out", [extra])
    assert not (tmp_path / "out").exists()


def test_the_command_replaces_only_with_force(server, tmp_path, cli):
    written(tmp_path / "model.pt", DATA)
    mine = written(tmp_path / "out/model.pt", b"mine")
    assert "--force" in cli("download", f"{server.url}/model.pt", mine.parent, status=2).output
    assert mine.read_bytes() == b"mine"
    assert Path(cli("download", f"{server.url}/model.pt", mine.parent, "--force").output.strip()).read_bytes() == DATA


def _same_time(exchange):
    exchange.headers["ETag"] = '"one time, one size"'


@pytest.mark.parametrize(("second", "resumes"), [("model?rev=2&sig=a", False), ("model?rev=1&sig=b", True)])
def test_only_the_same_file_is_resumed(server, tmp_path, second, resumes):
    old, new = (safetensors_bytes({"w": np.full(6 << 20, value, "f4")}) for value in (1, 1 if resumes else 2))
    written(tmp_path / "model", old)
    server.fault = lambda exchange: exchange.refuse(403) if exchange.start == 2 << 23 else _same_time(exchange)
    with pytest.raises(ch.AccessDeniedError):
        ch.download(f"{server.url}/model?rev=1&sig=a", tmp_path / "out")
    written(tmp_path / "model", new)
    server.fault = _same_time
    server.log.clear()
    assert ch.download(f"{server.url}/{second}", tmp_path / "out").read_bytes() == new
    assert (server.bytes_sent < len(new)) == resumes


def test_another_file_of_the_same_size_and_time_is_not_current(tmp_path):
    for seed in range(2):
        path = written(tmp_path / f"step{seed}", safetensors_bytes(random_tensors(seed)))
        os.utime(path, (0, 0))
        (tmp_path / "latest").unlink(missing_ok=True)
        (tmp_path / "latest").symlink_to(path)
        assert ch.download(tmp_path / "latest", tmp_path / "out").read_bytes() == path.read_bytes()


def test_what_is_there_already(tmp_path):
    (tmp_path / "out").mkdir()
    source, old = written(tmp_path / "model.pt", DATA), tmp_path / "out/model.pt"
    for data in (b"short", flipped(DATA, 5000)):
        written(old, data).chmod(0o600)
        with pytest.raises(ch.CheckpointExistsError):
            ch.download(source, old.parent, overwrite=False)
        assert os.listdir(old.parent) == ["model.pt"]
    assert ch.download(source, old.parent, [Path("model.pt")]).stat().st_mode & 0o777 == 0o600
    inode = source.stat().st_ino
    assert ch.download(source, tmp_path).stat().st_ino == inode
    with pytest.raises(ch.OptionError, match="is a file"):
        ch.download(source, old)
