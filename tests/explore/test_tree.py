import pickle
import re
from hashlib import sha1

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import checkpoint_hub as ch
from checkpoint_hub.explore.inventory import kinds_of
from checkpoint_hub.explore.names import natural_key, natural_order, roles
from checkpoint_hub.explore.tree import grow
from tests.explore.helpers import HOSTILE, SEEDED, corpus, holding, hostile, hostile_views, named, normal
from tests.support.corpus import cases


def rows(checkpoint):
    """The tree's lines, by their label."""
    lines = checkpoint.tree().text().split("\n\n")[1].split("\n")[1:]
    cells = [re.split(r"  +", line.lstrip("│├└─ ")) for line in lines]
    return {label: rest for label, *rest in cells}


def test_repeated_blocks_fold_and_add_up():
    shapes = {"attn.weight": (10, 10), "attn.bias": (10,)}
    arrays = {f"layers.{at}.{part}": np.zeros(shape, np.float16) for at in range(24) for part, shape in shapes.items()}
    found = rows(holding(arrays | {"head": np.zeros(5, np.int8)}))
    assert list(found) == ["weights", "head", "layers.{0..23}.attn ×24", "bias", "weight"]
    assert found["layers.{0..23}.attn ×24"][:3] == ["48 tensors, float16", "2,640", "5.28 kB"]
    assert found["weight"][:3] == ["float16 [10, 10] ×24", "2,400", "4.8 kB"]


def test_a_block_that_differs_is_not_folded_away():
    arrays = {f"h.{at}.w": np.zeros(2, np.float16 if at == 3 else np.float32) for at in range(8)}
    assert list(rows(holding(arrays))) == ["weights", "h", "{0..2,4..7}.w ×7", "3.w"]


def test_order_is_natural():
    assert list(rows(holding({f"x{at}": np.zeros(at) for at in (10, 9, 100, 1)})))[1:] == ["x1", "x9", "x10", "x100"]


def spelled_out(label):
    if not (folded := re.search(r"\{(.*?)\}", label)):
        return [label]
    runs = [run.split("..") for run in folded[1].split(",")]
    numbers = [number for run in runs for number in range(int(run[0]), int(run[-1]) + 1)]
    return [name for at in numbers for name in spelled_out(label.replace(folded[0], str(at), 1))]


NAMES = st.lists(st.sampled_from(["a", "b", ".", ".", "/", "a0", "a1", "a2", "a3", ".0.", ".1."]), max_size=5).map(
    "".join
)


@SEEDED
@given(st.dictionaries(NAMES, st.integers(1, 2), min_size=1, max_size=30), st.integers(0, 20))
def test_the_tree_loses_nothing(sizes, room):
    sizes |= {f"r.{at}.{name}": size for at in range(3) for name, size in sizes.items()}
    sections = {"": kinds_of(holding({name: np.zeros(size) for name, size in sizes.items()}))}

    def leaves(node, path):
        if node.kind:
            return [(name, *node.kind.shape) for name in spelled_out(path)]
        return [leaf for child in node.children for leaf in leaves(child, path + child.label)]

    assert sorted(leaves(grow(sections, 1000)[0], "")) == sorted(sizes.items())
    waiting = grow(sections, room)
    assert waiting[0].totals.parameters == sum(sizes.values())
    for node in waiting:
        waiting += node.children
        parts = [child.totals for child in node.children] + [node.omitted] * bool(node.omitted)
        assert not parts or sum(part.nbytes for part in parts) == node.totals.nbytes


