"""Over loopback: nginx at full speed, a slow server, and S3's protocol."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks import data
from benchmarks.data import checkpoint
from benchmarks.harness import OURS, Case, Contender
from benchmarks.suites.formats import CORE, FORMATS
from benchmarks.suites.operations import COMMAND, NAME
from tests.support.servers import nginx

_HTTP = "import urllib3, checkpoint_hub.storage.http\n"
#: Asks the slow server what it has sent since it was last asked.
_TRAFFIC = "import urllib.request\ndef traffic(): return urllib.request.urlopen(base + '/traffic').read().decode()\ntraffic()\n"


@contextmanager
def slow_server() -> Iterator[str]:
    with subprocess.Popen(
        [sys.executable, "-m", "benchmarks.slow_server", str(data.ROOT)], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            assert process.stdout
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


def _at(base: str, file: str) -> str:
    return f"\nbase = {base!r}; url = base + '/{checkpoint('large', file).relative_to(data.ROOT)}'\n"


def _download_first(base: str, target: float | None) -> list[Contender]:
    setup = (
        f"import shutil, subprocess, torch; folder = {str(data.scratch('download'))!r}; shutil.rmtree(folder, ignore_errors=True)"
        + _at(base, "model.pt")
    )
    aria = "subprocess.run(['aria2c', '-q', '-x16', '-s16', '--file-allocation=none', '-d', folder, url], check=True); r = torch.load(folder + '/model.pt')"
    hub = "r = torch.hub.load_state_dict_from_url(url, folder, progress=False)"
    return [Contender("aria2c -x16, torch.load", aria, setup, target), Contender("torch.hub", hub, setup, target)]


def _counted(base: str, file: str, timed: str, before: str = "") -> Contender:
    return Contender(
        "ours", timed + "\nnote = traffic", OURS + _HTTP + "import h5py" + _at(base, file) + before + _TRAFFIC
    )


def cases() -> Iterator[Case]:
    if not shutil.which("aria2c"):
        raise SystemExit("The network suite needs aria2c and nginx.")
    load = "r = ch.load(url)"
    with nginx(data.ROOT) as base:
        aria, hub = _download_first(base, 2)
        aria.target = None
        yield Case("load, nginx", Contender("ours", load, OURS + _at(base, "model.pt")), [hub, aria], recycle=3 << 30)
        yield from _streamed(base)
    with slow_server() as base:
        aria = _download_first(base, 2)[0]
        yield Case("load, slow server", Contender("ours", load, OURS + _at(base, "model.pt")), [aria], recycle=3 << 30)
        yield Case(
            "load 100 shards, slow server",
            Contender("ours", "r = ch.load(url + '/model.safetensors.index.json')", OURS + _at(base, "shards")),
        )
        url, folder = f"{base}/{checkpoint('large', 'model.pt').relative_to(data.ROOT)}", data.scratch("download")
        fresh = ["sh", "-c", 'rm -rf "$0"; "$@"; sync -f "$0"', str(folder)]
        aria = Contender(
            "aria2c -x16, sync",
            [*fresh, "aria2c", "-q", "-x16", "-s16", "--file-allocation=none", "-d", str(folder), url],
        )
        yield Case(
            "`download`, slow server", Contender("ours", [*fresh, COMMAND, "download", url, str(folder)]), [aria]
        )
        meta = Contender(
            "torch.load to meta, fsspec",
            "torch.load(fsspec.open(url).open(), map_location='meta')\nnote = traffic",
            "import aiohttp, fsspec, torch" + _at(base, "model.pt") + _TRAFFIC,
        )
        for title, file, *_ in (*CORE, ("PYTORCH1", "model.pytorch1"), ("100 shards", "shards"), *FORMATS):
            index = {"shards": "/model.safetensors.index.json", "distributed": "/.metadata"}.get(file, "")
            yield Case(
                f"list {title}, slow server",
                _counted(base, file, f"c = ch.open(url + {index!r})"),
                [meta] * (file == "model.pt"),
                recycle=1 << 26,
            )
        for title, index in (("one tensor of 125 MB", "..."), ("1,000 rows of 4,096 kB", "slice(5000, 6000)")):
            yield Case(
                f"{title}, slow server",
                _counted(base, "model.pt", f"r = c.read({NAME!r}, {index})", "c = ch.open(url)\n"),
                recycle=1 << 28,
            )
        yield _s3(base)


def _streamed(base: str) -> Iterator[Case]:
    """What keeps no tensor, from a URL and from the disk."""
    files = [checkpoint("large", file) for file in ("model.pt", "tuned.pt")]
    urls = [f"{base}/{file.relative_to(data.ROOT)}" for file in files]
    operations = {
        "verify": "assert ch.open(a).verify()",
        "statistics": "ch.open(a).health()",
        "diff": "ch.diff(a, b)",
        "convert": "ch.convert(a, out)",
        "port": "ch.save(ch.port(a, '{name} => {name} | T'), out)",
    }
    for title, timed in operations.items():
        setup = OURS + f"path, other, out = {[*map(str, files), str(data.scratch('out.safetensors'))]}\n"
        local = Contender("ours from disk", timed, setup + "a, b = path, other")
        yield Case(f"{title}, nginx", Contender("ours", timed, setup + f"a, b = {urls}"), [local], recycle=1 << 29)


def _s3(base: str) -> Case:
    """moto serves a range by reading the whole object, so the slow server answers S3's GET instead."""
    key = checkpoint("large", "model.safetensors").relative_to(data.ROOT)
    environment = {
        "AWS_ENDPOINT_URL": base,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_REGION": "us-east-1",
        "RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING": "0",
    }
    setup = f"import os; os.environ.update({environment}); url = 's3://{key}'\n"
    streamer = "with SafetensorsStreamer() as s:\n    s.stream_file(url); r = {name: tensor.clone() for name, tensor in s.get_tensors()}"
    peers = [
        Contender("runai-model-streamer", streamer, setup + "from runai_model_streamer import SafetensorsStreamer")
    ]
    return Case(
        "load safetensors by S3, slow server",
        Contender("ours", "r = ch.load(url)", setup + OURS + "import s3fs"),
        peers,
        recycle=3 << 30,
    )
