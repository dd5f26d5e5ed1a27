"""What urllib3, fsspec, s3fs and tqdm do unless they are told otherwise."""

import subprocess
import sys
from base64 import b64encode
from urllib.parse import quote

import fsspec
import numpy as np
import pytest

import checkpoint_hub as ch
from tests.support.files import assert_equal, random_tensors, safetensors_bytes, written
from tests.support.servers import FaultServer, connections_to

TENSORS, OTHERS = random_tensors(0), random_tensors(1)
DATA = safetensors_bytes(TENSORS)


@pytest.fixture
def url(server, tmp_path):
    written(tmp_path / "bucket/model", DATA)
    return f"{server.url}/bucket/model"


@pytest.fixture
def s3(server, url):
    """The options with which `s3://bucket/model` is that same file."""
    return {"anon": True, "endpoint_url": server.url}


def test_a_redirect_to_a_name_in_utf8(server, tmp_path):
    written(tmp_path / "modèle 1", DATA)
    location = "/modèle 1".encode().decode("latin-1")
    server.fault = lambda exchange: exchange.path == "/latest" and exchange.refuse(302, Location=location)
    assert_equal(ch.load(f"{server.url}/latest"), TENSORS)


def test_a_password_in_any_script(server, url):
    ch.open(url, storage_options={"auth": ("me", "密码")}).close()
    ch.open(url.replace("//", f"//me:{quote('密码')}@")).close()
    expected = f"Basic {b64encode('me:密码'.encode()).decode()}"
    assert {exchange.request["authorization"] for exchange in server.log} == {expected}


@pytest.mark.parametrize(
    "options",
    [{"auth": "me:pass"}, {"auth": ["me"]}, {"ssl": "ca.pem"}, {"token": 123}, {"retries": "3"}, {"headers": "a: b"}],
    ids=str,
)
def test_an_option_of_the_wrong_type_is_named(url, options):
    with pytest.raises(ch.OptionError, match=f"storage option {next(iter(options))!r}"):
        ch.open(url, storage_options=options)


def test_a_header_may_be_a_number(server, url):
    ch.open(url, storage_options={"headers": {"X-Run": 7}}).close()
    assert server.log[0].request["x-run"] == "7"


def test_a_socks_proxy_is_named(server, url):
    with pytest.raises(ch.OptionError, match="not an HTTP one"):
        ch.open(url, storage_options={"proxy": server.url.replace("http", "socks5")})


def test_closing_hangs_up_on_s3_and_on_no_one_else(server, s3):
    with ch.open("s3://bucket/model", storage_options=s3) as other:
        with ch.open("s3://bucket/model", storage_options=s3) as checkpoint:
            checkpoint.load()
        assert_equal(other.load(), TENSORS)
        assert connections_to(server.url)
    assert not connections_to(server.url)


def test_s3_reads_send_the_additional_fields_that_apply(server, s3):
    fields = {"ExpectedBucketOwner": "123456789012", "ACL": "private"}
    ch.open("s3://bucket/model", storage_options=s3 | {"s3_additional_kwargs": fields}).close()
    assert server.log[0].request["x-amz-expected-bucket-owner"] == "123456789012"


def test_s3_reads_keep_fsspecs_configuration(server, s3, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", {"config_kwargs": {"user_agent_extra": "configured"}})
    ch.open("s3://bucket/model", storage_options=s3).close()
    assert "configured" in server.log[0].request["user-agent"]


def test_an_expired_aws_token_is_named(server, s3):
    def expired(exchange):
        exchange.refuse(400)
        exchange.body = b"<Error><Code>ExpiredToken</Code></Error>"

    server.fault = expired
    with pytest.raises(ch.AuthenticationError, match="expired"):
        ch.open("s3://bucket/model", storage_options=s3)


def test_the_cache_tells_apart_endpoints_from_the_environment(server, url, tmp_path, monkeypatch):
    written(tmp_path / "other/bucket/model", safetensors_bytes(OTHERS))
    with FaultServer(tmp_path / "other") as other:
        for cache in (True, ch.Cache(offline=True)):
            for endpoint, tensors in ((server.url, TENSORS), (other.url, OTHERS)):
                monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
                assert_equal(ch.load("s3://bucket/model", cache=cache, storage_options={"anon": True}), tensors)


def test_a_cache_that_cannot_be_written_keeps_no_partial_file(url, tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))"
    script = f"import checkpoint_hub as ch; {limit}; ch.load({url!r}, cache={str(tmp_path / 'cache')!r})"
    subprocess.run([sys.executable, "-B", "-c", script], check=True)
    assert [path.name for path in (tmp_path / "cache").rglob("*") if path.is_file()] == ["file.json"]


@pytest.mark.parametrize("name", ["model.safetensors", "run[1]/model[2].safetensors"])
def test_a_failed_write_to_memory_leaves_the_old_file(tmp_path, name):
    url = f"memory://{tmp_path.name}/{name}"
    ch.save(TENSORS, url)
    with pytest.raises(ch.UnsupportedTensorError):
        ch.save({"huge": np.array(1e9)}, url, dtype="float16")
    assert_equal(ch.load(url), TENSORS)


def test_a_finished_upload_is_not_kept_by_fsspec(s3_options):
    ch.save(TENSORS, "s3://bucket/kept.safetensors", storage_options=s3_options)
    assert not fsspec.filesystem("s3", **s3_options).transaction.files


def test_a_progress_bar_leaves_the_start_method_open(url):
    script = f"import checkpoint_hub as ch, multiprocessing as m; ch.load({url!r}, progress=True); "
    result = subprocess.run([sys.executable, "-c", script + "print(m.get_start_method(True))"], capture_output=True)
    assert (result.stdout.strip(), b"B/s" in result.stderr) == (b"None", True)


def test_a_progress_bar_in_a_notebook_warns_of_nothing(url):
    from nbclient import NotebookClient
    from nbformat import v4

    cell = v4.new_code_cell(f"import checkpoint_hub as ch; tensors = ch.load({url!r}, progress=True)")
    shown = str(NotebookClient(v4.new_notebook(cells=[cell])).execute().cells[0].outputs)
    assert "B/s" in shown
    assert "Warning" not in shown


def test_a_checkpoint_that_is_still_open_at_exit_is_quiet(s3, tmp_path):
    # The local file comes first, so that Python's finalizers run only after fsspec has stopped its loop.
    script = (
        f"import checkpoint_hub as ch; local = ch.open({str(tmp_path / 'bucket/model')!r})\n"
        f"remote = ch.open('s3://bucket/model', storage_options={s3}); print(len(remote.load()))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == (f"{len(TENSORS)}\n", "")