def test_tied_tensors_are_marked_and_counted_once():
    checkpoint = corpus("torch/zip-module-tied")
    own = sum(array.size for array in {id(a): a for a in checkpoint.load(share_tied=True).values()}.values())
    assert own < sum(array.size for array in checkpoint.values())
    assert f"{own} parameters" in str(checkpoint.tree())
    assert "tied to embed.weight" in checkpoint._repr_html_()


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("torch/zip-quantized", ["quantised along axis 1", "quantised per tensor"]),
        ("gguf/gguf-quantized", ["Q8_0", "quantised in blocks"]),
        ("torch/zip-meta", ["skipped", "ghost", "meta tensor"]),
        ("torch/zip-training-ckpt", ["optimizer state", "training state", "metadata", "epoch"]),
        ("megengine-graph/v2-multi-io", ["graph inputs", "token_ids", "graph outputs", "top_index"]),
        ("onnx/onnx-raw-and-typed", ["graph inputs", "[?, 3]"]),
    ],
)
def test_both_forms_show(case, expected):
    view = corpus(case).tree()
    for shown in (str(view), view._repr_html_()):
        assert [text for text in expected if text not in shown] == []


def test_every_fixture_has_a_view_that_counts_its_tensors():
    for case in cases():
        if case.id.startswith("pytorch1/records") or case.id == "pytorch1/empty":
            continue
        with ch.open(case.path, **case.options) as checkpoint:
            assert f"{len(checkpoint):,} tensor" in checkpoint._repr_html_(), case.id


def test_keras_3_weights_under_the_optimizer_are_weights():
    checkpoint = corpus("tf-bundle/object-graph-keras3")
    adam = {name for name, label in checkpoint.labels.items() if label.startswith("adam/")}
    assert roles(checkpoint) == dict.fromkeys(adam, "optimizer state")


@pytest.mark.parametrize(
    ("role", "names"),
    [
        (
            "optimizer state",
            "optimizer_state_dict.state.0.exp_avg opt_state.0.mu.w dense/kernel/Adam_1 w/adam_v beta1_power "
            "w/.OPTIMIZER_SLOT/opt/m/.ATTRIBUTES/VARIABLE_VALUE optimizer/vars/2 state.3.momentum_buffer",
        ),
        ("training state", "rng.torch cuda_rng_state global_step step/.ATTRIBUTES/VARIABLE_VALUE"),
        (None, "opt.decoder.layers.0.w optical.w bn.momentum adapter/w optimizer.target.w step.weight time_step"),
    ],
)
def test_roles(role, names):
    assert {name: roles([name]).get(name) for name in names.split()} == dict.fromkeys(names.split(), role)


def digest(at):
    return sha1(str(at).encode()).hexdigest()


@pytest.mark.parametrize(
    "name",
    [
        lambda at: f"blocks.{at // 10}.part{at % 10}.weight",
        lambda at: f"{digest(at)}x",
        lambda at: ".".join(digest(at)[:12]),
        lambda at: f"{'<&語' * 50}{at % 20}x{digest(at % 20)}.{'&' * 100}{digest(at)}",
    ],
    ids=["regular", "flat", "bushy", "long"],
)
def test_50_000_tensors_fit_in_100_kb(name):
    bulk = {f"{at}{'<' * 300}": ">" * 10_000 for at in range(500)}
    checkpoint = holding(dict.fromkeys(map(name, range(50_000)), np.ones(2)), metadata=bulk, skipped=bulk)
    page = checkpoint.tree().page()
    assert len(page.encode()) <= 100_000
    assert "50,000 tensors" in page


def test_odd_names_and_values():
    names = ["", ".", "/", "9" * 5000, *("a." * depth + "b" for depth in range(1100))]
    view = holding(dict.fromkeys(names, np.ones(1)), metadata={"huge": 10**5000}).tree()
    assert "1,104 tensors" in view.text()
    assert "too long to show" in view.page()
    assert "0 tensors" in named([])._repr_html_()


def test_no_terminal_escape_gets_through():
    checkpoint = hostile()
    reprs = [checkpoint, *checkpoint.graphs, *checkpoint.graphs[0].inputs, *map(checkpoint.info, HOSTILE)]
    texts = [*map(repr, reprs), *(form(view) for view in hostile_views() for form in (str, repr))]
    assert all(text.replace("\n", "").isprintable() for text in texts)
    assert all("\n" not in repr(item) for item in reprs)
    assert "[bold red]rich[/]" in str(checkpoint.tree())


