"""Every other format, at 1.3 GB and at 1 MB, beside its own library."""

from collections.abc import Iterator

from benchmarks.harness import Case, Contender
from benchmarks.peers import ours, peer, with_path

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


#: These have a CRC-32 to check, which safetensors lacks.
CHECKSUMMED = ("scripted.pt", "distributed", "model.npz")
#: The least that any loader does: the file into fresh memory, with nothing parsed and no array made.
_BARE_READ = """
file = os.open(path, os.O_RDONLY)
result = mmap.mmap(-1, os.fstat(file).st_size, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
os.readinto(file, result); os.close(file)
"""


def cases() -> Iterator[Case]:
    for title, file, library, indexed in FORMATS:
        baseline = [ours("large", "model.safetensors", name="ours on safetensors", target=1 / 1.3)] * indexed
        yield Case(f"{title}, 1.3 GB", ours("large", file), [peer(library, "large", file, 2), *baseline])
        if file in CHECKSUMMED:
            unchecked = ours("large", file, "result = ch.load(path, verify=False)")
            yield Case(f"{title}, 1.3 GB, verify=False", unchecked, baseline)
    for title, file, library, *_ in (*CORE, *FORMATS):
        peers = [peer(library, "small", file, 2)]
        if file == "model.safetensors":
            peers.append(
                Contender("bare read, nothing parsed", _BARE_READ, with_path("import mmap, os", "small", file))
            )
        yield Case(f"{title}, 1 MB", ours("small", file), peers, recycle=1 << 26)
