"""Whatever a server does, the result is right bytes or a typed error, even in a format with no checksum."""

import gzip
import os
import pickle
import signal
import subprocess
import sys
import time
import traceback
from email.utils import formatdate

import pytest

import checkpoint_hub as ch
from tests.support.files import assert_equal, random_tensors, safetensors_bytes, written
from tests.support.servers import FaultServer, free_port

TENSORS, OTHERS = random_tensors(0), random_tensors(1)
DATA = safetensors_bytes(TENSORS)
QUICK = {"retries": 2, "timeout": 0.5}


@pytest.fixture(params=["http", "s3"])
def store(request, server, tmp_path):
    """The URL of a file on the fault server, and the options that reach it, through either client."""
    written(tmp_path / "bucket/model", DATA)
    if request.param == "http":
        return f"{server.url}/bucket/model", {}
    return "s3://bucket/model", {"anon": True, "endpoint_url": server.url, "skip_instance_cache": True}


def load(store, **options):
    return ch.load(store[0], storage_options=store[1] | options)


def ignore_range(exchange):
    if exchange.status == 206:
        exchange.whole()


def send_less(exchange):
    if exchange.status == 206:
        exchange.part(exchange.start, exchange.start + min(len(exchange.body), 300_000))


def start_earlier(exchange):
    if exchange.status == 206:
        exchange.part(exchange.start // 4096 * 4096, exchange.start + len(exchange.body))


def send_to_the_end(exchange):
    if exchange.status == 206 and exchange.start:
        exchange.part(exchange.start, len(exchange.file))


def drop_connections(exchange):
    exchange.cut = 700_000 if len(exchange.body) > 700_000 else None


def drop_connections_without_length(exchange):
    exchange.headers["Content-Length"] = None
    drop_connections(exchange)


def ignore_range_without_length(exchange):
    ignore_range(exchange)
    exchange.headers["Content-Length"] = None


def ignore_range_later(exchange):
    if exchange.number:
        ignore_range(exchange)


def ignore_range_and_drop_once(exchange):
    ignore_range(exchange)
    exchange.cut = None if exchange.number else 1000


def hide_the_size(exchange):
    if exchange.status == 206:
        exchange.headers["Content-Range"] = exchange.headers["Content-Range"].partition("/")[0] + "/*"


def gzip_whole(exchange):
    exchange.whole()
    gzip_parts(exchange)


def gzip_parts(exchange):
    exchange.body = gzip.compress(exchange.body, 0)
    exchange.headers |= {"Content-Encoding": "gzip", "ETag": "W/" + exchange.headers["ETag"]}


def no_validator(exchange):
    exchange.headers.pop("ETag", None)


def fail_now_and_then(exchange):
    if exchange.number in (0, 2, 3):
        exchange.refuse((500, 502, 503, 429)[exchange.number])


@pytest.mark.parametrize(
    "fault",
    [
        ignore_range, send_less, start_earlier, send_to_the_end, drop_connections, drop_connections_without_length,
        ignore_range_without_length, ignore_range_later, ignore_range_and_drop_once, hide_the_size, gzip_whole,
        gzip_parts, no_validator, fail_now_and_then,
    ],
)  # fmt: skip
def test_survives(store, server, fault):
    server.fault = fault
    assert_equal(load(store), TENSORS)


def start_later(exchange):
    if exchange.number and exchange.status == 206:
        exchange.part(exchange.start + 4, exchange.start + 4 + len(exchange.body))


def no_content_range(exchange):
    exchange.headers.pop("Content-Range", None)


def whole_body_under_a_range(exchange):
    if exchange.number:
        exchange.body = exchange.file


def whole_body_under_a_range_without_length(exchange):
    whole_body_under_a_range(exchange)
    exchange.headers["Content-Length"] = None


def send_nothing(exchange):
    exchange.cut = 0 if exchange.number else None


def sign_in_page_later(exchange):
    if exchange.number:
        exchange.status, exchange.headers, exchange.body = 200, {}, b"<html>Sign in</html>"


def cut_gzip(exchange):
    gzip_whole(exchange)
    exchange.body = exchange.body[:-20]


def brotli(exchange):
    exchange.whole()
    exchange.headers["Content-Encoding"] = "br"


def always_fail(exchange):
    exchange.refuse(503)


@pytest.mark.parametrize(
    "fault",
    [
        start_later, no_content_range, whole_body_under_a_range, whole_body_under_a_range_without_length,
        send_nothing, sign_in_page_later, cut_gzip, brotli, always_fail,
    ],
)  # fmt: skip
def test_refuses(store, server, fault):
    server.fault = fault
    with pytest.raises(ch.StorageError, match="bucket/model"):
        load(store, **QUICK)
    assert len(server.log) < 50


def test_a_server_that_ignores_range_is_asked_once(store, server):
    server.fault = ignore_range
    with ch.open(store[0], storage_options=store[1]) as checkpoint:
        assert_equal({name: checkpoint[name] for name in checkpoint}, TENSORS)
    assert len(server.log) == 1


def test_a_dropped_connection_is_resumed_not_restarted(store, server):
    def drop_once(exchange):
        exchange.cut = 1_000_000 if exchange.number == 1 else None

    server.fault = drop_once
    assert_equal(load(store), TENSORS)
    assert server.bytes_sent < len(DATA) + 600_000


@pytest.mark.parametrize("when", [lambda: "1", lambda: formatdate(time.time() + 2, usegmt=True)])
def test_retry_after_is_obeyed(store, server, when):
    times = []

    def busy_once(exchange):
        times.append(time.monotonic())
        if not exchange.number:
            exchange.refuse(429, Retry_After=when())

    server.fault = busy_once
    assert_equal(load(store), TENSORS)
    assert times[1] - times[0] > 0.9


def test_a_wait_of_hours_is_not_sat_out(store, server):
    server.fault = lambda exchange: exchange.refuse(503, Retry_After="86400")
    with pytest.raises(ch.StorageError, match="503"):
        load(store)


def stall(exchange):
    if exchange.number:
        exchange.cut, exchange.stall = 0, 60


def test_a_stall_times_out(store, server):
    server.fault = stall
    with pytest.raises(ch.StorageError, match=r"timed out|Timeout"):
        load(store, **QUICK)


def test_a_slow_transfer_may_outlast_the_timeout(store, server):
    def slow(exchange):
        time.sleep(0.2)
        send_less(exchange)

    server.fault = slow
    assert_equal(load(store, timeout=0.75, retries=0), TENSORS)


@pytest.mark.parametrize("validator", ["ETag", "Last-Modified", None])
def test_a_replaced_object_is_noticed(store, server, tmp_path, validator):
    def mark(exchange):
        tag = exchange.headers.pop("ETag")
        exchange.headers[validator or "X-Other"] = (
            tag if validator == "ETag" else formatdate(hash(tag) % 10**9, usegmt=True)
        )

    server.fault = mark
    with ch.open(store[0], storage_options=store[1]) as checkpoint:
        checkpoint["layer0.weight"]
        os.replace(written(tmp_path / "new", safetensors_bytes(OTHERS)), tmp_path / "bucket/model")
        with pytest.raises(ch.CheckpointChangedError):
            checkpoint["layer1.weight"]


@pytest.mark.parametrize(
    ("status", "kind", "built_in"),
    [
        (401, ch.AuthenticationError, PermissionError),
        (403, ch.AccessDeniedError, PermissionError),
        (404, ch.CheckpointNotFoundError, FileNotFoundError),
    ],
)
def test_refusals_are_told_apart(store, server, status, kind, built_in):
    server.fault = lambda exchange: exchange.refuse(status)
    with pytest.raises(built_in, match=f"HTTP {status}") as caught:
        load(store)
    assert type(caught.value) is kind


def test_a_sign_in_page_is_named(server):
    def page(exchange):
        exchange.status, exchange.headers, exchange.body = 200, {}, b'\n<!DOCTYPE html><a href="login/">Sign in</a>'

    server.fault = page
    with pytest.raises(ch.UnknownFormatError, match="HTML page"):
        ch.open(f"{server.url}/model.pt")


def test_an_empty_file_is_named(store, tmp_path):
    written(tmp_path / "bucket/model", b"")
    with pytest.raises(ch.UnknownFormatError, match="is empty"):
        load(store)


def test_redirects_are_followed_once_and_carry_no_credentials_elsewhere(server, tmp_path):
    written(tmp_path / "real", DATA)
    with FaultServer(tmp_path) as other:
        server.fault = lambda exchange: exchange.refuse(302, Location=f"{other.url}/real?sig=a%2Fb~c")
        headers = {"Authorization": "Bearer secret", "X-Api-Key": "secret"}
        assert_equal(ch.load(f"{server.url}/model", storage_options={"headers": headers}), TENSORS)
    assert [exchange.request["x-api-key"] for exchange in server.log] == ["secret"]
    assert {exchange.query for exchange in other.log} == {"sig=a%2Fb~c"}
    assert not any("secret" in str(exchange.request) for exchange in other.log)


def test_an_expired_redirect_is_followed_afresh(server, tmp_path):
    written(tmp_path / "real", DATA)
    current = ["one"]

    def sign(exchange):
        if exchange.path == "/model":
            exchange.refuse(307, Location=f"/real?{current[0]}")
        elif exchange.query != current[0]:
            exchange.refuse(403)

    server.fault = sign
    with ch.open(f"{server.url}/model") as checkpoint:
        current[0] = "two"
        assert_equal(checkpoint.load(), TENSORS)


def redirect_for_ever(exchange):
    exchange.refuse(302, Location=f"/again?{exchange.query}")


@pytest.mark.parametrize(
    "fault", [always_fail, send_nothing, redirect_for_ever, lambda exchange: exchange.refuse(403), None]
)
def test_secrets_are_in_no_error(server, tmp_path, fault):
    written(tmp_path / "model", DATA)
    server.fault = fault
    host = server.url.removeprefix("http://") if fault else f"127.0.0.1:{free_port()}"
    secret = "hunter" + "2"
    with pytest.raises(ch.StorageError) as caught:
        ch.load(
            f"http://me:{secret}@{host}/model?signature={secret}",
            storage_options={"headers": {"X-Key": secret}} | QUICK,
        )
    error = caught.value
    assert secret not in "".join(traceback.format_exception(error))
    while error:
        assert secret not in repr(error)
        error = error.__cause__ or error.__context__


def test_secrets_are_in_no_repr_or_file(server, tmp_path):
    written(tmp_path / "model", DATA)
    with ch.open(
        f"{server.url}/model?signature=hunter2", cache=tmp_path / "cache", storage_options={"token": "hunter2"}
    ) as checkpoint:
        checkpoint.load()
        assert "hunter2" not in repr([checkpoint, checkpoint.files, vars(checkpoint.source), checkpoint.details])
        assert_equal(pickle.loads(pickle.dumps(checkpoint)).load(), TENSORS)
    assert server.log[-1].request["authorization"] == "Bearer hunter2"
    for path in (tmp_path / "cache").rglob("*"):
        assert b"hunter2" not in os.fsencode(path) + (path.read_bytes() if path.is_file() else b"")


def test_ctrl_c_stops_a_stalled_read(store, server):
    server.fault = stall
    script = f"import checkpoint_hub as ch; ch.load({store[0]!r}, storage_options={store[1] | {'timeout': 100}!r})"
    restore = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    with subprocess.Popen([sys.executable, "-c", restore + script], stderr=subprocess.PIPE) as process:
        while len(server.log) < 4 and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in process.communicate(timeout=15)[1]
