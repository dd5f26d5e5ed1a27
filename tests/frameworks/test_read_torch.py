"""Files that torch writes here and now, against what torch reads from them."""

import io
import pickle
import zipfile

import pytest
import safetensors.torch
import torch
import torch.utils.serialization
from torch import nn

# torch has withdrawn TorchScript's public names.
from torch.jit import _serialization as jit
from torch.jit._script import script

import checkpoint_hub as ch
from checkpoint_hub.formats.torch.source_ranges import decode_source_ranges, encode_source_ranges

pytestmark = pytest.mark.filterwarnings("ignore")
DTYPES = [
    "float64",
    "float32",
    "float16",
    "bfloat16",
    "int64",
    "int32",
    "int16",
    "int8",
    "uint8",
    "bool",
    "complex64",
    "complex128",
]
ZIP_ONLY_DTYPES = ["uint16", "uint32", "uint64", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e8m0fnu"]


def assert_same(arrays, tensors):
    assert list(arrays) == list(tensors)
    for name, tensor in tensors.items():
        tensor = tensor.detach().to_dense().resolve_conj().resolve_neg()
        assert (arrays[name].dtype.name, arrays[name].shape) == (
            str(tensor.dtype).removeprefix("torch."),
            tuple(tensor.shape),
        )
        flat = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.reshape(-1))
        assert arrays[name].tobytes() == flat.view(torch.uint8).numpy().tobytes(), name


def saved(value, **options):
    file = io.BytesIO()
    torch.save(value, file, **options)
    return file


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("as_zip", [True, False])
def test_dtypes_and_views(as_zip, protocol):
    base, wave = torch.randn(700, 900), torch.randn(4, 5, dtype=torch.complex64)
    tensors = {name: (torch.rand(3, 4) * 9).to(getattr(torch, name)) for name in DTYPES + ZIP_ONLY_DTYPES * as_zip}
    tensors |= {
        "base": base, "transposed": base.t(), "rows": base[5:600:3], "column": base[:, 7], "again": base,
        "expanded": base[0].expand(3, -1), "windows": base[1].unfold(0, 5, 2), "scalar": base[3, 4], "empty": base[:0],
        "channels last": torch.randn(8, 32, 30, 30).to(memory_format=torch.channels_last),
        "conjugate": wave.conj(), "negated": wave.clone().conj().imag, "parameter": nn.Parameter(torch.randn(3)),
    }  # fmt: skip
    file = saved(tensors, _use_new_zipfile_serialization=as_zip, pickle_protocol=protocol)
    assert_same(ch.load(file), tensors)


def test_sparse_layouts():
    dense = torch.randn(2, 4, 6, 3) * (torch.arange(6) % 2)[:, None]
    tensors = {
        "coo": dense.to_sparse(), "hybrid": dense.to_sparse(2), "no entries": torch.zeros(2, 3).to_sparse(),
        "bfloat16": dense[0].bfloat16().to_sparse(), "csr without entries": torch.zeros(2, 3).to_sparse_csr(),
        "batched csr": dense.to_sparse_csr(dense_dim=1), "batched csc": dense[..., 0].to_sparse_csc(),
        "batched bsr": dense.to_sparse_bsr((2, 3), dense_dim=1), "bsc": dense[0, ..., 0].to_sparse_bsc((2, 2)),
    }  # fmt: skip
    assert_same(ch.load(saved(tensors)), tensors)


def test_quantised():
    real = torch.randn(5, 6)
    tensors = {
        name: torch.quantize_per_tensor(real, 0.3, 2, getattr(torch, name))
        for name in ("qint8", "quint8", "qint32", "quint4x2", "quint2x4")
    }
    tensors["channels"] = torch.quantize_per_channel(real, torch.rand(6) + 0.1, torch.arange(6), 1, torch.qint8)
    assert_same(
        ch.open(saved(tensors)).dequantize().load(), {name: tensor.dequantize() for name, tensor in tensors.items()}
    )


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(9, 8), nn.Linear(8, 9, bias=False)
        self.head.weight = self.embed.weight
        self.rnn, self.block = nn.LSTM(8, 8, 2, bidirectional=True), nn.TransformerEncoderLayer(8, 2, 16)
        self.parts = nn.ModuleDict({"norm": nn.BatchNorm1d(8), "again": self.rnn})
        self.extras, self.normed = nn.ParameterList([torch.randn(2)]), nn.utils.weight_norm(nn.Linear(2, 3))
        self.register_buffer("mask", torch.ones(2), persistent=False)
        self.owner = [self]


