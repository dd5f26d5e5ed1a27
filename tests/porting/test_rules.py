import pickle

import einops
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import checkpoint_hub as ch
from checkpoint_hub.porting.errors import PortError, RuleError
from checkpoint_hub.porting.rules import Rule, Rules

quick = settings(derandomize=True, deadline=None, max_examples=150, database=None)
A = np.arange(24, dtype=np.float32).reshape(6, 4)


def port(tensors, rules, target=None):
    return {name: array.tolist() for name, array in ch.port(tensors, rules, target).items()}


@pytest.mark.parametrize(
    ("rules", "names", "expected"),
    [
        ("l{i}.w => b.{2*i+1}", ["l0.w", "l10.w"], ["b.1", "b.21"]),
        ("d_{2*i} => a{i}\nd_{2*i+1} => b{i}", ["d_0", "d_3", "d_4"], ["a0", "a2", "b1"]),
        ("l{i} => s{i//3}.{i%3}", ["l7"], ["s2.1"]),
        ("{rest}/kernel => {rest}.weight", ["a/b/kernel"], ["a.b.weight"]),
        ("{rest}.weight => {rest}/kernel", ["a.b.weight"], ["a/b/kernel"]),
        ("{rest}/kernel => {rest}/w", ["a.b/kernel"], ["a.b/w"]),
        ("{a,b}.{0..1} => {x,y}.{w,b}", ["a.0", "a.1", "b.1"], ["x.w", "x.b", "y.b"]),
        ("*/adam => drop\n{rest} => {rest}  # the rest", ["w/adam", "w#2"], ["w#2"]),
        (r"a\x20\{\|\=> => drop{}", ["a {|=>"], ["drop"]),
    ],
)
def test_names(rules, names, expected):
    assert list(ch.port(dict.fromkeys(names, A), rules)) == expected


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("T", A.T),
        ("reshape 2 -1", A.reshape(2, 12)),
        ("take 1 3 0", A[:, [3, 0]]),
        ("gates 0 zrn rzn", A[[2, 3, 0, 1, 4, 5]]),
        ("flip 1", A[:, ::-1]),
        ("slice 0 1:-2", A[1:-2]),
        ("pad 1 1 2", np.pad(A, ((0, 0), (1, 2)))),
        ("add 0 1", A + np.float32([0, 0, 1, 1])),
        ("cast int8", A.astype(np.int8)),
        ("zeros", None),
        (lambda array: array[0] * 2, A[0] * 2),
    ],
)
def test_steps(step, expected):
    rules = [Rule("a", "same"), Rule("a", "b", step, "tie")]
    checkpoint = ch.port({"a": A}, rules)
    arrays, expected = checkpoint.load(), np.zeros_like(A) if expected is None else expected
    np.testing.assert_array_equal(arrays["b"], expected, strict=True)
    assert (checkpoint.info("b").shape, checkpoint.info("b").dtype) == (expected.shape, expected.dtype.name)
    assert arrays["b"].flags.c_contiguous and not np.shares_memory(arrays["b"], arrays["same"])


@quick
@given(st.lists(st.integers(1, 3), min_size=4, max_size=4), st.permutations("abcd"), st.integers(1, 3))
def test_axis_patterns_agree_with_einops_and_invert(sizes, order, cut):
    array = np.arange(np.prod(sizes) * 2).reshape(sizes[0] * sizes[1], 1, *sizes[2:], 2)
    right = f"({' '.join(order[:cut])}) ... ({' '.join(order[cut:])})"
    rules = Rules(f"x => y | (a b={sizes[1]}) 1 c d ... -> {right}")
    ported = ch.port({"x": array}, rules)
    np.testing.assert_array_equal(ported["y"], einops.rearrange(array, f"(a b) 1 c d ... -> {right}", b=sizes[1]))
    np.testing.assert_array_equal(ch.port(ported, rules.inverse(ch.port({"x": array}, "x => x")))["x"], array)


