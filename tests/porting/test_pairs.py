"""The eight pairs, whose right tensors were checked by each target model's forward pass."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

import checkpoint_hub as ch
from checkpoint_hub.porting.errors import RuleError
from tests.porting.pairs import NAMES, PORTS, Pair, described, score
from tests.support.corpus import readable

every_pair = pytest.mark.parametrize("pair", list(map(Pair, NAMES)), ids=NAMES)


def assert_right(checkpoint, pair):
    assert {name: described(checkpoint[name]) for name in pair.expected["tensors"]} == pair.expected["tensors"]


@every_pair
def test_at_most_15_rules_port_it_exactly_and_survive_pickling(pair):
    assert len(ch.Rules.of(pair.rules)) <= 15
    with ch.port(pair.source, pair.rules, pair.target) as checkpoint, pickle.loads(pickle.dumps(checkpoint)) as copy:
        assert_right(checkpoint.load(), pair)
        assert_right(copy, pair)


@every_pair
def test_suggest_is_right_or_says_so(pair):
    result = score(pair.source, pair.target, pair.expected["tensors"], pair.expected["undecidable"])
    assert result.right == result.decidable
    assert not result.silently_wrong
    assert result.doubted <= len(pair.expected["undecidable"]) + 2


@every_pair
def test_values_settle_what_names_cannot(pair):
    same_weights = ch.port(pair.source, pair.rules, pair.target).load()
    result = score(pair.source, same_weights, pair.expected["tensors"])
    assert (result.right, result.doubted) == (result.total, 0)


@pytest.mark.parametrize("name", readable(["tf1-gpt2", "meta-llama", "timm-vit", "timm-resnet", "keras-cnn-lstm-gru"]))
def test_the_inverse_restores_the_source(name):
    pair = Pair(name)
    with ch.open(pair.source) as source:
        rules = ch.Rules.of(pair.rules)
        back = ch.port(ch.port(source, rules, pair.target), str(rules.inverse(source)), source)
        assert all(np.array_equal(array, source[name]) for name, array in back.items())


def test_the_llama_preset_will_not_guess_the_head_size():
    with pytest.raises(RuleError, match="meta-llama:head_dim=N"):
        ch.port(Pair("meta-llama").source, "meta-llama")


def test_a_preset_leaves_out_a_tied_name_that_the_target_lacks():
    pair = Pair("tf1-gpt2")
    assert ch.port(pair.source, "tf-gpt2").info("transformer.wte.weight").tied_to == "lm_head.weight"
    assert "lm_head.weight" not in ch.port(pair.source, "tf-gpt2", ch.open(pair.target).select(exclude="lm_head*"))


def test_the_suggest_command_prints_a_rule_file(cli, tmp_path):
    pair = Pair("tf1-bert")
    (tmp_path / "port.rules").write_bytes(cli("suggest", pair.source, pair.target).stdout_bytes)
    assert_right(ch.port(pair.source, tmp_path / "port.rules", pair.target), pair)
    doubts = json.loads(cli("suggest", pair.source, pair.target, "--json").stdout)["doubts"]
    assert set(doubts) == {"cls.predictions.decoder.weight", "cls.predictions.decoder.bias"}


def test_a_dry_run_prints_the_plan(cli):
    pair = Pair("tf1-bert")
    printed = cli("convert", pair.source, "--rules", "tf-bert", "--target", pair.target, "--dry-run").output
    rows = [" ".join(line.split()[1:]) for line in printed.splitlines()]
    assert "bert/pooler/dense/kernel [12, 12] bert.pooler.dense.weight [12, 12] float32 T" in rows
    assert "global_step [] drop" in rows


def test_the_megengine_example(tmp_path):
    pair, example = Pair("megengine-resnext"), PORTS.parents[1] / "examples/port_megengine_to_torch.py"
    subprocess.run([sys.executable, example, pair.source, pair.target, tmp_path / "out.pt"], check=True)
    assert_right(ch.open(tmp_path / "out.pt"), pair)