@pytest.mark.parametrize("as_zip", [True, False])
def test_a_whole_module_is_named_as_its_state_dict(as_zip):
    model = Model()
    assert_same(ch.load(saved(model, _use_new_zipfile_serialization=as_zip)), model.state_dict())


def test_tensors_in_a_plain_pickle():
    state = Model().state_dict() | {"large": torch.randn(100, 100).t()}
    assert_same(ch.load(io.BytesIO(pickle.dumps(state))), state)


def test_records_past_4_gib_are_found_without_their_headers(tmp_path):
    with torch.serialization.skip_data():
        torch.save(
            {"huge": torch.empty(1 << 30), "after": torch.empty(5), "last": torch.empty(7)}, tmp_path / "huge.pt"
        )
    with ch.open(tmp_path / "huge.pt") as checkpoint:
        reader = torch._C.PyTorchFileReader(str(tmp_path / "huge.pt"))
        for key, location in enumerate(checkpoint.details.tensors.values()):
            assert (location.record.offset, location.record.locate) == (reader.get_record_offset(f"data/{key}"), None)
        # skip_data leaves zeros where the values would be, and they must not pass for weights.
        with pytest.raises(ch.ChecksumError):
            checkpoint["after"]


def test_distributed_checkpoint(tmp_path):
    import torch.distributed.checkpoint as dcp

    state = dict(Model().state_dict())
    dcp.save(state | {"step": 7}, checkpoint_id=tmp_path)
    with ch.open(tmp_path) as checkpoint:
        assert_same({name: checkpoint[name] for name in state}, state)
        assert checkpoint.metadata == {"step": 7}


@pytest.mark.parametrize("crc", [True, False])
def test_distributed_chunks_of_one_shape(tmp_path, crc):
    import torch.distributed.checkpoint as dcp

    state = {f"w{at}": torch.randn(40, 40).t() if at % 3 == 2 else torch.randn(40, 40) for at in range(7)}
    with torch.utils.serialization.config.patch({"save.compute_crc32": crc}):
        dcp.save(state, checkpoint_id=tmp_path)
    assert_same(ch.load(tmp_path), state)
    [shard] = tmp_path.glob("*.distcp")
    data = bytearray(shard.read_bytes())
    data[data.index(state["w4"].numpy().tobytes()) + 100] ^= 1
    shard.write_bytes(data)
    report = ch.open(tmp_path).verify()
    assert (list(report.damaged), report.without_checksum) == ((["w4"], []) if crc else ([], list(state)))


def test_safetensors():
    tensors = {name: (torch.rand(3, 4) * 9).to(getattr(torch, name)) for name in DTYPES[:-1] + ZIP_ONLY_DTYPES[:5]}
    arrays = ch.load(io.BytesIO(safetensors.torch.save(tensors)))
    assert_same({name: arrays[name] for name in tensors}, tensors)


class Scripted(nn.Module):
    def __init__(self):
        super().__init__()
        self.shift = nn.Parameter(torch.randn(3))

    def forward(self, x):
        return torch.sigmoid(x) - self.shift


@pytest.mark.parametrize(("string_table", "tags"), [(True, True), (False, True), (False, False)])
def test_torch_reports_the_source_ranges_that_we_write(string_table, tags):
    original, edited = io.BytesIO(), io.BytesIO()
    jit.save(script(Scripted()), original)
    assert_same(ch.load(original), jit.load(io.BytesIO(original.getvalue())).state_dict())
    source = "def é(x):\n    return squash(x) - shift\n"
    ours = ch.SourceRange(source, "elsewhere.py", 40, source.encode().index(b"squash"), source.encode().index(b" - "))
    with zipfile.ZipFile(original) as old, zipfile.ZipFile(edited, "w") as new:
        for name in old.namelist():
            data = old.read(name)
            if name.endswith(".debug_pkl"):
                ranges = [
                    (at, ours if found and "sigmoid" in found.text and "shift" not in found.text else found)
                    for at, found in decode_source_ranges(data)
                ]
                data = encode_source_ranges(ranges, string_table=string_table, tags=tags)
            new.writestr(name, data)
    graph = jit.load(io.BytesIO(edited.getvalue())).graph
    reported = graph.findNode("aten::sigmoid").sourceRange()
    assert 'File "elsewhere.py", line 41' in reported
    assert "    return squash(x) - shift\n           ~~~~~~~~~ <--- HERE" in reported
    assert "test_read_torch.py" in graph.findNode("aten::sub").sourceRange()
