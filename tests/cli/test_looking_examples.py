"""Every example in the help of the commands that look at a checkpoint, on local stand-ins for its files."""

import shlex
import shutil

import numpy as np
import pytest

import checkpoint_hub as ch
from tests.support.corpus import Case, path_of


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    weights = {name: np.eye(8) for name in ("encoder.weight", "transformer.wte.weight", "h.0.attn.bias")}
    for name in ("model.pt", "base.pt", "tuned.safetensors", "gpt.safetensors"):
        ch.save(weights, name)
    shutil.copy(path_of("megengine-graph/v2-convnet"), "model.mge")
    shutil.copy(path_of("onnx/onnx-raw-and-typed"), "model.onnx")
    shutil.copy(path_of("torchscript/ts-script-inline-text"), "scripted.pt")
    shutil.copytree(Case("tf-bundle/savedmodel").path, "saved_model")


@pytest.mark.parametrize("command", ["ls", "show", "graph", "code", "diff"])
def test_examples_run(cli, files, command):
    lines = cli(command, "--help").output.splitlines()
    examples = [line.partition(" | ")[0] for line in lines if line.strip().startswith(f"checkpoint-hub {command} ")]
    assert len(examples) >= 2
    for example in examples:
        cli(*shlex.split(example.replace("hf://distilbert/distilgpt2", "gpt.safetensors"))[1:])
