"""The real target models reproduce each source model's output, and the examples run."""

import json
import runpy
import sys

import keras
import numpy as np
import pytest
import torch
import transformers
from keras import layers
from torch import nn

import checkpoint_hub as ch
from tests.porting.pairs import PORTS, Pair


def reproduces(pair, run):
    expected = np.load(pair.folder / "output.npy")
    x = np.load(pair.folder / "input.npy")
    report = ch.check_forward(lambda _: expected, run, x, atol=pair.expected["atol"], rtol=0)
    assert report, report


def filled(pair, model):
    with ch.port(pair.source, pair.rules, model) as ported:
        ported.load_into(model)
    return model


def bert_output(model, x):
    result = model(torch.from_numpy(x).long())
    parts = result.prediction_logits.log_softmax(-1).flatten(1), result.seq_relationship_logits.log_softmax(-1)
    return torch.cat(parts, 1)


@pytest.mark.parametrize("name", ["tf1-bert", "tf1-gpt2", "meta-llama", "timm-resnet", "timm-vit"])
def test_transformers(name):
    pair = Pair(name)
    kind = getattr(transformers, pair.expected["target_model"]["class"])
    model = kind(kind.config_class(**pair.expected["target_model"]["config"])).eval()
    model = filled(pair, model.bfloat16() if name == "meta-llama" else model).float()
    if name == "meta-llama":  # Its table of frequencies was rounded along with the weights.
        model.model.rotary_emb = type(model.model.rotary_emb)(model.config)
    reproduces(pair, lambda x: bert_output(model, x) if name == "tf1-bert" else model(torch.from_numpy(x)).logits)


def test_keras_to_torch():
    pair = Pair("keras-cnn-lstm-gru")
    stem = nn.Conv2d(3, 6, 3, padding=1), nn.BatchNorm2d(6, 1e-3), nn.ReLU()
    body = nn.Conv2d(6, 12, 3, padding=1, groups=6), nn.ReLU(), nn.Conv2d(12, 5, 3, padding=1), nn.ReLU()
    parts = {
        "cnn": nn.Sequential(*stem, *body, nn.MaxPool2d(2)),
        "proj": nn.Linear(20, 14),
        "lstm": nn.LSTM(14, 9, batch_first=True, bidirectional=True),
        "gru": nn.GRU(18, 11, batch_first=True),
        "norm": nn.LayerNorm(11, 1e-3),
        "head": nn.Sequential(nn.Linear(11, 11), nn.Tanh(), nn.Linear(11, 7)),
    }
    model = filled(pair, nn.ModuleDict(parts).eval())

    def run(x):
        rows = model.cnn(torch.from_numpy(x).permute(0, 3, 1, 2)).transpose(1, 2).flatten(2)
        return model.head(model.norm(model.gru(model.lstm(model.proj(rows).relu())[0])[0]))

    reproduces(pair, run)


class Residual(nn.Module):
    def __init__(self, inputs, stride):
        super().__init__()
        self.body = nn.Sequential(
            *(nn.Conv2d(inputs, 12, 1, bias=False), nn.BatchNorm2d(12), nn.ReLU()),
            *(nn.Conv2d(12, 12, 3, stride, 1, groups=3), nn.BatchNorm2d(12), nn.ReLU()),
            *(nn.Conv2d(12, 16, 1, bias=False), nn.BatchNorm2d(16)),
        )
        projection = nn.Conv2d(inputs, 16, 1, stride, bias=False), nn.BatchNorm2d(16)
        self.shortcut = nn.Sequential(*projection) if stride > 1 else nn.Identity()

    def forward(self, x):
        return (self.body(x) + self.shortcut(x)).relu()


def test_megengine_to_torch():
    pair, model = Pair("megengine-resnext"), nn.Sequential()
    model.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
    model.blocks = nn.Sequential(Residual(8, 2), *(Residual(16, 1) for _ in range(11)))
    model.up = nn.Sequential(nn.ConvTranspose2d(16, 10, 2, 2), nn.ReLU(), nn.Conv2d(10, 10, 3, groups=10))
    model.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(10, 10), nn.ReLU(), nn.Linear(10, 5))
    filled(pair, model.eval())
    reproduces(pair, lambda x: model(torch.from_numpy(x)))


