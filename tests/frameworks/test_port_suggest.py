"""Suggested rules for models that the real frameworks build. The judge is the forward pass."""

import flax.linen as linen
import jax
import keras
import numpy as np
import pytest
import torch
from flax import nnx
from keras import layers
from torch import nn

import checkpoint_hub as ch

RANDOM = np.random.default_rng(0)


def noise(*shape, name=""):
    values = RANDOM.normal(0, 0.3, shape).astype(np.float32)
    return np.abs(values) + 0.5 if name.endswith(("var", "variance", "var']")) else values


def shaken(model):
    """Fresh biases and norms are constant, which would hide a wrong pairing."""
    if isinstance(model, keras.Model):
        model.set_weights([noise(*weight.shape, name=weight.path) for weight in model.weights])
        return model
    for name, value in model.state_dict().items():
        if value.is_floating_point():
            value.copy_(torch.from_numpy(noise(*value.shape, name=name)))
    return model.eval()


def headers(model):
    """As a safetensors file would give them: sorted, and with no layer classes."""
    if isinstance(model, keras.Model):
        return dict(sorted((weight.path, tuple(weight.shape)) for weight in model.weights))
    return {name: tuple(value.shape) for name, value in sorted(model.state_dict().items())}


def output(model, x):
    if isinstance(model, keras.Model):
        return np.asarray(model(x))
    return model(torch.from_numpy(x if x.ndim < 4 else x.transpose(0, 3, 1, 2))).detach().numpy()


def filled(model, source, doubted=()):
    rules = ch.suggest(source, headers(model))
    assert set(rules.doubts) == set(doubted), rules
    ch.port(source, str(rules), headers(model)).load_into(model)
    return model


class Net(nn.Module):
    def __init__(self, forward, **modules):
        super().__init__()
        self.run = forward
        for name, module in modules.items():
            setattr(self, name, module)

    def forward(self, x):
        return self.run(self, x)


def residual_cnn():
    def normed(x, *arguments, **options):
        return layers.BatchNormalization(epsilon=1e-5)(layers.Conv2D(*arguments, padding="same", **options)(x))

    def block():
        return Net(
            lambda m, x: x + m.bn2(m.conv2(m.bn1(m.conv1(x)).relu())),
            conv1=nn.Conv2d(6, 6, 3, padding=1),
            bn1=nn.BatchNorm2d(6),
            conv2=nn.Conv2d(6, 6, 3, padding=1),
            bn2=nn.BatchNorm2d(6),
        )

    start = keras.Input((8, 8, 3))
    x = normed(start, 6, 3, use_bias=False)
    for _ in range(6):
        x = x + normed(keras.ops.relu(normed(x, 6, 3)), 6, 3)
    x = layers.SeparableConv2D(10, 3, depth_multiplier=2)(x)
    x = layers.GlobalAveragePooling2D()(layers.Conv2DTranspose(10, 2, 2)(x))
    return (
        keras.Model(start, layers.Dense(4)(layers.Dense(10, "tanh")(x))),
        Net(
            lambda m, x: m.classifier(m.up(m.pointwise(m.depthwise(m.stages(m.bn1(m.conv1(x)))))).mean((2, 3))),
            conv1=nn.Conv2d(3, 6, 3, padding=1, bias=False),
            bn1=nn.BatchNorm2d(6),
            stages=nn.Sequential(*(nn.Sequential(block(), block()) for _ in range(3))),
            depthwise=nn.Conv2d(6, 12, 3, groups=6, bias=False),
            pointwise=nn.Conv2d(12, 10, 1),
            up=nn.ConvTranspose2d(10, 10, 2, 2),
            classifier=nn.Sequential(nn.Linear(10, 10), nn.Tanh(), nn.Linear(10, 4)),
        ),
        noise(2, 8, 8, 3),
    )


def encoder():
    start = keras.Input((5,), dtype="int64")
    x = layers.Embedding(30, 12)(start)
    for _ in range(11):
        x = layers.LayerNormalization(epsilon=1e-5)(x + layers.MultiHeadAttention(3, 4)(x, x))
        x = layers.LayerNormalization(epsilon=1e-5)(x + layers.Dense(12)(layers.Dense(20, "relu")(x)))
    x = layers.Dense(30)(layers.LayerNormalization(epsilon=1e-5)(x))
    stack = nn.TransformerEncoder(nn.TransformerEncoderLayer(12, 3, 20, batch_first=True), 11, nn.LayerNorm(12), False)
    net = Net(lambda m, x: m.fc(m.body(m.tokens(x))), tokens=nn.Embedding(30, 12), body=stack, fc=nn.Linear(12, 30))
    return keras.Model(start, x), net, RANDOM.integers(0, 30, (2, 5))


