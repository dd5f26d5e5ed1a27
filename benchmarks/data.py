"""The benchmarks' inputs, written once by the real frameworks and kept in $BENCH_DIR."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from hashlib import md5
from pathlib import Path

import numpy as np

from benchmarks.harness import VENVS

ROOT = Path(os.environ.get("BENCH_DIR", Path(__file__).resolve().parents[1] / ".bench"))


def transformer(width: int, layers: int, vocabulary: int) -> dict[str, tuple[int, ...]]:
    shapes = {"embeddings.word.weight": (vocabulary, width), "embeddings.position.weight": (width // 2, width)}
    linear = dict.fromkeys(("query", "key", "value", "attention_output"), (width, width))
    for layer in range(layers):
        for part, shape in (linear | {"up": (4 * width, width), "down": (width, 4 * width)}).items():
            shapes |= {f"encoder.layer.{layer}.{part}.weight": shape, f"encoder.layer.{layer}.{part}.bias": shape[:1]}
        shapes |= {f"encoder.layer.{layer}.norm.{part}": (width,) for part in ("weight", "bias")}
    return shapes


MODELS: dict[str, Callable[[], dict[str, tuple[int, ...]]]] = {
    "large": lambda: transformer(1024, 24, 30522),  # 1.34 GB in 338 tensors
    "small": lambda: transformer(64, 4, 1000),  # 1 MB
    "many": lambda: {f"blocks.{at // 10}.part{at % 10}.weight": (16, 32) for at in range(50_000)},
    "most": lambda: {f"blocks.{at // 10}.part{at % 10}.weight": (16, 32) for at in range(500_000)},
    "hashed": lambda: {md5(b"%d" % at).hexdigest(): (16, 32) for at in range(50_000)},
    "uneven": lambda: transformer(776, 40, 50257),  # 1.3 GB, in no size that is a power of two
    "single": lambda: {"table": (1 << 20, 1024)},  # 4.3 GB
}


def tensors(model: str) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    return {name: random.standard_normal(shape, np.float32) for name, shape in MODELS[model]().items()}


_TORCH = "import torch; state = {name: torch.from_numpy(array) for name, array in arrays.items()}\n"
_TENSORFLOW = "import tensorflow as tf; names, values = list(arrays), list(arrays.values())\n"
#: Each has `arrays` and writes `path`. They run in a process of their own, which takes the framework's memory with it.
WRITERS = {
    "model.pt": _TORCH + "torch.save(state, path)",
    # Every value moved a little, which is the most work for a diff.
    "tuned.pt": _TORCH
    + "torch.save({name: value.add_(torch.randn_like(value), alpha=0.01) for name, value in state.items()}, path)",
    "legacy.pt": _TORCH + "torch.save(state, path, _use_new_zipfile_serialization=False)",
    "bfloat16.pt": _TORCH + "torch.save({name: value.bfloat16() for name, value in state.items()}, path)",
    "transposed.pt": _TORCH + "torch.save({name: value.t() for name, value in state.items()}, path)",
    "scripted.pt": _TORCH
    + """
module = torch.nn.Module()
for name, value in state.items():
    module.register_buffer(name.replace(".", "_"), value)
torch.jit._script.script(module).save(path)""",
    "distributed": _TORCH + "import torch.distributed.checkpoint as dcp; dcp.save(state, checkpoint_id=path)",
    "model.safetensors": "from safetensors.numpy import save_file; save_file(arrays, path)",
    "shards": """
import json, os; from safetensors.numpy import save_file
os.mkdir(path); homes = {name: f"{at * 100 // len(arrays):03}.safetensors" for at, name in enumerate(arrays)}
for home in set(homes.values()):
    save_file({name: array for name, array in arrays.items() if homes[name] == home}, f"{path}/{home}")
json.dump({"weight_map": homes}, open(f"{path}/model.safetensors.index.json", "w"))""",
    "bundle": _TENSORFLOW
    + "tf.raw_ops.SaveV2(prefix=path, tensor_names=names, shape_and_slices=[''] * len(names), tensors=values)",
    "sliced": _TENSORFLOW
    + """
parts = [(name, array, half) for name, array in arrays.items() for half in (0, 1)]
specs = [" ".join(map(str, a.shape)) + " " + "-:" * (a.ndim - 1) + f"{h * a.shape[-1] // 2},{a.shape[-1] // 2}" for _, a, h in parts]
values = [np.split(array, 2, -1)[half] for _, array, half in parts]
tf.raw_ops.SaveV2(prefix=path, tensor_names=[part[0] for part in parts], shape_and_slices=specs, tensors=values)""",
    "v1.ckpt": _TENSORFLOW + "tf.raw_ops.Save(filename=path, tensor_names=names, data=values)",
    "model.npz": "np.savez(path, **arrays)",
    "model.pkl": "import pickle; pickle.dump(arrays, open(path, 'wb'), 4)",
    "model.h5": "import h5py\nwith h5py.File(path, 'w') as file: file.update({n.replace('.', '/'): a for n, a in arrays.items()})",
    "flax.msgpack": "from flax import serialization; open(path, 'wb').write(serialization.msgpack_serialize(arrays))",
    "model.onnx": """
import onnx
graph = onnx.helper.make_graph([], "model", [], [], [onnx.numpy_helper.from_array(a, name) for name, a in arrays.items()])
onnx.save(onnx.helper.make_model(graph), path)""",
    "model.gguf": """
import gguf
writer = gguf.GGUFWriter(path, "bert")
for name, array in arrays.items():
    writer.add_tensor(name, array)
writer.write_header_to_file(); writer.write_kv_data_to_file(); writer.write_tensors_to_file(); writer.close()""",
    # No release of torch writes this container any more.
    "model.pytorch1": "import checkpoint_hub as ch; ch.save(arrays, path, format='pytorch1')",
    "model.mge": """
from megengine.core.tensor import megbrain_graph as G
graph = G.Graph()
outputs = [graph.make_const(array, name=name) for name, array in arrays.items()]
open(path, "wb").write(G.dump_graph(outputs, keep_var_name=2)[0])""",
    "model.adept": """
import adept.serialize
adept.serialize.FileOutput(path).write_dict({name: adept.tensor(array) for name, array in arrays.items()})""",
}
_PYTHONS = {"model.mge": VENVS / "megengine/bin/python", "model.adept": VENVS / "adept/bin/python"}


def checkpoint(model: str, file: str) -> Path:
    """One of `MODELS`, saved by one of `WRITERS`."""
    folder = ROOT / f"{model}-{file}"
    if not folder.exists():
        partial = folder.with_name(f"partial-{os.getpid()}")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        script = f"import numpy as np; from benchmarks.data import tensors\narrays, path = tensors({model!r}), {str(partial / file)!r}\n"
        subprocess.run(
            [_PYTHONS.get(file, sys.executable), "-c", script + WRITERS[file]], check=True, stdout=subprocess.DEVNULL
        )
        partial.rename(folder)
    return folder / file


def scratch(name: str) -> Path:
    """A path to write to, in an empty folder on the inputs' disk."""
    folder = ROOT / "scratch"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder / name
