"""Every other format, at 1.3 GB and at 1 MB, beside its own library."""

from collections.abc import Iterator

from benchmarks.harness import Case
from benchmarks.peers import ours, peer

#: Title, file, its library, and whether it is uncompressed and indexed.
FORMATS = [
    ("torch legacy", "legacy.pt", "torch.load, unsafe", True),
    ("TorchScript", "scripted.pt", "torch.jit.load", True),
    ("torch distributed", "distributed", "dcp.load", True),
    ("npz", "model.npz", "np.load", True),
    ("HDF5", "model.h5", "h5py", True),
    ("GGUF", "model.gguf", "GGUFReader, copied", True),
    ("ONNX", "model.onnx", "onnx.load", False),
    ("Flax", "flax.msgpack", "flax.serialization", False),
    ("pickle", "model.pkl", "pickle.load", False),
    ("Adept", "model.adept", "adept read_dict", False),
    ("TF v1", "v1.ckpt", "tf.train.load_checkpoint", False),
    ("MegEngine graph", "model.mge", "megengine load_graph", False),
]
CORE = [
    ("torch zip", "model.pt", "torch.load"),
    ("safetensors", "model.safetensors", "safetensors.numpy"),
    ("TF bundle", "bundle", "tf.train.load_checkpoint"),
]


def cases() -> Iterator[Case]:
    for title, file, library, indexed in FORMATS:
        baseline = [ours("large", "model.safetensors", name="ours on safetensors", target=1 / 1.3)] * indexed
        yield Case(f"{title}, 1.3 GB", ours("large", file), [peer(library, "large", file, 2), *baseline])
    for title, file, library, *_ in (*CORE, *FORMATS):
        yield Case(f"{title}, 1 MB", ours("small", file), [peer(library, "small", file, 2)], recycle=1 << 26)
