"""The shipped contract, against every fixture of every built-in backend."""

import pytest

import checkpoint_hub as ch
from checkpoint_hub.testing import BackendContract, Sample
from tests.support.corpus import cases

CHECKSUMMED = ("tf-bundle/", "tf-v1/", "torch/zip-", "torchscript/", "npz/", "keras/keras-v3")


def sample_of(case):
    arrays = ch.load(case.path, **case.options)
    case.check(arrays)
    # A case that opens as "." is its own folder.
    path = case.path if case.path != case.folder else case.folder / "checkpoint"
    checksummed = case.id.startswith(CHECKSUMMED) and case.id != "torch/zip-no-crc"
    return Sample(path, case.expected["format"], arrays, case.options, checksummed)


class TestBuiltIn(BackendContract):
    damage_trials = 10

    @pytest.fixture(params=cases(), ids=lambda case: case.id)
    def sample(self, request):
        return sample_of(request.param)
