import json
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest

from checkpoint_hub.cli.main import main
from tests.support.corpus import path_of
from tests.support.files import flipped, random_tensors, torch_bytes, written


@pytest.mark.parametrize("name", main.list_commands(click.Context(main)))
def test_help_has_a_sentence_and_examples(cli, name):
    assert re.fullmatch(r"[A-Z][a-z]+ .*\.", main.get_command(click.Context(main), name).help.splitlines()[0])
    assert f"checkpoint-hub {name}" in cli(name, "--help").output.partition("Examples:")[2]


def test_verify(cli, tmp_path):
    data = torch_bytes(random_tensors())
    assert "OK: 4 tensors verified" in cli("verify", written(tmp_path / "whole", data)).output
    assert (
        "0 tensors verified, 20 without a checksum" in cli("verify", path_of("safetensors/safetensors-dtypes")).output
    )
    report = json.loads(cli("verify", "--json", written(tmp_path / "flipped", flipped(data, 5000)), status=1).output)
    assert (report["ok"], list(report["damaged"]), len(report["checked"])) == (False, ["layer0.weight"], 3)
    assert "cut short" in cli("verify", written(tmp_path / "cut", data[:5000]), status=1).output
    assert "does not exist" in cli("verify", tmp_path / "absent", status=2).output


def test_opening_options(cli, server, tmp_path):
    written(tmp_path / "model", torch_bytes(random_tensors()))
    cli("verify", f"{server.url}/model", "--storage-option", 'headers={"X-Key": "k"}', "--from", "torch")
    assert server.log[0].request["x-key"] == "k"
    assert "max_tensors=3" in cli("verify", tmp_path / "model", "--limit", "max_tensors=3", status=2).output
    assert "max_rank" in cli("verify", tmp_path / "model", "--limit", "rank=3", status=2).output


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ('--backend-option=schema={"w": {"dtype": "secret"},}', "no valid JSON"),
        ("--storage-option=headers={'X-Key': 'secret'}", "no valid JSON"),
        ("--limit=max_tensors=1e999", "NAME=NUMBER"),
        ("--limit=max_tensors=NaN", "NAME=NUMBER"),
    ],
)
def test_a_mistyped_setting_is_not_blamed_on_the_file(cli, option, cause):
    output = cli("ls", path_of("adept/untyped-mlp"), option, status=2).output
    assert cause in output
    assert "secret" not in output


def test_errors_cannot_steer_the_terminal(cli, tmp_path):
    output = cli("verify", written(tmp_path / "a\x1b[2Jb", b"\x1b[2J"), status=2).stderr
    assert "\x1b" not in output
    assert r"a\x1b[2Jb" in output


def test_a_closed_pipe_is_no_error():
    command = [sys.executable, "-m", "checkpoint_hub", "ls", path_of("tf-bundle/many-tensors")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize("style", [[], ["--json"]])
def test_a_closed_pipe_hides_no_damage_or_difference(tmp_path, style):
    data = torch_bytes(random_tensors())
    whole, other = written(tmp_path / "a", data), written(tmp_path / "b", torch_bytes(random_tensors(1)))
    for arguments in (["verify", written(tmp_path / "c", flipped(data, 5000))], ["diff", whole, other]):
        command = [sys.executable, "-m", "checkpoint_hub", *arguments, *style]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            process.stdout.close()
            assert (process.stderr.read(), process.wait()) == (b"", 1)


@pytest.mark.parametrize("command", [["ls", "--html"], ["show", "layer0.weight", "--png"]])
def test_a_page_or_picture_replaces_only_its_like(cli, tmp_path, command):
    data = torch_bytes(random_tensors())
    model = written(tmp_path / "model.pt", data)
    assert "another kind of file" in cli(command[0], model, *command[1:], model, status=2).output
    assert model.read_bytes() == data
    for _ in range(2):
        cli(command[0], model, *command[1:], tmp_path / "view")


def test_a_wrong_format_is_no_damage(cli):
    output = cli("verify", path_of("torch/zip-state-dict"), "--from", "safetensors", status=2).output
    assert "looks like 'torch'" in output


def test_folders_as_people_mistype_them(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = path_of("torch/zip-state-dict")
    assert "local folder" in cli("download", model, "memory://bucket/key", status=2).output
    cli("download", model, "~no-such-user")
    cli("cache", "--folder", "~no-such-user")
    assert [folder.name for folder in tmp_path.iterdir()] == ["~no-such-user"]


def test_the_demo():
    output = subprocess.check_output([sys.executable, Path(__file__).parents[2] / "examples/demo.py"], text=True)
    assert all(name in output for name in ("pytorch1", "tf-bundle", "megengine-graph", "8 checked"))