@pytest.mark.parametrize(
    "pattern", ["a ... -> a (...)", "... -> (...)", "a b c ... -> a b c (...)", "a ... -> (... a)"]
)
def test_the_rest_of_the_axes_merge_in_brackets(pattern):
    array, rules = A.reshape(2, 3, 4), Rules(f"x => y | {pattern}")
    np.testing.assert_array_equal(ch.port({"x": array}, rules)["y"], einops.rearrange(array, pattern), strict=True)
    with pytest.raises(RuleError, match="no inverse"):
        rules.inverse(ch.port({"x": array}, "x => x"))


@pytest.mark.parametrize("dtype", ["float4_e2m1fn", "float8_e4m3fn", "float16", "bfloat16", "float32", "float64"])
def test_a_sum_that_does_not_fit_is_an_error(dtype):
    largest = np.full(2, ml_dtypes.finfo(dtype).max)
    for rules in ("{a,b} => c | sum", f"a => c | add {float(largest[0])}\nb => drop"):
        with pytest.raises(ch.UnsupportedTensorError, match=f"'a'.*range of {dtype}"):
            ch.port({"a": largest, "b": largest}, rules).load()


def test_the_zero_of_strings_is_the_empty_string():
    ported = port(
        {"a": np.array([b"x"], object)}, "a => b | pad 0 1 0\na => c | zeros", {"b": (2,), "c": np.array([b"y"])}
    )
    assert ported == {"b": [b"", b"x"], "c": [b""]}


def test_marks_in_a_rule_object_stay_part_of_its_names():
    assert port({"#a|b": A}, str(Rules([Rule("#a|b", "c=>d", "reshape\n-1")]))) == {"c=>d": A.ravel().tolist()}


@pytest.mark.parametrize(
    ("dtypes", "rule"),
    [
        (("float16", "float32"), "{a,b} => c | cast float32 | concat 0"),
        (("int64", "int64"), "{a,b} => {c,d} | cast float64"),
        (("int8", "int8"), "{a,b} => {c,d} | cast float8_e4m3fn"),
    ],
)
def test_a_cast_that_can_round_has_no_inverse(dtypes, rule):
    source = ch.port({"a": A.astype(dtypes[0]), "b": A.astype(dtypes[1])}, "{name} => {name}")
    with pytest.raises(RuleError, match="no inverse"):
        Rules(rule).inverse(source)


def test_the_inverse_drops_a_repeat():
    rules = Rules("wte => head | T | tie\n{rest} => m.{rest}")
    assert port(ch.port({"wte": A}, rules), rules.inverse()) == {"wte": A.tolist()}


def test_fusing_and_splitting():
    parts = {"q": A[:4], "k": A[4:5], "v": A[5:]}
    assert port(parts, "{q,k,v} => all | T | concat 1") == {"all": A.T.tolist()}
    assert port({"all": A}, "all => {q,k,v} | split 0 4 1 1") == {name: part.tolist() for name, part in parts.items()}
    assert port({"a": A, "b": 2 * A}, "{a,b} => c | sum") == {"c": (3 * A).tolist()}
    assert port({"a": A[0], "b": A[1]}, "{a,b} => c") == {"c": A[:2].tolist()}
    assert port({"c": A[0, :2]}, "c => {a,b}") == {"a": 0, "b": 1}


def test_a_broad_rule_does_not_take_another_rules_names_on_the_way_back():
    tensors = {"fc/kernel": A, "ln/gamma": A[0], "ln/beta": A[1]}
    rules = Rules("{rest}/kernel => {rest}.weight | T\nln/{gamma,beta} => ln.{weight,bias}")
    assert set(ch.port(ch.port(tensors, rules), rules.inverse())) == set(tensors)


def test_inverse_without_the_source():
    tensors = {"l0/kernel": A, "q": A, "k": A[:3], "gru": A.T}
    rules = Rules(
        "l{i}/{rest} => b.{i+1}.{rest} | T\n{q,k} => qk | concat 0 2 1\ngru => g | gru keras torch\ngru => z | zeros"
    )
    assert port(ch.port(tensors, rules), rules.inverse()) == port(tensors, "{name} => {name}")


@pytest.mark.parametrize(
    "rule",
    [
        "a => drop",
        "a => b | tie",
        "a => b | slice 0 :1",
        "{a,b} => c | sum",
        "a => b | cast float16",
        "*.a => b",
        "{rest}/{beta,bias} => {rest}.{bias,bias}",
        "a => b | h w -> (h w)",
        "{{rest}/kernel,norm/{rest}/gamma} => {{rest}.weight,norm.{rest}.weight}",
        "{q,k} => c | concat 0",
    ],
)
def test_inverse_refuses_what_is_lost(rule):
    with pytest.raises(RuleError, match=r"line 2.*no inverse"):
        Rules(f"x => y\n{rule}").inverse()


