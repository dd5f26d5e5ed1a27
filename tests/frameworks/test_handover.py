"""Tensors go to the frameworks, and come from them."""

import jax
import jax.numpy as jnp
import keras
import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import tensorflow as tf
import torch

import checkpoint_hub as ch
from checkpoint_hub.api.filling import ModelMismatchError
from checkpoint_hub.api.handover import _Torch
from checkpoint_hub.engine.views import View
from tests.support.writing import stored, summaries

DTYPES = (
    "bool", "int8", "int64", "uint16", "uint64", "float16", "float32", "float64", "complex64",
    "bfloat16", "float8_e4m3fn", "float8_e5m2",
)  # fmt: skip
ARRAYS = {dtype: np.arange(6).reshape(2, 3).astype(getattr(ml_dtypes, dtype, dtype)) for dtype in DTYPES} | {
    "scalar": np.array(1 << 40),
    "narrow scalar": np.array(2, ml_dtypes.bfloat16),
    "empty": np.zeros((0, 3), np.float32),
}
KINDS = {"torch": torch.Tensor, "jax": jax.Array, "tensorflow": tf.Tensor}
every_framework = pytest.mark.parametrize("framework", KINDS)


@pytest.fixture
def url(tmp_path):
    return ch.save(ARRAYS, tmp_path / "model.safetensors").url


@every_framework
@pytest.mark.parametrize("mmap", [False, True])
def test_every_dtype_goes_there_and_back(framework, mmap, url, tmp_path):
    tensors = ch.load(url, framework, mmap=mmap)
    for name, tensor in tensors.items():
        assert isinstance(tensor, KINDS[framework])
        assert str(getattr(tensor.dtype, "name", tensor.dtype)).removeprefix("torch.") == ARRAYS[name].dtype.name
        assert (np.asarray(tensor.numpy()) if framework == "tensorflow" else tensor).tolist() == ARRAYS[name].tolist()
    assert stored(ch.save(tensors, tmp_path / "back.pt").url) == summaries(ARRAYS)


@every_framework
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn"])
def test_the_framework_takes_our_memory_without_a_copy(framework, dtype, url):
    if (framework, dtype) == ("tensorflow", "float8_e4m3fn"):
        pytest.skip("TensorFlow can only copy float8")

    class Watched(View):
        def read_many(self, names):
            arrays.update(self.source.read_many(names))
            return dict(arrays)

    arrays = {}
    tensor = ch.Checkpoint(Watched(ch.open(url).select(dtype))).load(framework)[dtype]
    arrays[dtype][0, 0] = 8
    assert (tensor.float() if framework == "torch" else np.asarray(tensor).astype("f4"))[0, 0] == 8


def test_strings_go_only_to_tensorflow(tmp_path):
    ch.save({"words": tf.constant([b"a\0", b""]), "one": tf.constant(b"b\0")}, tmp_path / "out.index")
    tensors = ch.load(tmp_path / "out", "tensorflow")
    assert (tensors["words"].numpy().tolist(), tensors["one"].numpy()) == ([b"a\0", b""], b"b\0")
    for framework in ("torch", "jax"):
        with pytest.raises(ch.UnsupportedTensorError, match="has no bytes"):
            ch.load(tmp_path / "out", framework)


@every_framework
def test_devices(framework, url):
    assert len(ch.load(url, framework, device="cpu")) == len(ARRAYS)
    with pytest.raises(ch.OptionError, match="cannot use device='cuda:99'"):
        ch.load(url, framework, device="cuda:99")


def test_another_device_is_fed_by_a_stream(url):
    class StreamOnly(View):
        read_many = None

    tensors = ch.Checkpoint(StreamOnly(ch.open(url))).load("torch", device="meta")
    assert {name: (tensor.is_meta, tensor.shape) for name, tensor in tensors.items()} == {
        name: (True, array.shape) for name, array in ARRAYS.items()
    }


def test_tensors_sent_in_pieces_arrive_whole(tmp_path):
    """The path to a GPU, with the CPU standing in for the device."""
    state = {f"large{at}": torch.randn(5000, 5000) for at in range(2)}
    state |= {"narrow": torch.randn(3, 4).bfloat16().t(), "scalar": torch.tensor(7), "empty": torch.zeros(0, 3)}
    torch.save(state, tmp_path / "model.pt")
    with ch.open(tmp_path / "model.pt") as checkpoint:
        torch.testing.assert_close(_Torch(torch, "cpu").send(checkpoint, list(state)), state, rtol=0, atol=0)