def stacked_rnn():
    start = x = keras.Input((5, 8))
    for _ in range(2):
        x = layers.Bidirectional(layers.GRU(4, return_sequences=True))(x)
    for _ in range(2):
        x = layers.LSTM(8, return_sequences=True)(x)
    x = layers.SimpleRNN(8, return_sequences=True)(x)
    return (
        keras.Model(start, x),
        Net(
            lambda m, x: m.c(m.b(m.a(x)[0])[0])[0],
            a=nn.GRU(8, 4, 2, batch_first=True, bidirectional=True),
            b=nn.LSTM(8, 8, 2, batch_first=True),
            c=nn.RNN(8, 8, batch_first=True),
        ),
        noise(2, 5, 8),
    )


@pytest.mark.parametrize("route", ["weights.h5", "keras", "tf", "to keras"])
@pytest.mark.parametrize("build", [residual_cnn, encoder, stacked_rnn])
def test_keras_and_torch(build, route, tmp_path):
    keras.utils.clear_session()
    model, net, x = build()
    if route == "to keras":
        filled(model, shaken(net).state_dict())
    elif route == "tf":
        path = tmp_path / "model"
        ch.save({weight.path: weight.numpy() for weight in shaken(model).weights}, path, format="tf-bundle")
        filled(net.eval(), path)
    else:
        path = tmp_path / f"model.{route}"
        (shaken(model).save if route == "keras" else shaken(model).save_weights)(path)
        filled(net.eval(), path)
    assert ch.check_forward({"y": output(model, x)}, {"y": output(net, x)}, atol=1e-4, rtol=1e-4)


def test_dense_after_flatten_is_doubted_even_when_its_width_occurs_elsewhere():
    steps = [layers.Conv2D(16, 3), layers.Conv2D(4, 3), layers.Flatten(), layers.Dense(16), layers.Dense(3)]
    model = shaken(keras.Sequential([keras.Input((6, 6, 1)), *steps]))
    net = nn.Sequential(nn.Conv2d(1, 16, 3), nn.Conv2d(16, 4, 3), nn.Flatten(), nn.Linear(16, 16), nn.Linear(16, 3))
    assert "3.weight" in ch.suggest({weight.path: weight for weight in model.weights}, net).doubts


class FlaxBlock(linen.Module):
    @linen.compact
    def __call__(self, x):
        x = x + linen.MultiHeadDotProductAttention(3)(linen.LayerNorm(1e-5)(x))
        hidden = linen.relu(linen.Dense(20)(linen.LayerNorm(1e-5)(x)))
        return x + linen.Dense(12)(hidden)


class FlaxVision(linen.Module):
    @linen.compact
    def __call__(self, x):
        x = linen.BatchNorm(use_running_average=True)(linen.Conv(12, (4, 4), 4)(x))
        x = linen.Conv(12, (3, 3), feature_group_count=12)(x).reshape(len(x), -1, 12)
        x = x + self.param("pos_embedding", linen.initializers.zeros, (1, 4, 12))
        for _ in range(3):
            x = FlaxBlock()(x)
        return linen.Dense(12, name="head")(linen.LayerNorm(1e-5)(x).mean(1))


class FlaxUpsampler(linen.Module):
    @linen.compact
    def __call__(self, x):
        x = linen.ConvTranspose(5, (2, 2), (2, 2))(linen.Conv(4, (3, 3))(x))
        return linen.ConvTranspose(5, (2, 2), (2, 2))(x).transpose(0, 3, 1, 2)


class FlaxRecurrent(linen.Module):
    @linen.compact
    def __call__(self, x):
        for _ in range(2):
            x = linen.RNN(linen.OptimizedLSTMCell(6))(x)
        return linen.Dense(3)(linen.RNN(linen.GRUCell(6))(x))


