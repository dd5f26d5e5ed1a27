"""Each store, against a real server."""

import asyncio
import multiprocessing
import os
import pickle
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import fsspec
import numpy as np
import pytest
import s3fs

import checkpoint_hub as ch
from tests.support import servers
from tests.support.corpus import ROOT, Case, cases, path_of, readable
from tests.support.files import assert_equal, random_tensors, safetensors_bytes, written, zip_bytes

TENSORS = random_tensors()
DATA = safetensors_bytes(TENSORS)


def _check_corpus(base, **options):
    for case in cases():
        case.check(ch.load(f"{base}/{quote(case.path.relative_to(ROOT).as_posix())}", **case.options, **options))


@pytest.mark.skipif(not servers.NGINX and not os.environ.get("CI"), reason="needs nginx")
@pytest.mark.parametrize("directives", ["", "autoindex on; gzip on; gzip_types *; gzip_min_length 1;"])
def test_corpus_from_nginx(directives):
    with servers.nginx(ROOT, directives) as url:
        _check_corpus(url)


@pytest.mark.skipif(not servers.NGINX and not os.environ.get("CI"), reason="needs nginx")
def test_https_checks_the_certificate(tmp_path, monkeypatch):
    written(tmp_path / "model", DATA)
    request = (
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key -out cert"
    )
    subprocess.run(["openssl", *request.split()], cwd=tmp_path, check=True, capture_output=True)
    host = f"127.0.0.1:{servers.free_port()}"
    with servers.nginx(
        tmp_path, f"listen {host} ssl; ssl_certificate {tmp_path}/cert; ssl_certificate_key {tmp_path}/key;"
    ):
        with pytest.raises(ch.StorageError, match="certificate"):
            ch.open(f"https://{host}/model")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
        assert_equal(ch.load(f"https://{host}/model"), TENSORS)


def test_corpus_from_pythons_server():
    with servers.python_server(ROOT) as url:
        _check_corpus(url)
        # With a listing, a folder needs no state file.
        Case("tf-bundle/strings").check(ch.load(f"{url}/tf-bundle/strings"))


def test_corpus_from_s3(s3_options):
    s3fs.S3FileSystem(**s3_options).put(str(ROOT), "bucket/corpus", recursive=True)
    _check_corpus("s3://bucket/corpus", storage_options=s3_options)
    Case("tf-bundle/strings").check(ch.load("s3://bucket/corpus/tf-bundle/strings/", storage_options=s3_options))


def test_a_replaced_s3_object_is_noticed(s3_options):
    store = s3fs.S3FileSystem(**s3_options)
    store.pipe_file("bucket/replaced", DATA)
    with ch.open("s3://bucket/replaced", storage_options=s3_options) as checkpoint:
        store.pipe_file("bucket/replaced", safetensors_bytes(random_tensors(1)))
        with pytest.raises(ch.CheckpointChangedError):
            checkpoint.load()


def test_a_replaced_object_is_noticed_on_any_file_system():
    memory = fsspec.filesystem("memory")
    memory.pipe_file("/replaced", DATA)
    with ch.open("memory://replaced") as checkpoint:
        assert_equal(checkpoint.load(), TENSORS)
        memory.pipe_file("/replaced", safetensors_bytes(random_tensors(1)))
        with pytest.raises(ch.CheckpointChangedError):
            checkpoint.load()


@pytest.mark.parametrize("name", ["a b.pt", "m[1].pt", "a::b", "100%25", "modèle#1", "what?"])
def test_odd_names(tmp_path, server, name):
    written(tmp_path / "m1.pt", b"another file")
    path = written(tmp_path / name, DATA)
    for url in (path, str(path), path.as_uri(), f"file://{path}", f" {server.url}/{quote(name)}\n"):
        assert_equal(ch.load(url), TENSORS)


def test_siblings_keep_the_query(tmp_path, server):
    case = Case("tf-bundle/multi-shard")
    shutil.copytree(case.folder, tmp_path / "run")
    server.fault = lambda exchange: exchange.query == "sig=a%2Fb&x=1" or exchange.refuse(403)
    for name in ("model.ckpt", "model.ckpt.index", "model.ckpt.data-00001-of-00003", ""):
        case.check(ch.load(f"{server.url}/run/{name}?sig=a%2Fb&x=1"))