def test_torch_to_keras():
    keras.utils.clear_session()
    start = keras.Input((None,), dtype="int64")
    x = layers.Embedding(50, 10)(start)
    for _ in range(11):
        x = x + keras.ops.tanh(layers.BatchNormalization(epsilon=1e-5)(layers.Conv1D(10, 3, padding="same")(x)))
    x = layers.GRU(12, return_sequences=True)(layers.Bidirectional(layers.LSTM(7, return_sequences=True))(x))
    x = layers.LayerNormalization(epsilon=1e-5)(x + layers.MultiHeadAttention(3, 4)(x, x))
    x = layers.Dense(12, "relu")(x)
    pair = Pair("torch-to-keras")
    reproduces(pair, filled(pair, keras.Model(start, layers.Dense(5)(x))))


def run_example(name, monkeypatch, folder, *arguments):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    return runpy.run_path(str(PORTS.parents[1] / "examples" / name))


def test_the_bert_example(monkeypatch, tmp_path):
    pair = Pair("tf1-bert")
    (tmp_path / "bert.json").write_text(json.dumps(pair.expected["target_model"]["config"] | {"hidden_act": "gelu"}))
    run_example("port_tf_bert.py", monkeypatch, tmp_path, pair.source, "bert.json", "out")
    model = transformers.BertForPreTraining.from_pretrained(tmp_path / "out")
    reproduces(pair, lambda x: bert_output(model, x))


@pytest.mark.parametrize("name", ["port_keras_to_torch.py", "port_torch_to_tf.py"])
def test_the_examples_that_check_themselves(name, monkeypatch, tmp_path):
    assert run_example(name, monkeypatch, tmp_path)["report"].ok


def test_a_meta_model_and_its_layer_classes_serve_as_a_target():
    with torch.device("meta"):
        model = nn.ModuleDict({"a": nn.Linear(4, 4), "b": transformers.pytorch_utils.Conv1D(5, 5)})
    source = {
        f"{name}/{leaf}": np.ones((n, n)[at:], np.float32)
        for name, n in (("x", 4), ("y", 5))
        for at, leaf in enumerate(("kernel", "bias"))
    }
    rules = ch.suggest(source, model)
    assert not rules.doubts
    assert {"x/kernel => a.weight | T"} == {str(rule) for rule in rules if rule.steps}


def test_a_tf1_lstm():
    import tensorflow as tf

    random = np.random.default_rng(0)
    x, kernel, bias = (random.standard_normal(shape, np.float32) for shape in ((5, 2, 3), (7, 16), (16,)))
    state, peephole = np.zeros((2, 4), np.float32), np.zeros(4, np.float32)
    unused = {"cs_prev": state, "h_prev": state, "wci": peephole, "wcf": peephole, "wco": peephole}
    expected = tf.raw_ops.BlockLSTM(seq_len_max=5, x=x, w=kernel, b=bias, cell_clip=-1, **unused).h
    rules = """
        kernel => weight_{ih,hh}_l0 | lstm tf1 torch | split 1 3 4
        bias => bias_ih_l0 | lstm tf1 torch | add 0 1 0 0
        bias => bias_hh_l0 | zeros
    """
    model = nn.LSTM(3, 4)
    ch.port({"kernel": kernel, "bias": bias}, rules, model).load_into(model)
    assert ch.check_forward({"h": expected}, {"h": model(torch.from_numpy(x))[0]})


@pytest.mark.parametrize(
    ("step", "kind", "options", "net"),
    [
        ("conv_transpose", layers.Conv2DTranspose, {"filters": 4}, nn.ConvTranspose2d(4, 4, 3, bias=False)),
        ("grouped_conv", layers.Conv2D, {"filters": 4, "groups": 2}, nn.Conv2d(4, 4, 3, groups=2, bias=False)),
        (
            "depthwise multiplier=2",
            layers.DepthwiseConv2D,
            {"depth_multiplier": 2},
            nn.Conv2d(4, 8, 3, groups=4, bias=False),
        ),
    ],
)
def test_named_steps_in_both_directions(step, kind, options, net):
    layer, (name, _, sizes) = kind(kernel_size=3, use_bias=False, **options), step.partition(" ")
    x = np.random.default_rng(0).standard_normal((1, 5, 5, 4), np.float32)
    expected = layer(x)
    ch.port({"kernel": layer.kernel}, f"kernel => weight | {name} keras torch", net).load_into(net)
    assert ch.check_forward({"y": expected}, {"y": net(torch.from_numpy(x).permute(0, 3, 1, 2))}, channels_last=True)
    back = ch.port(net.state_dict(), f"weight => kernel | {name} torch keras {sizes}")
    np.testing.assert_array_equal(back["kernel"], layer.kernel.numpy(), strict=True)
