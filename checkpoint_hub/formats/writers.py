"""What a writer is, and which one writes a format."""

from __future__ import annotations

import json
import posixpath
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from checkpoint_hub.model.errors import OptionError
from checkpoint_hub.model.info import TensorInfo
from checkpoint_hub.model.text import some
from checkpoint_hub.storage.destination import Destination
from checkpoint_hub.storage.publishing import ShardLayout
from checkpoint_hub.storage.sink import Sink

if TYPE_CHECKING:
    from checkpoint_hub.engine.contents import Contents

JSON_INDEX = ".index.json"


class Writer(ABC):
    """One is made for each job, from that format's own options. It is pickled if other processes write the shards."""

    dtypes: ClassVar[Collection[str]]
    keeps_ties: ClassVar[bool] = False
    #: Whether even one shard needs an index.
    always_indexed: ClassVar[bool] = False

    def dtype_fits(self, info: TensorInfo) -> bool:
        return info.dtype in self.dtypes

    def objection(self, info: TensorInfo) -> str | None:
        """Why this tensor's name or shape does not fit."""
        return None

    def keeps_scale(self, info: TensorInfo) -> bool:
        return False

    def keeps_value(self, key: str, value: Any) -> bool:
        """Whether there is room for this item of metadata."""
        return False

    def prepare(self, contents: Contents, target: str) -> dict[str, Any]:
        """See the whole checkpoint before anything is written. May raise. Returns further fields of the report."""
        return {}

    @abstractmethod
    def write(self, contents: Contents, sink: Sink) -> Any:
        """Write one file. What it returns is handed to the layout's `index`."""

    def layout(self, name: str) -> ShardLayout | None:
        """For a format that can be spread over files."""
        return None

    def finish(self, destination: Destination, name: str) -> list[str]:
        """Write any files that point at the finished checkpoint, and return their names."""
        return []


class JsonIndex(ShardLayout):
    """`model-00001-of-00002.ext` and so on, listed by `model.ext.index.json`. A receipt is `sizes` of a shard."""

    def __init__(self, name: str) -> None:
        self._stem, self._suffix = posixpath.splitext(name)
        self.index_name = name + JSON_INDEX
        self.shard_pattern = re.compile(rf"{re.escape(self._stem)}-\d{{5,}}-of-\d{{5,}}{re.escape(self._suffix)}")

    @staticmethod
    def sizes(contents: Contents) -> dict[str, int]:
        return {info.name: info.nbytes for info in contents.infos}

    def shard_names(self, shards: int, spare: int = 0) -> list[str]:
        return [f"{self._stem}-{at + 1:05d}-of-{shards + spare:05d}{self._suffix}" for at in range(shards)]

    def index(self, names: Sequence[str], receipts: Sequence[dict[str, int]]) -> bytes:
        homes = {tensor: name for name, sizes in zip(names, receipts, strict=True) for tensor in sizes}
        total = sum(sum(sizes.values()) for sizes in receipts)
        return (json.dumps({"metadata": {"total_size": total}, "weight_map": homes}, indent=2) + "\n").encode()


class Format(NamedTuple):
    module: str
    writer: str
    #: What a file is called when only its folder is given.
    usual_name: str
    suffixes: tuple[str, ...] = ()
    options: tuple[str, ...] = ()


FORMATS = {
    "safetensors": Format("safetensors", "SafetensorsWriter", "model.safetensors", (".safetensors",)),
    "torch": Format("torch", "TorchWriter", "pytorch_model.bin", (".pt", ".pth", ".bin")),
    "tf-bundle": Format("tensorflow", "BundleWriter", "model.ckpt", (".index",), ("object_graph", "state_file")),
    "pytorch1": Format("pytorch1", "ContainerWriter", "model.pt"),
    "megengine-graph": Format("megengine", "GraphWriter", "model.mge", (".mge",), ("like", "partial")),
    "pickle": Format("pickle", "PickleWriter", "model.pkl", (".pkl", ".pickle")),
    "adept": Format("adept", "AdeptWriter", "model.adept", (".adept",)),
    "npz": Format("numpy", "NpzWriter", "model.npz", (".npz",)),
}


def format_for(name: str, chosen: str | None, shown: str) -> str:
    """The format asked for, or else the one that the suffix stands for."""
    suffix = posixpath.splitext(name.removesuffix(JSON_INDEX))[1].lower()
    found = chosen or next((format for format, how in FORMATS.items() if suffix in how.suffixes), None)
    if found is None or found not in FORMATS:
        cause = f"{found!r} is no format that can be written" if found else "its suffix does not say which format"
        raise OptionError(f"Cannot write {shown}: {cause}. Pass format= (or --to) with one of {some(list(FORMATS))}.")
    return found


def writer_for(format: str, options: Mapping[str, Any]) -> Writer:
    how = FORMATS[format]
    if unknown := [option for option in options if option not in how.options]:
        raise OptionError(
            f"The {format} format has no option {some(unknown)}. It has {some([*how.options]) or 'none'}."
        )
    writer: Writer = getattr(import_module(f"checkpoint_hub.formats.{how.module}.writer"), how.writer)(**options)
    return writer
