import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import checkpoint_hub as ch
from checkpoint_hub.porting.folding import Link, fold

quick = settings(derandomize=True, deadline=None, max_examples=150, database=None)


def weights(shapes, seed=0):
    random = np.random.default_rng(seed)
    return {name: np.asarray(random.standard_normal(shape), np.float32) for name, shape in shapes.items()}


def suggested(source, target):
    rules = ch.suggest(source, target)
    return ch.port(source, str(rules), target), rules


def test_a_tie_is_doubted_in_the_text_too():
    _, rules = suggested(
        weights({"left.weight": (3, 4), "right.weight": (3, 4)}), {"y.weight": (3, 4), "x.weight": (3, 4)}
    )
    assert set(rules.doubts) == {"x.weight", "y.weight"}
    assert "# DOUBT" in str(rules)


def test_one_square_shape_decides_no_layout():
    assert set(ch.suggest(weights({"a.weight": (4, 4)}), {"b.weight": (4, 4)}).doubts) == {"b.weight"}


def test_siblings_that_are_not_square_decide_it():
    source = weights({"fc1.weight": (4, 4), "fc1.bias": (4,), "fc2.weight": (4, 2), "fc2.bias": (2,)})
    source = {f"blocks.0.{name}": array for name, array in source.items()}
    ported, rules = suggested(source, {name: array.shape[::-1] for name, array in source.items()})
    assert not rules.doubts
    np.testing.assert_array_equal(ported["blocks.0.fc1.weight"], source["blocks.0.fc1.weight"].T)


def test_grouped_queries_are_split_unequally():
    source = weights({"attn.qkv.weight": (16, 8), "attn.qkv.bias": (16,), "pos_embed": (5, 8)})
    widths = {"q": 8, "k": 4, "v": 4}
    target = {
        f"attn.{name}.{leaf}": shape
        for name, n in widths.items()
        for leaf, shape in (("weight", (n, 8)), ("bias", (n,)))
    }
    ported, rules = suggested(source, target | {"pos_embed": (5, 8)})
    assert not rules.doubts
    np.testing.assert_array_equal(ported["attn.k.weight"], source["attn.qkv.weight"][8:12])


def test_parallel_lists_become_blocks():
    source = weights({f"layer_norm{n}.{at}.weight": (4,) for n in (1, 2) for at in range(3)})
    ported, _ = suggested(source, {f"blocks.{at}.ln_{n}.weight": (4,) for n in (1, 2) for at in range(3)})
    np.testing.assert_array_equal(ported["blocks.0.ln_2.weight"], source["layer_norm2.0.weight"])


def test_a_numbered_norm_is_no_list_entry():
    source = weights({f"blocks.{at}.{sub}.bn{n}.weight": (4,) for at in (1, 2) for sub in (1, 2) for n in (1, 2)})
    ported, rules = suggested(source, {f"norm_{at}/gamma": (4,) for at in range(8)})
    assert not rules.doubts
    assert all(np.array_equal(ported[f"norm_{at}/gamma"], array) for at, array in enumerate(source.values()))


def test_a_gap_in_a_series_raises_doubts_and_shifts_nothing_silently():
    source = weights({f"h.{at}.ln_{n}.weight": (4,) for at in range(3) for n in (1, 2)})
    target = {f"layers.{at}.{name}_norm.weight": (4,) for at in range(3) for name in ("attention", "ffn")}
    del target["layers.2.attention_norm.weight"]
    ported, rules = suggested(source, target)
    name = "layers.2.ffn_norm.weight"
    assert name in rules.doubts or np.array_equal(ported[name], source["h.2.ln_2.weight"])


def test_a_fresh_target_lends_no_values_and_extra_sources_are_dropped_in_sight():
    source = weights({"body/kernel": (3, 4), "old_head/kernel": (4, 9)})
    ported, rules = suggested(source, weights({"body.weight": (4, 3), "head.weight": (5, 4)}, seed=1))
    assert list(ported) == ["body.weight"] and "head.weight" in rules.doubts
    assert "old_head/kernel => drop" in str(rules)


def test_values_pair_nameless_square_matrices():
    source = weights({f"onnx::MatMul_{at}": (4, 4) for at in range(3)})
    target = {
        "a.weight": source["onnx::MatMul_2"].T,
        "b.weight": source["onnx::MatMul_0"],
        "c.weight": source["onnx::MatMul_1"].T,
    }
    ported, rules = suggested(source, target)
    assert not rules.doubts and all(np.array_equal(ported[name], target[name]) for name in target)


def test_a_different_dtype_gets_a_cast():
    ported, _ = suggested(weights({"a/kernel": (2, 3)}), {"a.weight": np.zeros((3, 2), np.float16)})
    assert ported["a.weight"].dtype == np.float16


@pytest.mark.timeout(20)
@pytest.mark.parametrize("name", ["layer_{}/dense", "dense_{}", "x{0}y{0}", "n{:x}"])
def test_two_thousand_tensors(name):
    source = weights(
        {
            f"{name.format(at)}/{leaf}": shape
            for at in range(1000)
            for leaf, shape in (("kernel", (3, 2)), ("bias", (2,)))
        }
    )
    target = {
        f"blocks.{at}.fc.{leaf}": shape for at in range(1000) for leaf, shape in (("weight", (2, 3)), ("bias", (2,)))
    }
    ported, rules = suggested(source, target)
    assert len(ported) == 2000
    assert (len(rules) == 2 and not rules.doubts) or name == "n{:x}"


WORDS = [
    "weight",
    "bias",
    "kernel",
    "qkv",
    "attn",
    "q",
    "k",
    "v",
    "vars",
    "cell",
    "weight_hh_l0",
    "weight_ih_l0",
    "drop",
]
ODD = [*"./ 012{},*|#\\\n\t\x1b\u2028é٣", "=>", "10", "007", "missing", "running_mean", "embed", "recurrent_kernel"]
names = st.lists(st.sampled_from(WORDS + ODD + [".", "/"] * 5), max_size=6).map("".join)
models = st.dictionaries(names, st.lists(st.sampled_from([0, 1, 2, 2, 2, 6]), max_size=4).map(tuple), max_size=8)


@quick
@given(models, models, st.booleans())
def test_suggested_rules_always_run(ours, theirs, same_shapes):
    target = dict(zip(theirs, ours.values(), strict=False)) if same_shapes else theirs
    ported, rules = suggested(weights(ours), target)
    assert all(line.isprintable() for line in str(rules).split("\n"))
    assert all(array.shape == target[name] for name, array in ported.items())
    assert target.keys() - ported.keys() <= rules.doubts.keys()


numbered = st.tuples(
    st.sampled_from(["a.", "b_"]), st.integers(0, 4), st.integers(0, 3), st.sampled_from([".w", "/b", ""])
)


@quick
@given(*[st.lists(numbered.map(lambda name: "{}{}.{}{}".format(*name)) | names, unique=True, max_size=25)] * 2)
def test_folded_rules_do_just_what_the_links_say(sources, targets):
    sources, targets = sorted(sources), sorted(targets)
    links = [Link((name,), tuple(targets[at : at + 1])) for at, name in enumerate(sources)]
    ported = ch.port({name: np.array(at) for at, name in enumerate(sources)}, ch.Rules(fold(links, sources)))
    assert {name: int(array) for name, array in ported.items()} == dict(zip(targets, range(len(sources)), strict=False))
