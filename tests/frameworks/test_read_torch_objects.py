"""What torch saves besides plain state dicts: nothing that it would restore may go missing without a word."""

import io
import struct
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import checkpoint_hub as ch
from tests.frameworks.test_read_torch import assert_same, saved
from tests.support import servers
from tests.support.files import assert_equal

pytestmark = pytest.mark.filterwarnings("ignore")
EVERYTHING = {"all_attributes": True}


def layers():
    return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 2))


@pytest.mark.parametrize("kind", [nn.Parameter, nn.Buffer, torch.clone])
def test_the_attributes_of_a_tensor(kind):
    tensor = kind(torch.ones(3))
    tensor.scale, tensor.bits, tensor.again = torch.full((3,), 0.25), 4, None
    with ch.open(saved({"w": tensor})) as checkpoint:
        assert (list(checkpoint), list(checkpoint.skipped), checkpoint.metadata) == (["w"], ["w.scale"], {"w.bits": 4})
    assert_same(ch.load(saved({"w": tensor}), backend_options=EVERYTHING), {"w": tensor, "w.scale": tensor.scale})


@pytest.mark.parametrize("options", [{}, EVERYTHING])
def test_parameters_that_know_their_model(options):
    model = layers()
    for parameter in model.parameters():
        parameter.owner = model
    assert_same(ch.load(saved(model), backend_options=options), model.state_dict())


def test_an_attribute_that_is_named_like_a_hook():
    model = nn.Module()
    model._hook_scale = torch.ones(3)
    model.register_forward_hook(print)
    with ch.open(saved(model)) as checkpoint:
        assert (list(checkpoint.skipped), checkpoint.metadata) == (["_hook_scale"], {"training": True})


@pytest.mark.parametrize("wrap", [torch.fx.symbolic_trace, lambda model: torch.compile(model, backend="eager")])
def test_a_traced_or_compiled_module_is_named_as_its_state_dict(wrap):
    model = wrap(layers())
    assert_same(ch.load(saved(model)), model.state_dict())


def test_a_whole_quantised_module():
    model = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 3)))
    name = "0._packed_params._packed_params"
    weight, bias = model.state_dict()[name]
    assert_same(ch.open(saved(model)).dequantize().load(), {f"{name}.0": weight.dequantize(), f"{name}.1": bias})


def test_a_whole_quantised_convolution_and_lstm():
    convolution = torch.ao.nn.quantized.Conv2d(2, 3, 1)
    convolution.set_weight_bias(torch.quantize_per_tensor(torch.randn(3, 2, 1, 1), 0.1, 0, torch.qint8), torch.ones(3))
    expected = {"weight": convolution.weight().dequantize(), "bias": convolution.bias()}
    assert_same(ch.open(saved(convolution)).dequantize().load(), expected)
    recurrent = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.LSTM(4, 4)))
    assert list(ch.open(saved(recurrent))) == list(ch.open(saved(recurrent.state_dict()))) != []


def test_an_attribute_takes_no_entrys_name():
    state = {"w": torch.ones(2), "w.scale": torch.ones(3)}
    state["w"].scale = torch.ones(1)
    assert_same(ch.load(saved(state)), state)
    assert list(ch.open(saved(state)).skipped) == ["w.scale#2"]


def test_a_zip_that_another_tool_has_rewritten():
    """Like Info-ZIP's `zip`, this drops the descriptors and keeps the padding."""
    state, rewritten = {f"w{at}": torch.rand(100 + at % 3 * 4) for at in range(40)}, io.BytesIO()
    with zipfile.ZipFile(original := saved(state)) as source, zipfile.ZipFile(rewritten, "w") as target:
        for member in source.infolist():
            data, header = source.read(member), original.getvalue()[member.header_offset :]
            name_length, extra_length = struct.unpack_from("<HH", header, 26)
            member.extra = header[30 + name_length :][:extra_length]
            target.writestr(member, data)
    assert_same(ch.load(rewritten), state)


def test_float4_is_what_it_is_in_safetensors():
    pairs = torch.arange(48, dtype=torch.uint8).reshape(6, 8)[::2, 1:5]
    expected = safetensors.torch.save({"w": pairs.contiguous().view(torch.float4_e2m1fn_x2)})
    assert_equal(ch.load(saved({"w": pairs.view(torch.float4_e2m1fn_x2)})), ch.load(io.BytesIO(expected)))


