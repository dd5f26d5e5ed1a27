"""Azure Blob Storage and Google Cloud Storage, against emulators on loopback."""

import re
import threading
from contextlib import closing, nullcontext
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import numpy as np
import pytest

import checkpoint_hub as ch
from tests.support import servers
from tests.support.corpus import ROOT, Case
from tests.support.files import assert_equal, random_tensors, safetensors_bytes

TENSORS = random_tensors()


@pytest.fixture(scope="module", params=["az", "gs"])
def cloud(request):
    """The bucket's URL, the options that reach it, and fsspec's own client."""
    with (servers.azurite if request.param == "az" else servers.gcs_emulator)() as options:
        system = fsspec.filesystem(request.param, **options)
        if request.param == "az":
            system.mkdir("bucket")
        yield f"{request.param}://bucket", options, system


@pytest.mark.parametrize(
    "case",
    [
        "tf-bundle/manager-dir",
        "tf-bundle/savedmodel",
        "tf-bundle/unicode-names",
        "torch/sharded-bin",
        "megengine-graph/v2-convnet",
    ],
)
def test_reads(cloud, case):
    (bucket, options, system), case = cloud, Case(case)
    for path in filter(lambda path: path.is_file(), case.folder.rglob("*")):
        system.pipe_file(f"bucket/{path.relative_to(ROOT)}", path.read_bytes())
    case.check(ch.load(f"{bucket}/{case.path.relative_to(ROOT)}", storage_options=options))


def test_a_replaced_or_absent_object(cloud):
    bucket, options, system = cloud
    system.pipe_file("bucket/model", safetensors_bytes(TENSORS))
    with ch.open(f"{bucket}/model", storage_options=options) as checkpoint:
        assert_equal(checkpoint.load(), TENSORS)
        system.pipe_file("bucket/model", safetensors_bytes(random_tensors(1)))
        with pytest.raises(ch.CheckpointChangedError):
            checkpoint.load()
    with pytest.raises(ch.CheckpointNotFoundError):
        ch.open(f"{bucket}/absent", storage_options=options)


@pytest.mark.parametrize("name", ["saved.pt", "run[1]/saved[2].pt"])
def test_writes(cloud, name):
    bucket, options, _ = cloud
    ch.save(TENSORS, f"{bucket}/{name}", storage_options=options)
    assert_equal(ch.load(f"{bucket}/{name}", storage_options=options), TENSORS)


def test_a_failed_upload_to_azure_leaves_only_the_old_object():
    with servers.azurite() as options:
        system = fsspec.filesystem("az", **options)
        system.mkdir("bucket")
        for _ in range(2):  # The second time, the shards are copied from spare names.
            ch.save(TENSORS, "az://bucket/shards/", max_shard_size=1, storage_options=options)
        assert_equal(ch.load("az://bucket/shards", storage_options=options), TENSORS)
        ch.save(TENSORS, "az://bucket/one/model.pt", storage_options=options)
        # The first block is out by the time that the last value overflows.
        large = np.zeros(40 << 20, np.float32)
        large[-1] = 1e9
        with pytest.raises(ch.UnsupportedTensorError):
            ch.save({"large": large}, "az://bucket/one/model.pt", dtype="float16", storage_options=options)
        assert_equal(ch.load("az://bucket/one/model.pt", storage_options=options), TENSORS)
        assert system.ls("bucket/one", refresh=True) == ["bucket/one/model.pt"]


class _SlowCopies(BaseHTTPRequestHandler):
    """Stands before the emulator, whose copies finish at once. Each is pending when first asked about, then `end`."""

    def log_message(self, *_):
        pass

    def relay(self):
        server, path = self.server, self.path.partition("?")[0]
        with closing(HTTPConnection(server.emulator)) as emulator:
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            emulator.request(self.command, self.path, body, self.headers)
            reply = emulator.getresponse()
            headers, body = {name.lower(): value for name, value in reply.getheaders()}, reply.read()
        if "x-ms-copy-source" in self.headers:
            server.copies[path] = ["pending", "pending", server.end]
        if server.copies.get(path) and "x-ms-copy-status" in headers:
            headers["x-ms-copy-status"] = server.copies[path].pop(0)
        if self.command == "DELETE" or (self.command == "PUT" and path.endswith(".json")):
            server.too_early |= any(server.copies.values())
        headers.pop("transfer-encoding", None)
        self.send_response_only(reply.status)
        for name, value in (headers | {"connection": "close"}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_DELETE = relay


@pytest.mark.parametrize("end", ["success", "failed"])
def test_azure_has_finished_a_copy_before_it_is_relied_on(end):
    with servers.azurite() as direct, ThreadingHTTPServer(("127.0.0.1", 0), _SlowCopies) as relay:
        relay.emulator = re.search(r"127[\d.:]+", direct["connection_string"])[0]
        relay.end, relay.copies, relay.too_early = end, {}, False
        threading.Thread(target=relay.serve_forever).start()
        options = {
            "connection_string": direct["connection_string"].replace(relay.emulator, f"127.0.0.1:{relay.server_port}")
        }
        try:
            fsspec.filesystem("az", **direct).mkdir("bucket")
            ch.save(random_tensors(1), "az://bucket/shards/", max_shard_size=1, storage_options=direct)
            with nullcontext() if end == "success" else pytest.raises(ch.StorageError, match="ended as 'failed'"):
                ch.save(TENSORS, "az://bucket/shards/", max_shard_size=1, storage_options=options)
        finally:
            relay.shutdown()
        assert relay.copies and not relay.too_early
        assert_equal(ch.load("az://bucket/shards", storage_options=direct), TENSORS)


def _pointed_at(server, scheme):
    if scheme == "gs":
        return {"token": "anon", "endpoint_url": server.url, "project": "dummy"}
    return {"connection_string": f"AccountName=dummy;AccountKey=ZHVtbXk=;BlobEndpoint={server.url}/dummy;"}


@pytest.mark.parametrize("scheme", ["az", "gs"])
def test_a_denial_is_told_from_a_failure(server, scheme):
    server.fault = lambda exchange: exchange.refuse(403)
    server.answers_head = True
    with pytest.raises(ch.AccessDeniedError, match="HTTP 403"):
        ch.open(f"{scheme}://bucket/model", storage_options=_pointed_at(server, scheme))
    # Unlike the emulator of Cloud Storage, this server keeps connections alive.
    assert not servers.connections_to(server.url)


def test_closing_hangs_up(cloud):
    bucket, options, system = cloud
    endpoint = re.search(r"http://[\d.:]+", str(options))[0]
    system.pipe_file("bucket/closed", safetensors_bytes(TENSORS))
    before = servers.connections_to(endpoint)
    with ch.open(f"{bucket}/closed", storage_options=options) as checkpoint:
        assert_equal(checkpoint.load(), TENSORS)
    assert servers.connections_to(endpoint) <= before
