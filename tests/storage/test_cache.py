import json
import os
import subprocess
import sys
import time

import pytest

import checkpoint_hub as ch
from tests.support.corpus import ROOT, cases
from tests.support.files import assert_equal, flipped, random_tensors, safetensors_bytes, torch_bytes, written
from tests.support.servers import FaultServer

TENSORS, OTHERS = random_tensors(0), random_tensors(1)


@pytest.fixture
def url(server, tmp_path):
    written(tmp_path / "a/model", torch_bytes(TENSORS))
    return f"{server.url}/a/model"


def _kept(folder):
    return [path for path in folder.rglob("*-*") if path.is_file()]


def test_nothing_is_fetched_twice(url, server, tmp_path):
    with ch.open(url, cache=True) as checkpoint:
        checkpoint.read("layer1.weight", slice(100, 400))
    assert_equal(ch.load(url, cache=True), TENSORS)
    assert server.bytes_sent <= (tmp_path / "a/model").stat().st_size + 10
    server.log.clear()
    assert_equal(ch.load(url, cache=True), TENSORS)
    assert (len(server.log), server.bytes_sent) == (1, 1)


def test_is_keyed_by_whole_url_and_version(url, server, tmp_path):
    written(tmp_path / "b/model", torch_bytes(OTHERS))
    assert_equal(ch.load(url, cache=True), TENSORS)
    assert_equal(ch.load(f"{server.url}/b/model", cache=True), OTHERS)
    os.replace(tmp_path / "b/model", tmp_path / "a/model")
    assert_equal(ch.load(url, cache=True), OTHERS)


def test_keeps_nothing_from_a_server_without_validators(url, server, tmp_path):
    server.fault = lambda exchange: exchange.headers.pop("ETag")
    assert_equal(ch.load(url, cache=tmp_path / "cache"), TENSORS)
    assert not _kept(tmp_path / "cache")


def test_is_owner_only(url, tmp_path):
    ch.load(url, cache=tmp_path / "cache")
    assert {path.stat().st_mode & 0o077 for path in [tmp_path / "cache", *(tmp_path / "cache").rglob("*")]} == {0}


def test_is_bounded(url, tmp_path):
    for _ in range(2):
        assert_equal(ch.load(url, cache=ch.Cache(tmp_path / "cache", max_bytes=4_000_000)), TENSORS)
        assert 1_000_000 < sum(path.stat().st_size for path in _kept(tmp_path / "cache")) <= 4_000_000


def test_damage_is_evicted(url, tmp_path):
    ch.load(url, cache=tmp_path / "cache")
    largest = max(_kept(tmp_path / "cache"), key=lambda path: path.stat().st_size)
    largest.write_bytes(flipped(largest.read_bytes(), 5000))
    with pytest.raises(ch.ChecksumError):
        ch.load(url, cache=tmp_path / "cache")
    assert_equal(ch.load(url, cache=tmp_path / "cache"), TENSORS)


def test_pieces_that_are_cut_or_gone_are_fetched_again(url, tmp_path):
    ch.load(url, cache=tmp_path / "cache")
    with ch.open(url, cache=tmp_path / "cache") as checkpoint:
        for at, path in enumerate(_kept(tmp_path / "cache")):
            path.unlink() if at % 2 else os.truncate(path, 10)
        assert_equal(checkpoint.load(), TENSORS)


def test_offline(url, server):
    offline = ch.Cache(offline=True)
    with pytest.raises(ch.CheckpointNotFoundError, match="offline"):
        ch.open(url, cache=offline)
    with ch.open(url, cache=True) as checkpoint:
        checkpoint["layer1.weight"]
    server.log.clear()
    with ch.open(url, cache=offline) as checkpoint:
        assert_equal(checkpoint.select("layer1*").load(), {"layer1.weight": TENSORS["layer1.weight"]})
        with pytest.raises(ch.StorageError, match="offline"):
            checkpoint["layer2.weight"]
    assert not server.log


def test_every_format_works_offline():
    with FaultServer(ROOT) as server:
        urls = {case: f"{server.url}/{case.path.relative_to(ROOT).as_posix()}" for case in cases()[::3]}
        for case, url in urls.items():
            ch.load(url, cache=True, **case.options)
    for case, url in urls.items():
        case.check(ch.load(url, cache=ch.Cache(offline=True), **case.options))


def test_processes_share_it_and_one_is_killed(server, tmp_path):
    tensors = random_tensors(count=12)
    written(tmp_path / "model", safetensors_bytes(tensors))
    server.fault = lambda exchange: time.sleep(exchange.number % 5 * 0.05)
    script = f"import checkpoint_hub as ch; arrays = ch.load('{server.url}/model', cache=True)\n"
    script += "print(sum(int(array.view('u4').sum()) for array in arrays.values()))"
    victim, *others = (subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) for _ in range(3))
    while len(server.log) < 20:
        time.sleep(0.01)
    victim.kill()
    victim.communicate()
    assert {int(process.communicate()[0]) for process in others} == {
        sum(int(a.view("u4").sum()) for a in tensors.values())
    }
    assert_equal(ch.load(f"{server.url}/model", cache=True), tensors)


def test_the_command_lists_and_clears(url, cli):
    cli("verify", url + "?secret", "--cache")
    [entry] = json.loads(cli("cache", "--json").output)["files"]
    assert entry["url"] == url
    assert entry["cached_bytes"] == entry["size"]
    assert url in cli("cache").output
    cli("verify", url + "?secret", "--offline")
    bystander = written(ch.Cache().folder / "notes.txt", b"mine")
    cli("cache", "clear")
    assert json.loads(cli("cache", "--json").output)["files"] == []
    assert bystander.exists()
