"""How much is fetched, and in how many requests."""

import pickle
import shutil
import threading

import numpy as np
import pytest

import checkpoint_hub as ch
from tests.support.corpus import Case
from tests.support.files import assert_equal, random_tensors, safetensors_bytes, torch_bytes, written

TENSORS = random_tensors(count=6)


@pytest.fixture(params=[safetensors_bytes, torch_bytes])
def remote(request, server, tmp_path):
    written(tmp_path / "model", request.param(TENSORS))
    with ch.open(f"{server.url}/model") as checkpoint:
        yield checkpoint


def test_listing_reads_only_the_index(remote, server):
    assert len(server.log) <= 4
    assert server.bytes_sent == remote.bytes_fetched <= 256_000
    server.log.clear()
    assert (
        "layer1.weight" in remote,
        len(remote),
        len(remote.keys()),
        remote == remote,
        remote != remote.select("*"),
    ) == (True, 6, 6, True, True)
    assert {remote: repr(remote)}
    assert not server.log


@pytest.mark.parametrize("index", [..., np.s_[100:300], np.s_[7], np.s_[::100]])
def test_a_slice_costs_its_own_size(remote, server, index):
    server.log.clear()
    values = remote.read("layer3.weight", index)
    np.testing.assert_array_equal(values, TENSORS["layer3.weight"][index])
    assert server.bytes_sent <= values.nbytes + 1000


def test_neighbours_share_requests(server, tmp_path):
    tensors = random_tensors(count=2000, shape=(100,))
    written(tmp_path / "model", safetensors_bytes(tensors))
    assert_equal(ch.load(f"{server.url}/model"), tensors)
    assert len(server.log) <= 4


def test_only_the_shards_that_are_needed_are_touched(server, tmp_path):
    shutil.copytree(Case("tf-bundle/multi-shard").folder, tmp_path / "run")
    with ch.open(f"{server.url}/run/model.ckpt") as checkpoint:
        assert len(server.log) == 2
        checkpoint["block3/w"]
    assert len({exchange.path for exchange in server.log if ".data-" in exchange.path}) == 1


def test_shards_are_opened_together(server, tmp_path):
    shutil.copytree(Case("torch/sharded-bin").folder, tmp_path / "run")
    all_asked = threading.Barrier(3, timeout=10)
    server.fault = lambda exchange: exchange.path.endswith(".bin") and all_asked.wait()
    Case("torch/sharded-bin").check(
        ch.load(f"{server.url}/run/pytorch_model.bin.index.json", storage_options={"retries": 0})
    )


def test_walking_a_file_without_an_index_guesses_ahead(server, tmp_path):
    """Counts rounds: the times that the client had to wait with nothing else under way."""
    shapes = [(30_000,), (50_000,), (20_000,)] * 40
    tensors = {f"block{at}": np.full(shape, at, np.float32) for at, shape in enumerate(shapes)}
    written(tmp_path / "model", pickle.dumps(tensors, 4))
    busy, rounds = [], []

    def count_rounds(exchange):
        rounds.append(not busy)
        busy.append(exchange)
        server.stopping.wait(0.05)
        busy.remove(exchange)

    server.fault = count_rounds
    with ch.open(f"{server.url}/model") as checkpoint:
        assert sum(rounds) < len(tensors) / 3
        assert server.bytes_sent < 0.1 * checkpoint.nbytes
        assert_equal(checkpoint.load(), tensors)