def flax_cases():
    block = nn.TransformerEncoderLayer(12, 3, 20, batch_first=True, norm_first=True)
    vision = Net(
        lambda m, x: m.fc(m.norm(m.blocks(m.stem(x).flatten(2).mT + m.positions)).mean(1)),
        stem=nn.Sequential(nn.Conv2d(3, 12, 4, 4), nn.BatchNorm2d(12), nn.Conv2d(12, 12, 3, padding=1, groups=12)),
        positions=nn.Parameter(torch.zeros(4, 12)),
        blocks=nn.TransformerEncoder(block, 3, enable_nested_tensor=False),
        norm=nn.LayerNorm(12),
        fc=nn.Linear(12, 12),
    )
    yield FlaxVision(), vision, noise(2, 8, 8, 3), []
    ups = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.ConvTranspose2d(4, 5, 2, 2), nn.ConvTranspose2d(5, 5, 2, 2))
    yield FlaxUpsampler(), ups, noise(2, 4, 4, 3), ["1.weight", "2.weight"]
    recurrent = Net(
        lambda m, x: m.fc(m.gru(m.lstm(x)[0])[0]),
        lstm=nn.LSTM(4, 6, 2, batch_first=True),
        gru=nn.GRU(6, 6, batch_first=True),
        fc=nn.Linear(6, 3),
    )
    yield FlaxRecurrent(), recurrent, noise(2, 5, 4), []


@pytest.mark.parametrize(("module", "net", "x", "doubted"), list(flax_cases()), ids=["vision", "upsampler", "rnn"])
def test_flax_to_torch(module, net, x, doubted):
    fresh = jax.eval_shape(module.init, jax.random.key(0), x)
    variables = jax.tree.map_with_path(lambda path, leaf: noise(*leaf.shape, name=jax.tree_util.keystr(path)), fresh)
    filled(net.eval(), variables, doubted)
    assert ch.check_forward({"y": module.apply(variables, x)}, {"y": output(net, x)}, atol=1e-4)


def test_torch_to_a_live_flax_model():
    net = shaken(nn.Sequential(nn.Linear(4, 6), nn.LayerNorm(6, 1e-6), nn.Linear(6, 6), nn.Linear(6, 6)))
    rngs = nnx.Rngs(0)
    dense = [nnx.Linear(inputs, 6, rngs=rngs) for inputs in (4, 6, 6)]
    model = nnx.Sequential(dense[0], nnx.LayerNorm(6, rngs=rngs), *dense[1:])
    for name, array in ch.port(net.state_dict(), ch.suggest(net.state_dict(), model), model).items():
        _, index, leaf = name.split(".")
        getattr(model.layers[int(index)], leaf)[...] = array
    assert ch.check_forward(lambda x: output(net, x), model, noise(2, 4))


MEGENGINE = """
import sys, numpy as np, megengine as mge, megengine.module as M
def unit(a, b, stride):
    return M.Sequential(M.ConvBnRelu2d(a, 12, 1, bias=False), M.ConvBnRelu2d(12, 12, 3, stride, 1, groups=12),
                        M.ConvBn2d(12, b, 1, groups=2))
net = M.Sequential(M.Conv2d(3, 8, 3), unit(8, 8, 1), unit(8, 8, 2), unit(8, 12, 1), M.ConvTranspose2d(12, 12, 2, 2))
random = np.random.default_rng(0)
net.load_state_dict({name: (random.random(value.shape) - 0.5 + ("var" in name)).astype("float32")
                     for name, value in net.state_dict().items()})
net.eval()
mge.save(net.state_dict(), sys.argv[1] + "/model.pkl")
np.save(sys.argv[1] + "/y.npy", net(mge.tensor(np.load(sys.argv[1] + "/x.npy"))).numpy())
"""


def test_megengine_to_torch(run_megengine, tmp_path):
    def unit(inputs, outputs, stride):
        return Net(
            lambda m, x: m.bn3(m.conv_pwl(m.bn2(m.conv_dw(m.bn1(m.conv_pw(x)).relu())).relu())),
            conv_pw=nn.Conv2d(inputs, 12, 1, bias=False),
            conv_dw=nn.Conv2d(12, 12, 3, stride, 1, groups=12),
            conv_pwl=nn.Conv2d(12, outputs, 1, groups=2),
            **{f"bn{at}": nn.BatchNorm2d(width) for at, width in enumerate((12, 12, outputs), 1)},
        )

    x = noise(2, 8, 8, 3)
    np.save(tmp_path / "x.npy", np.ascontiguousarray(x.transpose(0, 3, 1, 2)))
    run_megengine(MEGENGINE, tmp_path)
    net = Net(
        lambda m, x: m.upsample(m.blocks(m.conv_stem(x))),
        conv_stem=nn.Conv2d(3, 8, 3),
        blocks=nn.Sequential(unit(8, 8, 1), unit(8, 8, 2), unit(8, 12, 1)),
        upsample=nn.ConvTranspose2d(12, 12, 2, 2),
    )
    filled(net.eval(), tmp_path / "model.pkl")
    assert ch.check_forward({"y": np.load(tmp_path / "y.npy")}, {"y": output(net, x)})