@pytest.mark.parametrize(
    ("line", "column", "cause"),
    [
        ("a -> b", 1, "no =>"),
        ("a => b | transpos", 10, "is no step"),
        ("a{i => b", 2, "never closed"),
        ("a => b{j}", 6, "not captured"),
        ("a b => c", 2, r"write \\x20"),
        ("{a,b} => {x,y,z}", 10, "do not pair"),
        ("{a,b}.{c,d} => {x,y}", 16, "unclear"),
        ("a => b | (h w) -> h w", 10, "sizes in"),
        ("a => b | h (...) -> h ...", 10, "in brackets"),
        ("a => b | attention torch keras", 10, "heads=N"),
        ("a{i} => b{__import__('os')}", 10, "no capture"),
        ("a{i} => b{9**9**9**i}", 10, "no capture"),
        ("a{0..999999999} => drop", 2, "at most"),
        ("{a,b}" * 40 + " => drop", 1, "too many"),
    ],
)
def test_errors_give_line_and_column(line, column, cause):
    with pytest.raises(RuleError, match=cause) as caught:
        Rules(f"# first\n\n{line}")
    assert (caught.value.line, caught.value.column) == (3, column)
    assert f"line 3, column {column}" in str(caught.value)


@pytest.mark.timeout(10)
def test_rules_can_neither_hang_nor_blow_up():
    with pytest.raises(PortError, match="matches nothing"):
        ch.port({"a" * 5000: A}, "*a" * 30 + "b => drop")
    with pytest.raises(PortError, match="times as large"):
        ch.port({"a": A}, "a => b | pad 0 0 99999999999 | slice 0 :1")
    with pytest.raises(ch.LimitError):
        ch.port({"a": np.zeros(1 << 22)}, "\n".join(f"a => b{at} | tie" for at in range(200)))
    with pytest.raises(PortError, match="times as large"):
        ch.port({"a": np.zeros((0, 0))}, "a => b | (h i=999999999999) (w j=999999999999) -> h i w j")


def test_the_callers_limits_bind_the_rules():
    rules = "a => " + "b" * 9000
    with pytest.raises(ch.LimitError, match="max_name_length"):
        ch.port({"a": A}, rules)
    assert list(ch.port({"a": A}, rules, limits=ch.Limits(max_name_length=9000))) == ["b" * 9000]


PIECES = [*"ab{},*\\ #|()", "{i}", "{i-1}", "{ab}", "=>", " => ", " | ", "->", "drop", "missing", "split 0", "T", "\n"]


@quick
@given(st.lists(st.sampled_from(PIECES), max_size=5), st.lists(st.sampled_from(PIECES), max_size=7))
def test_any_text_ports_or_gets_a_typed_error(left, right):
    try:
        checkpoint = ch.port({"a": A, "a0": A}, f"{''.join(left)} => {''.join(right)}\n* => drop | optional")
    except (RuleError, PortError) as error:
        assert "line" in str(error)
    else:
        assert all(array.shape == checkpoint.info(name).shape for name, array in checkpoint.items())


def test_a_file_from_windows_reads_the_same(tmp_path):
    path = tmp_path / "port.rules"
    path.write_bytes("\ufeff# größe\r\n\r\n\tä =>\tb | T  # why\r\n".encode())
    assert port({"ä": A}, path) == port({"ä": A}, str(path)) == {"b": A.T.tolist()}
    path.write_text("a => b", "utf-16")
    with pytest.raises(RuleError, match="UTF-8"):
        Rules.read(path)


def test_rules_pickle_and_show_their_text():
    rules = pickle.loads(pickle.dumps(Rules(["# \x1b[31m", Rule("a", "b", "T", np.negative)])))
    assert repr(rules) == "<Rules: 1 rule>\n# \\x1b[31m\na => b | T | <negative>"
    assert port({"a": A}, rules) == {"b": (-A.T).tolist()}
