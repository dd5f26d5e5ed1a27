"""Larger than memory, and on other processes."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, LocalCluster

import checkpoint_hub as ch
from checkpoint_hub.engine.views import View
from tests.support.writing import contents, stored, summaries, weights

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture(scope="module")
def client():
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**settings, scheduler_kwargs={"dashboard": False}) as cluster, Client(cluster) as running:
        yield running


@pytest.fixture
def source(tmp_path):
    return ch.save(weights(count=6), tmp_path / "in.pt").url


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_one_huge_tensor_streams_in_pieces(tmp_path):
    size = 640 << 20
    header = json.dumps({"table": {"dtype": "F32", "shape": [size // 4], "data_offsets": [0, size]}}).encode()
    with open(tmp_path / "in.safetensors", "wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(file.tell() + size)
    script = """
import checkpoint_hub as ch, re, sys
class Counter:
    def write(self, data): return len(data)
print(ch.convert(sys.argv[1], Counter(), "torch").nbytes)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    written, peak_kib = subprocess.check_output([sys.executable, "-c", script, tmp_path / "in.safetensors"]).split()
    assert int(written) > size
    assert int(peak_kib) * 1024 < 256e6


@pytest.mark.parametrize("format", ["safetensors", "torch", "tf-bundle"])
def test_any_executor_writes_the_same_bytes(format, source, client, tmp_path):
    options = {"format": format, "max_shard_size": 150, "dtype": "float16", "exclude": "layer2*"}
    ch.convert(source, tmp_path / "here/model.x", **options)
    with ThreadPoolExecutor(2) as threads:
        for name, executor in {"threads": threads, "dask": client.get_executor()}.items():
            ch.convert(source, tmp_path / name / "model.x", executor=executor, **options)
            assert contents(tmp_path / name) == contents(tmp_path / "here")


def test_a_process_pool_converts_shards_onto_themselves(tmp_path):
    ch.save(weights(), tmp_path, max_shard_size=300)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        ch.convert(tmp_path, tmp_path, dtype="float64", max_shard_size=600, executor=pool)
    assert stored(tmp_path) == summaries({name: array.astype(float) for name, array in weights().items()})
    assert len(contents(tmp_path)) == 3


def test_a_failing_task_leaves_the_old_checkpoint_and_nothing_else(client, tmp_path):
    ch.save(weights() | {"huge": np.array([1e9])} | weights(count=8), tmp_path / "in.pt")
    ch.save(weights(1), tmp_path / "out", max_shard_size=1)
    before = contents(tmp_path / "out")
    with pytest.raises(ch.UnsupportedTensorError, match="'huge'"):
        ch.convert(
            tmp_path / "in.pt", tmp_path / "out", dtype="float16", max_shard_size=1, executor=client.get_executor()
        )
    assert contents(tmp_path / "out") == before


def test_dask_arrays_are_lazy_and_compute_on_workers(source, client, server):
    wanted = ch.save(
        {"table": (table := np.arange(1 << 18).reshape(512, 512)), "step": np.array(3)},
        Path(source).parent / "t.safetensors",
    )
    with ch.open(f"{server.url}/t.safetensors") as checkpoint:
        listed = len(server.log)
        lazy = checkpoint.to_dask("table", chunks=(64, 512))
        assert (lazy.shape, lazy.dtype, lazy.numblocks, len(server.log)) == ((512, 512), np.int64, (8, 1), listed)
        assert np.array_equal(lazy[300:310, ::3].compute(), table[300:310, ::3])
        assert server.bytes_sent < wanted.nbytes / 4
        assert checkpoint.to_dask("table").sum().compute() == table.sum()
        assert checkpoint.to_dask("step").compute() == 3


def test_the_job_survives_a_worker_killed_in_the_middle_of_a_shard(source, client, tmp_path):
    marker, index = tmp_path / "killed", tmp_path / "out/model.safetensors.index.json"

    class Fatal(View):
        def chunks(self, names):
            for chunk in self.source.chunks(names):
                assert not index.exists()
                if chunk.name == "layer3.weight" and not marker.exists():
                    marker.write_text(str(os.getpid()))
                    os.kill(os.getpid(), signal.SIGKILL)
                yield chunk

    workers = set(client.run(os.getpid).values())
    with ch.open(source) as checkpoint:
        ch.convert(Fatal(checkpoint), tmp_path / "out", max_shard_size=300, executor=client.get_executor())
    assert int(marker.read_text()) in workers
    assert stored(tmp_path / "out") == summaries(weights(count=6))
    assert len(contents(tmp_path / "out")) == 4


def test_example_in_which_each_rank_reads_its_slice(tmp_path, server):
    table = np.arange(1 << 20, dtype=np.float32).reshape(1024, 1024)
    ch.save({"table": table, "step": np.array(1)}, tmp_path / "model.safetensors")
    command = [sys.executable, EXAMPLES / "read_rank_slice.py", f"{server.url}/model.safetensors"]
    output = subprocess.check_output(command, env=os.environ | {"RANK": "2", "WORLD_SIZE": "8"}, text=True)
    assert "table: rows 256 to 384, shape (128, 1024)" in output
    assert table.nbytes / 8 <= server.bytes_sent < table.nbytes / 7


def test_example_that_converts_on_a_cluster(source, tmp_path):
    subprocess.run([sys.executable, EXAMPLES / "convert_on_dask.py", source, tmp_path / "out", "300"], check=True)
    assert stored(tmp_path / "out") == summaries(weights(count=6))
