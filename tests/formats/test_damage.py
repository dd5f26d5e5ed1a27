"""The contract's damage test, with many more trials, in a process that may neither crash nor hang nor grow."""

import os
import sys

import pytest

from tests.support.capped import run_capped
from tests.support.corpus import readable

TRIALS = int(os.environ.get("DAMAGE_TRIALS", "200"))
ONE_OF_EACH_KIND = """
adept/typed-convnet adept/untyped-mlp flax/flax-params gguf/gguf-quantized keras/keras-v3 keras/keras-weights-h5
keras/keras-legacy-h5 megengine-graph/v1-default megengine-graph/v2-convnet npz/npz-stored npz/npz-compressed
onnx/onnx-raw-and-typed pickle/megengine-pkl-dtypes pickle/megengine-tm-convnet pytorch1/v1-constants
pytorch1/v2-source-script safetensors/safetensors-dtypes safetensors/safetensors-sharded tf-bundle/sliced-grid
tf-bundle/snappy-multiblock tf-bundle/strings tf-bundle/archive-zip tf-bundle/archive-targz tf-v1/v1-dtypes
torch/zip-state-dict torch/zip-no-crc torch/zip-rezipped-deflate torch/zip-big-endian torch/legacy-t14-quant-sparse
torch/tar-assembled torch/dcp-two-ranks torchscript/ts-script-string-table torchscript/ts-t10-model-json-views
"""
_SCRIPT = """
import pathlib
from tests.formats.test_contract import TestBuiltIn, sample_of
from tests.support.corpus import Case
TestBuiltIn.damage_trials, sample = int(sys.argv[2]), sample_of(Case(sys.argv[1]))
TestBuiltIn().test_damage_gives_typed_errors(sample, ch.open(sample.path, **sample.options), pathlib.Path(sys.argv[3]))
print("survived")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory through /proc")
@pytest.mark.parametrize("case", readable(ONE_OF_EACH_KIND.split()))
def test_flips_and_cuts(tmp_path, case):
    assert run_capped(_SCRIPT, case, TRIALS, tmp_path, seconds=10 + TRIALS // 20) == "survived\n"
