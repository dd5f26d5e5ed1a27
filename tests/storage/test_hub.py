"""The Hub's protocol and huggingface_hub's conventions, against a stand-in."""

import json
import pickle
import time

import pytest

import checkpoint_hub as ch
from checkpoint_hub.storage.urls import hub_url
from tests.support.corpus import Case
from tests.support.files import assert_equal, random_tensors, safetensors_bytes, torch_bytes, written

TENSORS = random_tensors()
DATA = safetensors_bytes(TENSORS)


@pytest.fixture
def hub(tmp_path, server, monkeypatch):
    """Publishes a commit of org/model on a server with the Hub's routes."""
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_TOKEN", "hf_dummy")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    for variable in (
        "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HUB_DISABLE_IMPLICIT_TOKEN", "HF_HUB_OFFLINE",
        "TRANSFORMERS_OFFLINE",
    ):  # fmt: skip
        monkeypatch.delenv(variable, raising=False)

    def publish(commit, files):
        for name, data in files.items():
            written(tmp_path / f"org/model/resolve/{commit}/{name}", data)
        about = json.dumps({"sha": commit, "siblings": [{"rfilename": name} for name in files]}).encode()
        for revision in ("main", commit, "refs/convert/v1.0-int8"):
            written(tmp_path / f"api/models/org/model/revision/{revision}", about)

    return publish


def test_hub_finds_the_weights_and_pins_a_commit(hub, server):
    hub("aaa", {"config.json": b"{}", "pytorch_model.bin": torch_bytes(random_tensors(2)), "model.safetensors": DATA})
    with ch.open("hf://org/model") as checkpoint:
        hub("bbb", {"odd/name.pt": torch_bytes(random_tensors(1)), "README.md": b"# model"})
        assert_equal(checkpoint.load(), TENSORS)
        assert_equal(pickle.loads(pickle.dumps(checkpoint)).load(), TENSORS)
    assert_equal(ch.load("hf://org/model"), random_tensors(1))
    for url in ("hf://org/model@aaa/pytorch_model.bin", "https://huggingface.co/org/model/blob/aaa/pytorch_model.bin"):
        assert_equal(ch.load(url), random_tensors(2))
    assert {exchange.request["authorization"] for exchange in server.log} == {"Bearer hf_dummy"}
    with pytest.raises(ch.CheckpointNotFoundError, match="HF_TOKEN"):
        ch.open("hf://org/other")


def test_hub_finds_sharded_weights_and_works_offline(hub, server, tmp_path):
    case = Case("safetensors/safetensors-sharded")
    hub("aaa", {path.name: path.read_bytes() for path in case.folder.iterdir()})
    case.check(ch.load("hf://org/model", cache=True))
    server.log.clear()
    case.check(ch.load("hf://org/model", cache=ch.Cache(offline=True)))
    assert not server.log


@pytest.mark.parametrize(
    ("link", "url"),
    [
        ("https://huggingface.co/org/model", "hf://org/model@main"),
        ("huggingface.co/org/model/tree/v1/onnx", "hf://org/model@v1/onnx"),
        ("https://hf.co/datasets/org/set/resolve/main/a%20b.npz?download=true", "hf://datasets/org/set@main/a b.npz"),
        ("https://huggingface.co/org/model/blob/refs%2Fpr%2F3/m.bin", "hf://org/model@refs%2Fpr%2F3/m.bin"),
        ("https://huggingface.co/org/model/blame/main/m.bin", "hf://org/model@main/m.bin"),
        ("https://huggingface.co/gpt2/resolve/main/m.bin", "hf://gpt2@main/m.bin"),
        ("https://huggingface.co.example.com/org/model", None),
    ],
)
def test_pasted_hub_links(link, url):
    assert hub_url(link) == url


