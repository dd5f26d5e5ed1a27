"""The four kinds of index that the last record may hold."""

import base64
import json
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

from checkpoint_hub.formats._common import wire
from checkpoint_hub.formats._common.model_json import add_tensor, modules, table_entries, view
from checkpoint_hub.formats.backend import Context
from checkpoint_hub.formats.pytorch1.records import FRAME_SIZE, UNIT, Container, next_key
from checkpoint_hub.model.catalog import Catalog
from checkpoint_hub.model.locations import Record, raw_bytes

_ONNX_MARK, _JSON_MARK = b"THIS PROTO IS NOT STANDARD ONNX", b'"mainModule"'
_ONNX_DTYPES = {1: "float32", 11: "float64", 10: "float16", 2: "uint8", 3: "int8", 5: "int16", 6: "int32", 7: "int64"}


class _Index:
    def __init__(self, file: Context, container: Container) -> None:
        self._file, self._container = file, container
        self.catalog = Catalog(metadata={"container_version": container.version, "index": None})
        self._records: dict[int, Record] = {}
        self._constants = count()

    def _record(self, key: int, size: int | None = None) -> Record:
        """Where the index gives no size, the record's own frame is read with the first batch."""
        if key not in self._records:
            self._container.check_key(key, size or 0)
            self._records[key] = Record(
                self._file.blob, key + UNIT, size or 0, locate=self._measure if size is None else None
            )
        return self._records[key]

    def _measure(self, records: list[Record]) -> None:
        frames = self._file.blob.read_ranges([(record.offset - UNIT, FRAME_SIZE) for record in records])
        for record, frame in zip(records, frames, strict=True):
            record.size, record.locate = self._container.size_at(record.offset - UNIT, frame), None

    def read_bare(self) -> None:
        for key, size in self._container.walk():
            self.catalog.add(str(key), raw_bytes(self._record(key, size)))

    def read_onnx(self, data: bytes) -> None:
        graph = _parse_model(data).graph
        for tensor in graph.param:
            self._add_onnx(wire.text(tensor.name), tensor, tensor.ints[2:])
        self._add_constants(graph)
        self.catalog.metadata |= {
            "index": "onnx",
            "buffers": [wire.text(tensor.name) for tensor in graph.param if tensor.ints[0]],
        }

    def _add_onnx(self, name: str, tensor: Any, numbers: list[int]) -> None:
        key, offset, *strides = numbers
        if tensor.dtype in _ONNX_DTYPES:
            self.catalog.add(
                name, view(_ONNX_DTYPES[tensor.dtype], tuple(tensor.dims), self._record(key), offset, tuple(strides))
            )
        else:
            self.catalog.skip(name, f"its dtype number {tensor.dtype} is unknown")

    def _add_constants(self, graph: Any) -> None:
        for tensor in _constants(graph):
            self._add_onnx(f"CONSTANTS.c{next(self._constants)}", tensor, tensor.ints)

    def _add_json(self, name: str, tensor: Mapping[str, Any]) -> None:
        if "data" in tensor:
            add_tensor(
                self.catalog,
                name,
                tensor,
                tensor,
                self._record(int(tensor["data"]["key"]), int(tensor["data"]["size"])),
            )
        else:
            place = tensor["externalData"]
            add_tensor(
                self.catalog, name, tensor, place, self._record(int(place["recordId"]), int(place["recordSize"]))
            )

    def read_json(self, model: Mapping[str, Any]) -> None:
        tree = list(modules(model, self._file))
        parameters = [
            (prefix + parameter["name"], parameter)
            for prefix, module in tree
            for parameter in module.get("parameters", ())
        ]
        table = model.get("tensors", ())
        if any("externalData" in tensor for tensor in table):
            kind = "json-table"
        else:
            kind = "json-source" if table or "torchscriptArena" in model["mainModule"] else "json-inline"
        if kind == "json-inline":
            for name, parameter in parameters:
                self._add_json(name, parameter["tensor"])
            for method in (method for _, module in tree for method in module.get("methods", ())):
                self._add_constants(_parse_model(base64.b64decode(method["onnxProto"])).graph)
        else:
            for name, tensor in table_entries(model, self._file, by_name=kind == "json-table"):
                self._add_json(name, tensor)
        self.catalog.metadata |= {
            "index": kind,
            "buffers": [name for name, parameter in parameters if parameter.get("isBuffer")],
        }
        arenas = {
            f"code/{prefix or '__main__.'}py": module["torchscriptArena"]
            for prefix, module in tree
            if "torchscriptArena" in module
        }

        def code() -> dict[str, str]:
            texts = self._file.read_ranges(
                [(int(arena["key"]) + UNIT, int(arena["size"])) for arena in arenas.values()]
            )
            return {name: text.decode() for name, text in zip(arenas, texts, strict=True)}

        self.catalog.code = self._file.lazily("its script source", code)


def _parse_model(data: bytes) -> Any:
    from checkpoint_hub.formats._messages.pytorch1_pb2 import Model

    return Model.FromString(data)


def _constants(graph: Any) -> Iterator[Any]:
    for attribute in (attribute for node in graph.node for attribute in node.attr):
        yield from [attribute.t] * attribute.HasField("t")
        yield from attribute.tensors
        for body in (*[attribute.g] * attribute.HasField("g"), *attribute.graphs):
            yield from _constants(body)


def describe(file: Context) -> Catalog:
    container = Container(file.blob)
    index = _Index(file, container)
    if container.is_empty:
        return index.catalog
    key = container.last_key
    container.check_key(key)
    # The last record may be a large tensor, so only its start is looked at first.
    start = file.read(key, min(container.footer - key, 1 << 18))
    size = container.size_at(key, start[:FRAME_SIZE])
    if next_key(key, size) != container.footer:
        raise file.corrupt("its footer does not point at its last record")
    text = start[UNIT : UNIT + size]
    is_onnx, is_json = _ONNX_MARK in text[:96], text.lstrip().startswith(b"{") and _JSON_MARK in text
    if is_onnx or is_json:
        text += file.read(key + UNIT + len(text), size - len(text))
    if is_onnx:
        index.read_onnx(text)
    elif is_json and "mainModule" in (model := json.loads(text)):
        index.read_json(model)
    else:
        index.read_bare()
    return index.catalog
