import json

import checkpoint_hub as ch
from tests.support.corpus import path_of

SEVERAL = path_of("megengine-graph/appended-graphs")


def test_table_and_dot_cover_every_graph(cli):
    count = len(ch.open(SEVERAL).graphs)
    assert count > 1
    assert cli("graph", SEVERAL).output.count("\noperators (") == count
    assert cli("graph", SEVERAL, "--dot").output.count("digraph ") == count


def test_json(cli):
    [graph] = json.loads(cli("graph", path_of("onnx/onnx-raw-and-typed"), "--json").output)["graphs"]
    assert graph["inputs"][0]["shape"] == [-1, 3]
    assert [(op["type"], op["inputs"]) for op in graph["operators"]] == [("MatMul", ["x", "w"])]


def test_mistakes(cli):
    assert "has no graph" in cli("graph", path_of("torch/zip-state-dict"), status=2).output
    assert "Choose one" in cli("graph", SEVERAL, "--dot", "--json", status=2).output
