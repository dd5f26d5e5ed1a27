import json
import os
import pickle
import subprocess
import sys

import numpy as np

import checkpoint_hub as ch
from tests.explore.helpers import HOSTILE
from tests.support.corpus import Case, path_of

MODEL = Case("torch/zip-state-dict")


def test_lists_every_tensor(cli):
    lines = cli("ls", MODEL.path).output.splitlines()
    assert {line.split()[0] for line in lines if line} >= MODEL.expected["tensors"].keys()
    assert lines[-1] == "torch: 17 tensors, 179 elements, 724 B"


def test_json_and_selection(cli):
    listed = json.loads(cli("ls", MODEL.path, "--json", "-s", "*.weight", "-x", "*bn*").output)
    expected = {n: t["shape"] for n, t in MODEL.expected["tensors"].items() if n.endswith(".weight") and "bn" not in n}
    assert {tensor["name"]: tensor["shape"] for tensor in listed["tensors"]} == expected


def test_labels_and_metadata(cli):
    assert "seq/hidden/kernel" in cli("ls", path_of("tf-bundle/object-graph-keras3"), "--labels").output
    assert "--metadata shows all" in cli("ls", path_of("torch/zip-module-tied")).output
    assert "--metadata shows all" not in cli("ls", path_of("torch/zip-module-tied"), "--metadata").output


def test_tree_and_page_are_the_notebook_s_view(cli, tmp_path):
    checkpoint = ch.open(MODEL.path).select("features.*")
    output = cli("ls", MODEL.path, "-s", "features.*", "--tree", "--html", tmp_path / "view.html").output
    assert output == f"{checkpoint.tree()}\n"
    assert checkpoint._repr_html_() in (tmp_path / "view.html").read_text(encoding="utf-8")


def test_bad_options(cli, tmp_path):
    assert "flat list" in cli("ls", MODEL.path, "--tree", "--json", status=2).output
    assert "view.html" in cli("ls", MODEL.path, "--html", tmp_path / "absent" / "view.html", status=2).output


def test_a_file_s_text_cannot_steer_the_terminal(cli, tmp_path):
    path = tmp_path / "model.pkl"
    path.write_bytes(pickle.dumps({text: np.ones(2) for text in HOSTILE} | {"note": "".join(HOSTILE)}))
    for options in ([], ["--tree"], ["--json"]):
        output = cli("ls", path, *options).output
        assert output.replace("\n", "").isprintable() and "[31mred" in output and "[bold red]rich[/]" in output


def test_starts_without_numpy_and_draws_in_any_encoding():
    for options in ([], ["--tree"]):
        command = [sys.executable, "-X", "importtime", "-m", "checkpoint_hub", "ls", MODEL.path, *options]
        done = subprocess.run(command, capture_output=True, check=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
        assert not {line.split()[-1] for line in done.stderr.splitlines()} & {b"numpy", b"rich", b"pandas"}
    assert b"+- features" in done.stdout
