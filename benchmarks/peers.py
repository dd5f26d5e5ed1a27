"""How we, and each format's own library, load a whole checkpoint into memory."""

import sys

from benchmarks.data import checkpoint
from benchmarks.harness import OURS, VENVS, Contender

_TENSORFLOW = "import tensorflow as tf; tf.constant(0)"
_ZTENSOR = "import ztensor.numpy, numpy as np"
#: What to import, and what to time. Each has `path`.
PEERS = {
    "torch.load": ("import torch, torch._weights_only_unpickler", "result = torch.load(path, weights_only=True)"),
    "torch.load, unsafe": ("import torch", "result = torch.load(path, weights_only=False)"),
    "torch.load, mmap": ("import torch", "result = torch.load(path, weights_only=True, mmap=True)"),
    "torch.load, made contiguous": (
        "import torch",
        "result = {k: v.contiguous() for k, v in torch.load(path).items()}",
    ),
    "torch.jit.load": ("import torch", "result = torch.jit._serialization.load(path)"),
    "dcp.load": (
        "import torch, torch.distributed.checkpoint as dcp",
        "about = dcp.FileSystemReader(path).read_metadata().state_dict_metadata\n"
        "result = {name: torch.empty(entry.size) for name, entry in about.items()}; dcp.load(result, checkpoint_id=path)",
    ),
    "safetensors.numpy": ("from safetensors.numpy import load_file", "result = load_file(path)"),
    "safetensors.torch, mmap": ("from safetensors.torch import load_file", "result = load_file(path)"),
    "ztensor, copied": (_ZTENSOR, "result = {k: np.array(v) for k, v in ztensor.numpy.load_file(path).items()}"),
    "ztensor, views": (_ZTENSOR, "result = ztensor.numpy.load_file(path)"),
    "tf.train.load_checkpoint": (
        _TENSORFLOW,
        "reader = tf.train.load_checkpoint(path); result = {n: reader.get_tensor(n) for n in reader.get_variable_to_shape_map()}",
    ),
    "RestoreV2": (
        _TENSORFLOW,
        "types = tf.train.load_checkpoint(path).get_variable_to_dtype_map()\n"
        "result = tf.raw_ops.RestoreV2(prefix=path, tensor_names=list(types), shape_and_slices=[''] * len(types), dtypes=list(types.values()))",
    ),
    "np.load": ("import numpy as np, zipfile", "result = dict(np.load(path))"),
    "pickle.load": ("import numpy, pickle", "result = pickle.load(open(path, 'rb'))"),
    "h5py": (
        "import h5py",
        "result = {}; h5py.File(path).visititems(lambda n, d: result.update({n: d[...]}) if isinstance(d, h5py.Dataset) else None)",
    ),
    "flax.serialization": (
        "from flax import serialization",
        "result = serialization.msgpack_restore(open(path, 'rb').read())",
    ),
    "onnx.load": ("import onnx", "result = [onnx.numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer]"),
    "GGUFReader, copied": (
        "import gguf, numpy as np",
        "result = [np.array(t.data) for t in gguf.GGUFReader(path).tensors]",
    ),
    "megengine load_graph": ("from megengine.core.tensor import megbrain_graph as G", "result = G.load_graph(path)"),
    "adept read_dict": ("import adept.serialize", "result = adept.serialize.FileInput(path).read_dict()"),
}
_PYTHONS = {"megengine load_graph": VENVS / "megengine/bin/python", "adept read_dict": VENVS / "adept/bin/python"}
_PYTHONS |= dict.fromkeys(("ztensor, copied", "ztensor, views"), VENVS / "ztensor/bin/python")


def with_path(setup: str, model: str, file: str) -> str:
    return f"{setup}\npath = {str(checkpoint(model, file))!r}"


def ours(
    model: str, file: str, timed: str = "result = ch.load(path)", name: str = "ours", target: float | None = None
) -> Contender:
    return Contender(name, timed, with_path(OURS + "import h5py", model, file), target)


def peer(name: str, model: str, file: str, target: float | None = None) -> Contender:
    setup, timed = PEERS[name]
    return Contender(name, timed, with_path(setup, model, file), target, _PYTHONS.get(name, sys.executable))