def test_torch_views_are_saved_by_their_values(tmp_path):
    base = torch.arange(24.0).reshape(2, 3, 4)
    wave = torch.complex(base, base + 1)
    tensors = {
        "transposed": base.bfloat16().transpose(0, 2),
        "offset": base[1, 1:],
        "expanded": base[0, 0].expand(3, 4),
        "parameter": torch.nn.Parameter(base),
        "wave": wave,
        "conjugate": wave.conj(),
        "negated": wave.conj().imag,
        "sparse": base[0].to_sparse(),
    }
    ch.save(tensors, tmp_path / "out.safetensors")
    loaded = safetensors.torch.load_file(tmp_path / "out.safetensors")
    assert all(torch.equal(loaded[name], tensor.to_dense()) for name, tensor in tensors.items())


def test_variables_and_trees_are_saved(tmp_path):
    tree = {
        "tf": tf.Variable([1.0]),
        "keras": keras.Variable(np.array([2.0]), dtype="bfloat16"),
        "jax": [jnp.ones(1) * 3],
    }
    loaded = torch.load(ch.save(tree, tmp_path / "out.pt").url, weights_only=True)
    assert {name: tensor.item() for name, tensor in loaded.items()} == {"tf": 1, "keras": 2, "jax.0": 3}


def test_what_has_no_values_is_refused(tmp_path):
    with pytest.raises(ch.UnsupportedTensorError, match="'w' has no plain values"):
        ch.save({"w": torch.empty(2, device="meta")}, tmp_path / "out.pt")
    with pytest.raises(ch.OptionError, match="state_dict"):
        ch.save({"model": torch.nn.Linear(1, 1)}, tmp_path / "out.pt")


def torch_model(seed):
    torch.manual_seed(seed)
    model = torch.nn.Sequential(
        torch.nn.Conv2d(3, 4, 2), torch.nn.BatchNorm2d(4), torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)
    )
    model[3].weight = model[2].weight
    model(torch.randn(2, 3, 5, 5))
    return model


def test_a_torch_module_is_filled_in_place(tmp_path):
    saved, model = torch_model(0), torch_model(1).to(torch.bfloat16, memory_format=torch.channels_last)
    safetensors.torch.save_model(saved, tmp_path / "model.safetensors")
    addresses = [tensor.data_ptr() for tensor in model.state_dict().values()]
    with ch.open(tmp_path / "model.safetensors") as checkpoint:
        with pytest.raises(ModelMismatchError, match="lacks"):
            checkpoint.select(exclude="0.bias").load_into(model)
        checkpoint.load_into(model)
    assert [tensor.data_ptr() for tensor in model.state_dict().values()] == addresses
    torch.testing.assert_close(model.state_dict(), saved.bfloat16().state_dict(), rtol=0, atol=0)


def keras_model(seed, named=True):
    keras.utils.set_random_seed(seed)
    names = [{"name": name} if named else {} for name in ("first", "norm", "inner", "last", "net")]
    inner = keras.Sequential([keras.layers.Dense(2, **names[3])], **names[2])
    layers = [keras.Input((3,)), keras.layers.Dense(4, **names[0]), keras.layers.BatchNormalization(**names[1]), inner]
    return keras.Sequential(layers, **names[4])


@pytest.mark.parametrize("file", ["model.weights.h5", "model.keras", "legacy.h5", "model.safetensors"])
def test_a_keras_model_is_filled(file, tmp_path):
    # Keras's own files go by structure, so there the layers' names may differ.
    named = file in ("legacy.h5", "model.safetensors")
    saved, model = keras_model(0, named), keras_model(1, named)
    if file == "model.safetensors":
        ch.save({variable.path: variable for variable in saved.weights}, tmp_path / file)
    else:
        (saved.save_weights if "weights" in file else saved.save)(tmp_path / file)
    with ch.open(tmp_path / file) as checkpoint:
        checkpoint.load_into(model)
    assert all(map(np.array_equal, model.get_weights(), saved.get_weights(), strict=True))


def test_a_converted_keras_file_still_fits_its_model(tmp_path):
    saved, model = keras_model(0), keras_model(1)
    saved.save(tmp_path / "model.keras")
    ch.open(ch.convert(tmp_path / "model.keras", tmp_path / "model.safetensors").url).load_into(model)
    assert all(map(np.array_equal, model.get_weights(), saved.get_weights(), strict=True))


def test_a_compiled_keras_model_gets_its_optimizer_too(tmp_path):
    saved, model = keras_model(0), keras_model(1)
    for one in (saved, model):
        one.compile("adam", "mse")
        one.train_on_batch(np.ones((2, 3)), np.ones((2, 2)))
    saved.save_weights(tmp_path / "model.weights.h5")
    ch.open(tmp_path / "model.weights.h5").load_into(model)
    assert all(map(np.array_equal, model.optimizer.variables, saved.optimizer.variables, strict=True))
