"""Loading onto a GPU. Skipped where there is none."""

import pytest
import torch

import checkpoint_hub as ch

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DTYPES = ["bool", "int8", "int64", "uint16", "float16", "bfloat16", "float64", "complex64", "float8_e4m3fn"]


def bits(tensor):
    return tensor.dtype, tensor.shape, tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()


@pytest.fixture
def state():
    torch.manual_seed(0)
    # Large enough to go in pieces, through memory that is used again.
    large = {f"large{at}": torch.randn(5000, 5000) for at in range(3)}
    odd = {"transposed": torch.randn(30, 20).t(), "scalar": torch.tensor(1 << 40), "empty": torch.zeros(0, 3)}
    return large | odd | {name: (torch.rand(3, 4) * 9).to(getattr(torch, name)) for name in DTYPES}


@pytest.mark.parametrize("mmap", [False, True])
def test_torch(state, tmp_path, mmap):
    torch.save({name: tensor.cuda() for name, tensor in state.items()}, tmp_path / "model.pt")
    tensors = ch.load(tmp_path / "model.pt", "torch", device="cuda", mmap=mmap)
    assert list(tensors) == list(state)
    for name, tensor in tensors.items():
        assert tensor.is_cuda and bits(tensor) == bits(state[name]), name


def test_jax_there_and_back(state, tmp_path, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    torch.save(state, tmp_path / "model.pt")
    arrays = ch.load(tmp_path / "model.pt", "jax", device="gpu")
    assert {array.device.platform for array in arrays.values()} == {"gpu"}
    ch.save(arrays, tmp_path / "back.pt")
    for name, tensor in torch.load(tmp_path / "back.pt").items():
        assert bits(tensor) == bits(state[name]), name


def test_a_cast_and_a_save_from_the_device(state, tmp_path):
    ch.save({name: tensor.cuda() for name, tensor in state.items()}, tmp_path / "model.pt")
    for name, tensor in torch.load(tmp_path / "model.pt").items():
        assert bits(tensor) == bits(state[name]), name
    cast = ch.open(tmp_path / "model.pt").select("large*").load("torch", "bfloat16", "cuda")
    assert bits(cast["large1"]) == bits(state["large1"].bfloat16())


def test_a_model_on_the_device_is_filled(tmp_path):
    saved, model = torch.nn.Linear(4000, 4000), torch.nn.Linear(4000, 4000, device="cuda")
    torch.save(saved.state_dict(), tmp_path / "model.pt")
    ch.open(tmp_path / "model.pt").load_into(model)
    assert model.weight.is_cuda and torch.equal(model.weight.cpu(), saved.weight)