def test_chained_urls(tmp_path, server):
    written(tmp_path / "two.zip", zip_bytes({"a/model": DATA, "b/model": safetensors_bytes(random_tensors(1))}))
    written(tmp_path / "model", DATA)
    for url in (
        f"zip://a/model::{server.url}/two.zip",
        f"zip://a::{tmp_path}/two.zip",
        f"simplecache::{server.url}/model",
    ):
        with ch.open(url) as checkpoint:
            assert_equal(pickle.loads(pickle.dumps(checkpoint)).load(), TENSORS)
    written(tmp_path / "model", safetensors_bytes(random_tensors(1)))
    assert_equal(ch.load(f"simplecache::{server.url}/model"), random_tensors(1))
    ch.open(f"zip://a::{server.url}/two.zip", storage_options={"http": {"headers": {"X-Key": "k"}}}).close()
    assert server.log[-1].request["x-key"] == "k"


def test_proxy_variables(tmp_path, server, monkeypatch):
    written(tmp_path / "model", DATA)
    unserved = f"127.0.0.1:{servers.free_port()}"
    monkeypatch.setenv("http_proxy", server.url.replace("//", "//me:pass@"))
    monkeypatch.setenv("no_proxy", "")
    assert_equal(ch.load(f"http://{unserved}/model"), TENSORS)
    assert (server.log[0].request["host"], server.log[0].request["proxy-authorization"]) == (
        unserved,
        "Basic bWU6cGFzcw==",
    )
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with pytest.raises(ch.StorageError, match="cannot be reached"):
        ch.open(f"http://{unserved}/model", storage_options={"retries": 0})


def test_mistakes_in_urls_and_options_are_named(server):
    with pytest.raises(ch.OptionError, match="no protocol 'htps'"):
        ch.open("htps://localhost/model")
    with pytest.raises(ch.OptionError, match="no storage option 'header'"):
        ch.open(f"{server.url}/model", storage_options={"header": {}})


@pytest.fixture(params=["disk", "http", "s3"])
def anywhere(request, tmp_path, server):
    """An open checkpoint on each kind of store."""
    path = written(tmp_path / "bucket/model", DATA)
    s3 = {"storage_options": {"anon": True, "endpoint_url": server.url}}
    url, options = {"disk": (path, {}), "http": (f"{server.url}/bucket/model", {}), "s3": ("s3://bucket/model", s3)}[
        request.param
    ]
    with ch.open(url, **options) as checkpoint:
        yield checkpoint


def test_works_from_threads_and_inside_an_event_loop(anywhere):
    async def in_a_loop():
        return anywhere.load()

    assert_equal(asyncio.run(in_a_loop()), TENSORS)
    with ThreadPoolExecutor(8) as threads:
        rows = list(threads.map(lambda row: anywhere.read("layer1.weight", row), range(64)))
    np.testing.assert_array_equal(rows, TENSORS["layer1.weight"][:64])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_works_after_fork(anywhere):
    def check():
        assert_equal(anywhere.load(), TENSORS)

    check()
    children = [multiprocessing.get_context("fork").Process(target=check) for _ in range(2)]
    for child in children:
        child.start()
    check()
    for child in children:
        child.join(60)
    assert [child.exitcode for child in children] == [0, 0]


def test_nothing_outlives_close(tmp_path):
    def resources():
        return len(os.listdir("/dev/fd")), set(threading.enumerate())

    with servers.python_server(ROOT) as plain, servers.FaultServer(tmp_path) as ranges:
        written(tmp_path / "model", DATA)
        urls = [
            path_of(case) for case in readable(["tf-bundle/multi-shard", "tf-bundle/archive-targz", "keras/keras-v3"])
        ]
        for url in (*urls, f"{plain}/tf-bundle/many-tensors/ckpt", f"{ranges.url}/model"):
            before = resources()
            with ch.open(url, progress=True) as checkpoint:
                checkpoint.load()
                next(iter(checkpoint.items()))
            # The server's own threads and sockets, which are in this process, take a moment to follow.
            deadline = time.monotonic() + 5
            while (after := resources()) != before and after[0] >= before[0] and time.monotonic() < deadline:
                time.sleep(0.01)
            assert after[0] <= before[0]
            assert after[1] <= before[1]
            with pytest.raises(ch.ClosedError):
                checkpoint.load()