def test_two_objects_in_one_file():
    def twice(as_zip):
        parts = (saved({"w": torch.full((3,), at)}, _use_new_zipfile_serialization=as_zip) for at in (1.0, 2.0))
        return io.BytesIO(b"".join(part.getvalue() for part in parts))

    with ch.open(twice(as_zip=False)) as checkpoint:
        assert (checkpoint["w"].tolist(), list(checkpoint.skipped)) == ([1, 1, 1], ["<rest of the file>"])
    with pytest.raises(ch.CorruptCheckpointError, match="several zips"):
        ch.open(twice(as_zip=True))


def test_a_package_is_refused_by_name(tmp_path):
    with torch.package.PackageExporter(tmp_path / "model.pt") as package:
        package.extern("**")
        package.save_pickle("model", "model.pkl", layers())
    with pytest.raises(ch.UnsupportedFormatError, match=r"torch\.package"):
        ch.open(tmp_path / "model.pt")


_RANK = """
import os, sys, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch.distributed._shard import sharded_tensor, sharding_spec
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
os.chdir(sys.argv[1]); rank = int(sys.argv[2]); os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group("gloo", f"file://{os.getcwd()}/meeting", rank=rank, world_size=2)
mesh, whole = init_device_mesh("cpu", (2,)), torch.arange(20.0).reshape(5, 4)
state = {name: distribute_tensor(whole, mesh, [Shard(axis)]) for axis, name in enumerate(["rows", "columns"])}
dcp.save(state, storage_writer=dcp.HuggingFaceStorageWriter("parts", save_distributed=True))
dcp.save(state | {"own": torch.tensor([rank]), f"only{rank}": whole, "seed": rank}, checkpoint_id="ranks", use_collectives=False)
spec = sharding_spec.ChunkShardingSpec(0, ["rank:0/cpu", "rank:1/cpu"])
torch.save({"w": sharded_tensor.full(spec, (4, 3), rank + 1.0)}, f"sharded{rank}.pt")
dist.barrier(); dist.destroy_process_group()
"""


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    ranks = [subprocess.Popen([sys.executable, "-c", _RANK, folder, rank]) for rank in "01"]
    assert [rank.wait() for rank in ranks] == [0, 0]
    return folder


@pytest.mark.parametrize(("path", "rank"), [("", 0), ("/__1_0.distcp", 0), ("/__0.metadata", 0), ("/__1.metadata", 1)])
def test_an_index_for_each_rank(two_ranks, path, rank):
    expected = dict.fromkeys(("rows", "columns", "only0", "only1"), np.arange(20, dtype="f4").reshape(5, 4))
    expected["own"] = np.array([rank])
    with servers.FaultServer(two_ranks) as unlisted:
        for root in (two_ranks, unlisted.url):
            with ch.open(f"{root}/ranks{path}") as checkpoint:
                assert_equal(dict(sorted(checkpoint.items())), dict(sorted(expected.items())))
                assert checkpoint.metadata == {"seed": rank}
                assert "'own'" in checkpoint.skipped[f"<__{1 - rank}.metadata>"]


@pytest.mark.parametrize(
    ("kept", "error", "cause"),
    [
        ("__0*", ch.CorruptCheckpointError, "leave a gap"),
        ("*.distcp", ch.CheckpointNotFoundError, r"Put the \.metadata file"),
    ],
)
def test_a_part_of_a_distributed_checkpoint_does_not_pass_for_it(two_ranks, tmp_path, kept, error, cause):
    for file in (two_ranks / "ranks").glob(kept):
        file.copy_into(tmp_path)
    for path in (tmp_path, tmp_path / "__0_0.distcp"):
        with pytest.raises(error, match=cause):
            ch.open(path)


def test_safetensors_of_each_rank_are_refused_by_name(two_ranks):
    with pytest.raises(ch.UnsupportedFormatError, match="consolidate"):
        ch.open(two_ranks / "parts")


def test_a_sharded_tensor_gives_its_local_shards(two_ranks):
    assert_equal(ch.load(two_ranks / "sharded1.pt"), {"w.0.0.tensor": np.full((2, 3), 2, "f4")})
