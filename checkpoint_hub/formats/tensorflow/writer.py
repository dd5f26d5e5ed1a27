"""Writes a v2 tensor bundle. No tensor is sliced: TensorFlow cannot join slices of every dtype."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from google.protobuf import text_format

from checkpoint_hub.engine.buffers import bytes_of
from checkpoint_hub.engine.contents import Contents
from checkpoint_hub.formats._common.wire import encode_varint
from checkpoint_hub.formats._messages.tensorflow_pb2 import BundleEntry, BundleHeader, CheckpointState, TensorShape
from checkpoint_hub.formats.tensorflow.bundle import data_file, string_checksums
from checkpoint_hub.formats.tensorflow.labels import OBJECT_GRAPH
from checkpoint_hub.formats.tensorflow.slices import DTYPES
from checkpoint_hub.formats.tensorflow.state import parse_state
from checkpoint_hub.formats.tensorflow.table import masked
from checkpoint_hub.formats.tensorflow.writer_graph import ATTRIBUTES, graph_key, graph_of
from checkpoint_hub.formats.tensorflow.writer_table import table_of
from checkpoint_hub.formats.writers import Writer
from checkpoint_hub.model.errors import OptionError, UnsupportedTensorError
from checkpoint_hub.model.info import TensorInfo
from checkpoint_hub.model.locations import Shape
from checkpoint_hub.storage.destination import Destination
from checkpoint_hub.storage.publishing import ShardLayout
from checkpoint_hub.storage.sink import Sink

#: The reader's table also has qint8, quint8, qint32, qint16 and quint16, as their plain integers.
_CODES = {dtype: code for code, dtype in DTYPES.items() if code not in (11, 12, 13, 15, 16)}
_STATE_FILE = "checkpoint"
_DEEPEST_ROUTE = 200


@lru_cache(maxsize=4096)
def _shape(shape: Shape) -> bytes:
    return TensorShape(dim=[TensorShape.Dim(size=size) for size in shape]).SerializeToString()


def _write_strings(items: list[bytes], sink: Sink) -> int:
    lengths, text = list(map(len, items)), b"".join(items)
    of_lengths, of_all = string_checksums(lengths, text)
    sink.write_all((b"".join(map(encode_varint, lengths)), of_lengths, text))
    return of_all


class _Stored(NamedTuple):
    key: str
    dtype: str
    shape: Shape
    offset: int
    size: int
    crc: int


class _Bundle(ShardLayout):
    """A shard's name follows from the prefix and the number of shards, so spare names mean empty shards at the end."""

    def __init__(self, prefix: str) -> None:
        self._prefix, self.index_name = prefix, f"{prefix}.index"
        self.shard_pattern = re.compile(re.escape(prefix) + r"\.data-\d{5,}-of-\d{5,}")

    def shard_names(self, shards: int, spare: int = 0) -> list[str]:
        return [data_file(self._prefix, shard, shards + spare) for shard in range(shards + spare)]

    def index(self, names: Sequence[str], receipts: Sequence[list[_Stored]]) -> bytes:
        items = {b"": BundleHeader(num_shards=len(names), version=BundleHeader.Version(producer=1)).SerializeToString()}
        for shard, receipt in enumerate(receipts):
            for key, dtype, shape, offset, size, crc in receipt:
                items[key.encode()] = BundleEntry(
                    dtype=_CODES[dtype], shape=_shape(shape), shard_id=shard, offset=offset, size=size, crc32c=crc
                ).SerializeToString()
        return table_of(items)


class BundleWriter(Writer):
    """Unless `object_graph` says otherwise, there is a graph if the names are those of a checkpoint that had one.

    Given as bytes, `object_graph` is a serialised graph for these very keys.
    """

    dtypes = _CODES
    always_indexed = True

    def __init__(self, object_graph: bool | bytes | None = None, state_file: bool = False) -> None:
        self._wants_graph, self._state_file = object_graph, state_file
        self._keys: dict[str, str] = {}
        self._graph: bytes | None = None

    def objection(self, info: TensorInfo) -> str | None:
        if info.name in ("", OBJECT_GRAPH) or info.name.startswith("\0"):
            return "the format reserves its name"
        parts = graph_key(info.name).split("/") if self._wants_graph is True and ATTRIBUTES not in info.name else ()
        if ATTRIBUTES in info.name and self._wants_graph in (None, True) and info.name.count("/") > _DEEPEST_ROUTE:
            return "its name is too deep for an object graph"
        return "its name is no route through an object graph" if "" in parts or len(parts) > _DEEPEST_ROUTE else None

    def prepare(self, contents: Contents, target: str) -> dict[str, Any]:
        names = [info.name for info in contents.infos]
        if isinstance(self._wants_graph, bytes):
            self._graph = self._wants_graph
            return {}
        had_graph = bool(names) and all(ATTRIBUTES in name for name in names)
        if not (had_graph if self._wants_graph is None else self._wants_graph):
            return {}
        self._keys, owners = {name: graph_key(name) for name in names}, dict[str, str]()
        for name, key in self._keys.items():
            if owners.setdefault(key, name) != name:
                raise UnsupportedTensorError(
                    f"Cannot write {target}: {owners[key]!r} and {name!r} are one place in an object graph. Rename one."
                )
        self._graph = graph_of(self._keys)
        return {"renamed": {name: key for name, key in self._keys.items() if name != key}}

    def layout(self, name: str) -> ShardLayout:
        return _Bundle(name)

    def write(self, contents: Contents, sink: Sink) -> list[_Stored]:
        receipt = []
        for info, runs in contents.elements(contents.infos):
            start, key = sink.position, self._keys.get(info.name, info.name)
            if info.dtype == "bytes":
                crc = _write_strings([item for run in runs for item in run], sink)
            else:
                crc = masked(sink.write_summed(map(bytes_of, runs), "crc32c"))
            receipt.append(_Stored(key, info.dtype, info.shape, start, sink.position - start, crc))
        if self._graph is not None and contents.shard == 0:
            start, crc = sink.position, _write_strings([self._graph], sink)
            receipt.append(_Stored(OBJECT_GRAPH, "bytes", (), start, sink.position - start, crc))
        return receipt

    def finish(self, destination: Destination, name: str) -> list[str]:
        if not self._state_file:
            return []
        state, prefix = CheckpointState(), name.encode()
        if destination.exists(_STATE_FILE):
            try:
                state = parse_state(destination.read(_STATE_FILE))
            except text_format.ParseError, ValueError:
                raise OptionError(
                    f"{destination.shown(name)} is written, but {destination.shown(_STATE_FILE)} is no state file and "
                    "was left alone. Move it away, and write again."
                ) from None
        kept = [path for path in state.all_model_checkpoint_paths if path != prefix]
        state = CheckpointState(model_checkpoint_path=prefix, all_model_checkpoint_paths=[*kept, prefix])
        destination.put(_STATE_FILE, text_format.MessageToString(state).encode())
        return [_STATE_FILE]
