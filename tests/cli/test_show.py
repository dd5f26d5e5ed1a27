import json

import numpy as np
import pytest

import checkpoint_hub as ch
from tests.support.corpus import path_of


@pytest.fixture
def model(tmp_path):
    np.savez(tmp_path / "model.npz", w=np.array([[0, 1, 1], [1, 2, np.nan]]), ids=np.array([5, 5, 7]), one=np.array(4))
    return tmp_path / "model.npz"


def test_values_statistics_and_histogram(cli, model):
    lines = cli("show", model, "ids").output.splitlines()
    assert lines[:2] == ["ids  int64 [3]  24 B", "[5 5 7]"]
    assert "min 5, max 7, mean 5.667, std 0.9428, zeros 0, NaN 0, Inf 0" in lines
    assert [line.split() for line in lines[-3:]] == [
        ["5", "6", "2", "█" * 40],
        ["6", "7", "0"],
        ["7", "8", "1", "█" * 20],
    ]
    assert "every finite value is 4" in cli("show", model, "one").output


def test_json(cli, model):
    shown = json.loads(cli("show", model, "w", "--json").output)
    assert shown["values"] == [[0, 1, 1], [1, 2, "nan"]]
    assert (shown["stats"]["mean"], shown["stats"]["nan"], sum(shown["stats"]["histogram"]["counts"])) == (1, 1, 5)
    del shown["values"]
    assert json.loads(cli("show", model, "w", "--json", "--stats").output) == shown


@pytest.mark.parametrize(("index", "values"), [("0, 1:", [1, 1]), ("1, 1", 2), ("..., 0", [0, 1])])
def test_a_slice_has_its_own_statistics(cli, model, index, values):
    shown = json.loads(cli("show", model, "w", "--slice", index, "--json").output)
    assert (shown["values"], shown["stats"]["mean"]) == (values, np.mean(values))


def test_png(cli, model, tmp_path):
    cli("show", model, "w", "--png", tmp_path / "w.png")
    assert (tmp_path / "w.png").read_bytes() == ch.open(model).stats("w").png()


def test_says_what_it_measured(cli):
    assert "stored values" in cli("show", path_of("torch/zip-quantized"), "q8").output
    assert "dequantised values" in cli("show", path_of("torch/zip-quantized"), "q8", "--stats").output
    strings = ch.open(path_of("tf-bundle/strings"))
    for name in (name for name in strings if strings.info(name).dtype == "bytes"):
        first = ", ".join("0" if size else ":" for size in strings.info(name).shape)
        assert "lengths" in cli("show", path_of("tf-bundle/strings"), name, "--slice", first).output


def test_mistakes(cli, model):
    assert "Did you mean 'ids'" in cli("show", model, "idz", status=2).output
    for index in ("9", "a:b"):
        assert "--slice" in cli("show", model, "w", "--slice", index, status=2).output
