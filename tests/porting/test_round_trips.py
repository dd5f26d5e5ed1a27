"""Rules survive being printed, and a port followed by its inverse changes nothing."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import checkpoint_hub as ch
from checkpoint_hub.porting.patterns import escape, guarded
from tests.support.writing import summaries

quick = settings(derandomize=True, deadline=None, max_examples=60, database=None)

_PIECES = [*"ab01./{},*|#\\ \n\r\ufeffé", "=>", "07", "drop", "missing"]
NAMES = st.lists(st.sampled_from(_PIECES), max_size=4).map("".join)
#: Each forgets nothing, and keeps the sides of a matrix even.
PATTERN_STEPS = [
    "T", "flip 0", "flip -1", "gates 0 ab ba", "gates -1 ab ba", "pad 0 2 0", "pad 1 1 1", "(a b=2) c -> (b a) c",
    "a ... -> ... a", "dense keras torch",
    "rotary interleaved halves head_dim=2",
]  # fmt: skip
#: Only the source's headers tell how to undo these.
SOURCE_STEPS = ["cast float64", "reshape 2 -1", "(a=2 b) c -> a (b c)"]


def matrices(names):
    return {name: np.arange(32, dtype=np.float32).reshape(4, 8) + 100 * at for at, name in enumerate(names)}


def steps(choices):
    return st.lists(st.sampled_from(choices), max_size=3)


@quick
@given(st.lists(NAMES, min_size=2, max_size=5, unique=True), steps(PATTERN_STEPS + SOURCE_STEPS))
def test_the_text_of_rules_means_what_they_did(names, chosen):
    renames = dict(zip(names, [*names[1:], names[0]], strict=True))
    rules = ch.Rules([ch.Rule(guarded(escape(old)), guarded(escape(new)), *chosen) for old, new in renames.items()])
    again, tensors = ch.Rules(str(rules)), matrices(names)
    assert str(again) == str(rules)
    assert list(ch.port(tensors, again)) == list(renames.values())
    assert summaries(ch.port(tensors, again)) == summaries(ch.port(tensors, rules))


@quick
@given(
    st.sets(st.integers(0, 30), min_size=1, max_size=4),
    st.sampled_from(["{i}", "{i+1}", "{3*i+2}", "{40-i}"]),
    st.tuples(*[steps(PATTERN_STEPS)] * 3),
    st.sampled_from(["concat 0 1 1", "concat -1 1 1", "stack"]),
)
def test_the_inverse_leads_back(numbers, number, chosen, join):
    tensors = matrices(f"layer_{at}/{leaf}" for at in numbers for leaf in ("mlp/in/kernel", "q", "k", "both"))
    rules = ch.Rules(
        [
            ch.Rule("layer_{i}/{rest}/kernel", f"h.{number}.{{rest}}.weight", *chosen[0]),
            ch.Rule("layer_{i}/{q,k}", f"h.{number}.qk", *chosen[1], join),
            ch.Rule("layer_{i}/both", f"h.{number}.{{x,y}}", "split 1", *chosen[2]),
        ]
    )
    assert summaries(ch.port(ch.port(tensors, rules), str(rules.inverse()))) == summaries(tensors)


@quick
@given(st.lists(NAMES, min_size=1, max_size=6, unique=True), st.randoms(), steps(PATTERN_STEPS + SOURCE_STEPS))
def test_the_source_leads_back_from_any_renaming(names, random, chosen):
    source, others = ch.port(matrices(names), "{name} => {name}"), random.sample(names, len(names))
    pairs = zip(names, others, strict=True)
    rules = ch.Rules([ch.Rule(guarded(escape(old)), guarded(escape(new)), *chosen) for old, new in pairs])
    assert summaries(ch.port(ch.port(source, rules), str(rules.inverse(source)))) == summaries(matrices(names))
