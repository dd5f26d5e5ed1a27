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


def test_the_demo():
    output = subprocess.check_output([sys.executable, Path(__file__).parents[2] / "examples/demo.py"], text=True)
    assert all(name in output for name in ("pytorch1", "tf-bundle", "megengine-graph", "8 checked"))
