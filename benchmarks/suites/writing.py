"""Converting and saving. Every contender ends with its files synced to disk."""

from collections.abc import Iterator

from benchmarks import data
from benchmarks.harness import OURS, VENVS, Case, Contender

#: Each run starts in an empty folder, with nothing waiting to be written, so that none pays for another.
_PRELUDE = """
import os, shutil
shutil.rmtree(folder := {folder!r}, ignore_errors=True); os.makedirs(folder); os.sync()
def sync():
    for name in (*os.listdir(folder), "."):
        descriptor = os.open(os.path.join(folder, name), os.O_RDONLY); os.fsync(descriptor); os.close(descriptor)
source, path = {source!r}, os.path.join(folder, {name!r})
"""
_ARRAYS = "import numpy as np\nwith np.load(source) as archive: arrays = dict(archive)\n"
_TORCH = "import torch; state = {name: torch.from_numpy(array) for name, array in arrays.items()}"
_TENSORFLOW = "import tensorflow as tf; names, values = list(arrays), list(map(tf.constant, arrays.values()))"
_RAW_WRITE = "with open(path, 'wb') as file:\n    for array in arrays.values(): file.write(array)"
#: The limit of the disk: as many bytes, in no format, straight from memory with the page cache left out.
_DIRECT_SETUP = "import mmap; size = sum(array.nbytes for array in arrays.values()); block = mmap.mmap(-1, 32 << 20); block.write(os.urandom(len(block)))"
_DIRECT_WRITE = """
file = os.open(path, os.O_CREAT | os.O_WRONLY | os.O_DIRECT)
for at in range(0, size, len(block)): os.write(file, memoryview(block)[: (size - at) & -4096])
sync()"""

#: By format: the peer's name, setup and code, how many times faster we aim to be, and its environment if not this one.
_PEERS = {
    "safetensors": ("safetensors save_file", "from safetensors.numpy import save_file", "save_file(arrays, path)", 1, None),
    "torch": ("torch.save", _TORCH, "torch.save(state, path)", 2, None),
    "npz": ("np.savez", "", "np.savez(path, **arrays)", 2, None),
    "tf-bundle": ("TensorFlow SaveV2", _TENSORFLOW, "tf.raw_ops.SaveV2(prefix=path, tensor_names=names, shape_and_slices=[''] * len(names), tensors=values)", 1, None),
    "pickle": ("megengine.save", "import megengine", "megengine.save(arrays, path)", 1, "megengine"),
    "megengine-graph": (
        "MegEngine dump_graph",
        "from megengine.core.tensor import megbrain_graph as G\ngraph = G.Graph(); outputs = [graph.make_const(array, name=name) for name, array in arrays.items()]",
        "with open(path, 'wb') as file: file.write(G.dump_graph(outputs, keep_var_name=2)[0])",
        1,
        "megengine",
    ),
    "adept": ("Adept write_dict", "import adept; state = {name: adept.tensor(array) for name, array in arrays.items()}", "adept.serialize.FileOutput(path).write_dict(state)", 1, "adept"),
    # No release of torch writes this container any more.
    "pytorch1": None,
}  # fmt: skip


def empty_folder(source: object, name: str) -> str:
    return _PRELUDE.format(folder=str(data.ROOT / "scratch"), source=str(source), name=name)


def _converting() -> Iterator[Case]:
    source = data.checkpoint("large", "model.pt")
    # The source is read once beforehand, so that every contender finds it in the page cache.
    prelude = (
        empty_folder(source, "out.safetensors")
        + "with open(source, 'rb') as file:\n    while file.read(1 << 24): pass\n"
    )
    copy = Contender("synced file copy", "shutil.copyfile(source, path); sync()", prelude, target=1 / 1.1)
    imports = "import torch; from safetensors.torch import save_file"
    both = Contender("torch.load, save_file", "save_file(torch.load(source), path); sync()", prelude + imports)
    yield Case(
        "convert 1.3 GB .pt to safetensors", Contender("ours", "ch.convert(source, path)", OURS + prelude), [copy, both]
    )
    cast = "save_file({name: value.bfloat16() for name, value in torch.load(source).items()}, path); sync()"
    yield Case(
        "the same, to bfloat16",
        Contender("ours", "ch.convert(source, path, dtype='bfloat16')", OURS + prelude),
        [Contender("torch.load, cast, save_file", cast, prelude + imports)],
    )


def _saving(model: str, title: str, formats: list[str]) -> Iterator[Case]:
    prelude = empty_folder(data.checkpoint(model, "model.npz"), "out.npz") + _ARRAYS
    for format in formats:
        peers = []
        if peer := _PEERS[format]:
            name, setup, code, target, venv = peer
            python = {"python": VENVS / venv / "bin/python"} if venv else {}
            peers.append(
                Contender(name, f"{code}\nsync()", prelude + setup, target if model == "large" else None, **python)
            )
        else:
            peers.append(Contender("plain synced write", f"{_RAW_WRITE}\nsync()", prelude, target=1))
        if model == "large" and format in ("torch", "npz", "tf-bundle"):
            peers.append(Contender("direct write, no format", _DIRECT_WRITE, prelude + _DIRECT_SETUP))
        yield Case(
            f"save {title} as {format}", Contender("ours", f"ch.save(arrays, path, {format!r})", OURS + prelude), peers
        )


def cases() -> Iterator[Case]:
    yield from _converting()
    yield from _saving("large", "1.3 GB", list(_PEERS))
    yield from _saving("many", "50,000 tensors", ["safetensors", "torch"])
    data.scratch("")
