import json
import subprocess
from xml.etree import ElementTree

import pytest

import checkpoint_hub as ch
from checkpoint_hub.model.text import printable
from tests.explore.helpers import HOSTILE, corpus, hostile, program


def graphviz(view, output):
    command = [program("dot"), f"-T{output}"]
    return subprocess.run(command, input=view.dot().encode(), capture_output=True, check=True).stdout


def edges(view):
    drawn = json.loads(graphviz(view, "json"))
    labels = [node["label"].split("\\n")[0] for node in drawn["objects"]]
    return [(labels[edge["tail"]], labels[edge["head"]]) for edge in drawn["edges"]]


def test_onnx_graph():
    view = corpus("onnx/onnx-raw-and-typed").graph()
    assert str(view).split("\n")[-1].split() == ["0", "MatMul", "x,", "w", "y", "w"]
    assert edges(view) == [("x", "MatMul"), ("MatMul", "y")]


@pytest.mark.parametrize("case", ["megengine-graph/v1-multi-io", "megengine-graph/v2-multi-io"])
def test_megengine_graph_is_connected(case):
    view = corpus(case).graph()
    graph, drawn = view.graph, edges(view)
    assert len(drawn) == sum(len(op.inputs) for op in graph.operators) + len(graph.inputs) + len(graph.outputs)
    assert ("token_ids", "Host2DeviceCopy") in drawn
    assert all(op.type in view._repr_html_() for op in graph.operators)


def test_names_stay_text_in_graphviz():
    picture = ElementTree.fromstring(graphviz(hostile().graph(), "svg"))
    assert {text.text for text in picture.iterfind(".//{*}text")} >= set(map(printable, HOSTILE))
    assert len(picture.findall(".//{*}g[@class='node']")) == 3 * len(HOSTILE)


def test_code_stands_beside_its_source():
    checkpoint = corpus("torchscript/ts-script-convnet")
    listing = checkpoint.listing()
    assert {
        file: "".join(f"{line.code}\n" for line in lines) for file, lines in listing.files.items()
    } == checkpoint.code
    [line] = [line for lines in listing.files.values() for line in lines if "torch.sub(x, mean)" in line.code]
    assert (line.filename.rpartition("/")[2], line.line, line.source) == (
        "zoo.py",
        23,
        "y = self.features(x - self.mean)",
    )
    assert "zoo.py:23  y = self.features(x - self.mean)" in str(listing)


@pytest.mark.parametrize("case", ["torchscript/ts-t14-trace", "torchscript/ts-frozen", "pytorch1/v2-source-script"])
def test_other_generations_of_code(case):
    checkpoint = corpus(case)
    assert checkpoint.listing().files.keys() == checkpoint.code.keys()


def test_absent_graphs_and_code():
    plain = corpus("torch/zip-state-dict")
    for look, message in ((plain.graph, "has no graph"), (plain.listing, "has no code")):
        with pytest.raises(ch.OptionError, match=message):
            look()
    with pytest.raises(ch.OptionError, match="no graph 1"):
        corpus("onnx/onnx-raw-and-typed").graph(1)
