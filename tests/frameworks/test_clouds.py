"""Azure Blob Storage and Google Cloud Storage, against emulators on loopback."""

import fsspec
import pytest

import checkpoint_hub as ch
from tests.support import servers
from tests.support.corpus import ROOT, Case
from tests.support.files import assert_equal, random_tensors, safetensors_bytes

TENSORS = random_tensors()


@pytest.fixture(scope="module", params=["az", "gs"])
def cloud(request):
    """The bucket's URL, the options that reach it, and fsspec's own client."""
    with (servers.azurite if request.param == "az" else servers.gcs_emulator)() as options:
        system = fsspec.filesystem(request.param, **options)
        if request.param == "az":
            system.mkdir("bucket")
        yield f"{request.param}://bucket", options, system


@pytest.mark.parametrize(
    "case",
    [
        "tf-bundle/manager-dir",
        "tf-bundle/savedmodel",
        "tf-bundle/unicode-names",
        "torch/sharded-bin",
        "megengine-graph/v2-convnet",
    ],
)
def test_reads(cloud, case):
    (bucket, options, system), case = cloud, Case(case)
    for path in filter(lambda path: path.is_file(), case.folder.rglob("*")):
        system.pipe_file(f"bucket/{path.relative_to(ROOT)}", path.read_bytes())
    case.check(ch.load(f"{bucket}/{case.path.relative_to(ROOT)}", storage_options=options))


def test_a_replaced_or_absent_object(cloud):
    bucket, options, system = cloud
    system.pipe_file("bucket/model", safetensors_bytes(TENSORS))
    with ch.open(f"{bucket}/model", storage_options=options) as checkpoint:
        assert_equal(checkpoint.load(), TENSORS)
        system.pipe_file("bucket/model", safetensors_bytes(random_tensors(1)))
        with pytest.raises(ch.CheckpointChangedError):
            checkpoint.load()
    with pytest.raises(ch.CheckpointNotFoundError):
        ch.open(f"{bucket}/absent", storage_options=options)


def test_writes(cloud):
    bucket, options, _ = cloud
    ch.save(TENSORS, f"{bucket}/saved.pt", storage_options=options)
    assert_equal(ch.load(f"{bucket}/saved.pt", storage_options=options), TENSORS)