def test_a_repository_costs_its_description_and_its_weights(hub, server):
    hub("aaa", {"model.safetensors": DATA})
    ch.open("hf://org/model").close()
    assert [exchange.path for exchange in server.log] == [
        "/api/models/org/model/revision/main",
        "/org/model/resolve/aaa/model.safetensors",
    ]


def test_a_converted_revision_may_have_dots_and_dashes(hub):
    hub("aaa", {"model.safetensors": DATA})
    assert_equal(ch.load("hf://org/model@refs/convert/v1.0-int8/model.safetensors"), TENSORS)


@pytest.mark.parametrize(
    ("variables", "option", "sent"),
    [
        ({"HF_TOKEN": "", "HUGGING_FACE_HUB_TOKEN": "older"}, None, "older"),
        ({"HF_TOKEN": " \n"}, None, "saved"),
        ({"HF_TOKEN": "", "HF_TOKEN_PATH": "$HF_HOME/token"}, None, "saved"),
        ({"HF_TOKEN": "", "HF_TOKEN_PATH": "$HF_HOME/blank"}, None, None),
        ({"HF_HUB_DISABLE_IMPLICIT_TOKEN": "yes"}, None, None),
        ({"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}, True, "hf_dummy"),
        ({"HF_HUB_DISABLE_IMPLICIT_TOKEN": "0"}, None, "hf_dummy"),
        ({}, False, None),
        ({}, "given", "given"),
    ],
)
def test_which_token_is_sent(hub, server, tmp_path, monkeypatch, variables, option, sent):
    hub("aaa", {"model.safetensors": DATA})
    written(tmp_path / "home/token", b"saved\r\n")
    written(tmp_path / "home/blank", b"\n")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    ch.open("hf://org/model", storage_options={"token": option}).close()
    assert {exchange.request.get("authorization") for exchange in server.log} == {sent and f"Bearer {sent}"}


def test_insisting_on_a_token_that_is_not_there(hub, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(ch.AuthenticationError, match="no token"):
        ch.open("hf://org/model", storage_options={"token": True})


@pytest.mark.parametrize("variable", ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"])
def test_offline_mode_uses_only_the_cache(hub, server, monkeypatch, variable):
    hub("aaa", {"model.safetensors": DATA})
    ch.load("hf://org/model", cache=True)
    server.log.clear()
    monkeypatch.setenv(variable, "1")
    with ch.open("hf://org/model") as checkpoint:
        assert_equal(pickle.loads(pickle.dumps(checkpoint)).load(), TENSORS)
    with pytest.raises(ch.CheckpointNotFoundError, match=r"hf://org/other.*HF_HUB_OFFLINE"):
        ch.open("hf://org/other")
    assert not server.log


def test_a_spent_quota_is_waited_out(hub, server):
    hub("aaa", {"model.safetensors": DATA})
    times = []

    def limit_once(exchange):
        times.append(time.monotonic())
        if not exchange.number:
            exchange.refuse(429, RateLimit='"api";r=0;t=1')

    server.fault = limit_once
    ch.open("hf://org/model").close()
    assert times[1] - times[0] > 0.9


def test_the_hubs_reasons_are_passed_on(hub, server):
    hub("aaa", {"model.safetensors": DATA})
    # Anyone may see a gated repository's description.
    server.fault = lambda exchange: "/resolve/" in exchange.path and exchange.refuse(401, X_Error_Code="GatedRepo")
    with pytest.raises(ch.AuthenticationError, match=r"gated.*HF_TOKEN"):
        ch.open("hf://org/model")
    server.fault = lambda exchange: exchange.refuse(404, X_Error_Code="RevisionNotFound")
    with pytest.raises(ch.CheckpointNotFoundError, match=r"model@v9.*branch, tag or commit"):
        ch.open("hf://org/model@v9")


def test_a_bucket_is_not_taken_for_a_repository(hub):
    with pytest.raises(ch.OptionError, match="is a bucket"):
        ch.open("hf://buckets/org/name/model.pt")
