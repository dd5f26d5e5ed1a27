"""Which backend reads a file."""

import re
import warnings
from collections.abc import Iterator
from functools import cache
from importlib import import_module

from checkpoint_hub.formats import signatures
from checkpoint_hub.formats.backend import Backend, Context
from checkpoint_hub.model.bulk import collector_paused
from checkpoint_hub.model.catalog import Catalog
from checkpoint_hub.model.errors import (
    CheckpointError,
    CorruptCheckpointError,
    OptionError,
    UnknownFormatError,
    parsing,
)
from checkpoint_hub.model.text import some

_DEEPEST_FILE = 4
_ZLIB = re.compile(rb"\x78[\x01\x5e\x9c\xda]")
#: A node, with its name and then its operator.
_GRAPH_DEF = re.compile(rb"\n[\x80-\xff]{0,4}[\0-\x7f]\n.[\w/.-]+\x12.[A-Z]", re.DOTALL)
_MARKUP = (b"<!--", b"<?xml", b"<!doctype", b"<html", b"<head", b"<body", b"<pre", b"<title", b"<meta", b"<script")


def _built_in(name: str, module: str) -> Backend:
    def describe(file: Context) -> Catalog:
        catalog: Catalog = import_module(f"checkpoint_hub.formats.{module}").describe(file)
        return catalog

    return Backend(name, getattr(signatures, name.replace("-", "_")), describe)


#: Order matters: a MegEngine graph can begin like a pickle, and TorchScript has all that a torch zip has.
_WITH_MAGIC = (
    _built_in("pytorch1", "pytorch1.reader"),
    _built_in("megengine-graph", "megengine.reader"),
    _built_in("safetensors", "safetensors.reader"),
    _built_in("torchscript", "torch.script"),
    _built_in("torch", "torch.reader"),
    _built_in("gguf", "gguf"),
    _built_in("npz", "numpy.reader"),
    _built_in("npy", "numpy.reader"),
    _built_in("keras", "keras.reader"),
    _built_in("shard-index", "shard_index"),
    _built_in("tf-v1", "tensorflow.v1"),
    _built_in("tf-bundle", "tensorflow.bundle"),
)
#: These are known by their structure alone, so plugins are asked first.
_WITHOUT_MAGIC = (
    _built_in("adept", "adept.reader"),
    _built_in("pickle", "pickle.reader"),
    _built_in("onnx", "onnx.reader"),
    _built_in("flax", "flax"),
)
_registered: list[Backend] = []


def register(backend: Backend) -> None:
    """Add a backend for this process, ahead of all others. Installed packages use an entry point instead."""
    _registered[:] = [backend, *(other for other in _registered if other.name != backend.name)]


@cache
def _installed() -> list[Backend]:
    from importlib.metadata import entry_points

    found = []
    for entry in entry_points(group="checkpoint_hub.formats"):
        try:
            found.append(entry.load())
        except Exception as error:
            warnings.warn(f"The checkpoint-hub plugin {entry.name!r} failed to load: {error}", stacklevel=1)
    return found


def backends() -> Iterator[Backend]:
    """Finding entry points takes longer than listing most files, so it waits until they are needed."""
    yield from _registered
    yield from _WITH_MAGIC
    yield from _installed()
    yield from _WITHOUT_MAGIC


def named(name: str) -> Backend:
    for backend in backends():
        if backend.name == name:
            return backend
    raise OptionError(f"There is no format {name!r}. Choose from {some(sorted(b.name for b in backends()), 50)}.")


def recognise(file: Context) -> Backend | None:
    with parsing(file.name, "its start"), collector_paused():
        return next((backend for backend in backends() if backend.recognises(file)), None)


def describe(file: Context, backend: Backend | None = None) -> Catalog:
    if file.depth > _DEEPEST_FILE:
        raise file.corrupt("its files name each other in a circle")
    backend = backend or recognise(file)
    if backend is None:
        raise refusal(file) or unrecognised(file)
    try:
        with parsing(file.name, f"its {backend.name} index"), collector_paused():
            catalog = backend.describe(file)
            catalog.validate(file.limits, file.name)
    except CorruptCheckpointError:
        file.blob.forget()
        raise
    catalog.format = catalog.format or backend.name
    return catalog


def refusal(file: Context) -> CheckpointError | None:
    """The error for a checkpoint format that is known and not read."""
    head = file.head
    if head.startswith((b"mgb0001", b"mgb0000")):
        return file.unsupported("in Megvii's closed mgb0001 format", "Dump the model again with open-source MegEngine.")
    if head.startswith(b"packed_model"):
        return file.unsupported("a MegEngine Lite packed model", "Open the graph dump that was packed.")
    if head[4:8] == b"PTMF":
        return file.unsupported("a PyTorch mobile flatbuffer", "Open the TorchScript file that it was made from.")
    if head[4:8] == b"TFL3":
        return file.unsupported("a TensorFlow Lite model", "Open the SavedModel that it was converted from.")
    if head.startswith(b"PK\3\4") and signatures.zip_prefix(file) + "archive_format" in file.zip.members:
        return file.unsupported(
            "a torch.export archive (.pt2)", "Save the model's state_dict() with torch.save instead."
        )
    if head.startswith(b"PK\3\4") and signatures.zip_prefix(file) + ".data/extern_modules" in file.zip.members:
        return file.unsupported("a torch.package archive", "Save the model's state_dict() with torch.save instead.")
    if head.startswith(b"version https://git-lfs"):
        return UnknownFormatError(f"{file.name} is a Git LFS pointer, not the checkpoint itself. Run `git lfs pull`.")
    return None


def is_web_page(file: Context) -> bool:
    return signatures.text_start(file)[:16].lower().startswith(_MARKUP)


def unrecognised(file: Context) -> UnknownFormatError:
    if not file.head:
        return UnknownFormatError(
            f"{file.name} is empty. The download or save that made it may have failed; do it again."
        )
    if is_web_page(file):
        advice = "It may be a sign-in or preview page: use the direct download link, with credentials if it needs them."
        return UnknownFormatError(f"{file.name} is an HTML page, not a checkpoint. {advice}")
    for magic, tool in (
        (b"BZh", "bzip2"),
        (b"\xfd7zXZ", "xz"),
        (b"\x28\xb5\x2f\xfd", "zstd"),
        (b"7z\xbc\xaf", "7-Zip"),
        (b"Rar!", "RAR"),
    ):
        if file.head.startswith(magic):
            return UnknownFormatError(f"{file.name} is compressed with {tool}. Unpack it first.")
    if _ZLIB.match(file.head):
        advice = "If joblib wrote it, dump it again with compress=0 or compress='gzip'."
        return UnknownFormatError(f"{file.name} is compressed with zlib. {advice}")
    if _GRAPH_DEF.match(file.head):
        return UnknownFormatError(f"{file.name} is a TensorFlow GraphDef. Open the checkpoint that it was frozen from.")
    advice = "Check that it is the right file and complete; a plugin can add a format."
    return UnknownFormatError(f"{file.name} is in no known checkpoint format (it starts {file.head[:16]!r}). {advice}")