def test_looking_fetches_nothing_and_reading_is_counted(server, tmp_path):
    ch.save({f"layers.{at}.w": normal(512, 512) for at in range(8)}, tmp_path / "model.safetensors")
    with ch.open(f"{server.url}/model.safetensors") as checkpoint:
        requests = len(server.log)
        html = checkpoint._repr_html_()
        assert repr(checkpoint).endswith("model.safetensors: safetensors, 8 tensors, 8.39 MB>")
        assert checkpoint._ipython_key_completions_() == list(checkpoint.to_pandas().index) == list(checkpoint)
        assert "{0..7}.w" in str(checkpoint.subtree("layers").tree())
        assert len(server.log) == requests
        assert "kB fetched" in html
        checkpoint.stats("layers.7.w")
        assert 1 << 20 < checkpoint.bytes_fetched == server.bytes_sent < 2 << 20


def test_views_show_their_own_dtypes():
    assert rows(corpus("torch/zip-quantized").dequantize())["q8"][0] == "float32 [3, 5]"


def test_subtree():
    whole = corpus("torch/zip-module-tied")
    heads = pickle.loads(pickle.dumps(whole.subtree("heads")))
    assert sorted(heads) == ["cls.bias", "cls.weight", "lm.bias", "lm.weight"]
    assert sorted(heads.verify().checked) == sorted(heads)
    assert heads.info("lm.weight").tied_to is None
    for name, array in heads.items():
        np.testing.assert_array_equal(array, whole[f"heads.{name}"])
        np.testing.assert_array_equal(heads.read(name, np.s_[:1]), array[:1])
        assert heads.stats(name).max == heads[name].max()
    assert sorted(heads.subtree("lm.").load()) == ["bias", "weight"]
    with pytest.raises(KeyError, match=r"no tensor 'embed\.weight'"):
        heads["embed.weight"]


def test_subtree_errors():
    checkpoint = named(["a.x", "a/x", "ab.y", "w"])
    assert list(checkpoint.subtree("a/")) == ["x"]
    with pytest.raises(ch.OptionError, match="two branches"):
        checkpoint.subtree("a")
    with pytest.raises(ch.TensorNotFoundError, match="start with 'a', 'ab', 'w'"):
        checkpoint.subtree("b")
    with pytest.raises(ch.TensorNotFoundError, match="is a tensor"):
        checkpoint.subtree("w")


def test_to_pandas():
    checkpoint = corpus("torch/zip-training-ckpt")
    frame = checkpoint.to_pandas()
    assert frame.nbytes.sum() == sum(array.nbytes for array in checkpoint.values())
    assert frame.loc["history", ["dtype", "shape", "size"]].tolist() == ["float64", (3, 4), 12]
    assert (frame.role == "optimizer state").sum() == 30
    assert named([]).to_pandas().empty


def test_reprs():
    info = corpus("torch/zip-module-tied").info("heads.lm.weight")
    assert repr(info) == "<TensorInfo 'heads.lm.weight': float32 [11, 4], 176 B, tied to 'embed.weight'>"
    assert repr(corpus("onnx/onnx-raw-and-typed").graphs) == "[<Graph 'x' -> 'y': 1 operator>]"
    assert repr(corpus("torch/zip-quantized").info("chan").quantization) == "<Quantization 4 scales along axis 1>"


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.text("ab019_", max_size=5), unique=True, max_size=30), st.integers(0, 40))
def test_the_siblings_that_are_shown_are_the_first_in_natural_order(names, shown):
    order = natural_order(names, shown)
    assert sorted(order) == list(range(len(names)))
    assert [names[at] for at in order[:shown]] == sorted(names, key=natural_key)[:shown]
