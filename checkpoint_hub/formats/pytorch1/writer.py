"""Writes a version 2 container with the last kind of index: JSON, a table of tensors, and source for each module."""

import json
from typing import Any

from checkpoint_hub.engine.contents import Contents
from checkpoint_hub.formats._common.model_json import DTYPES
from checkpoint_hub.formats.pytorch1.records import RecordWriter
from checkpoint_hub.formats.writers import Writer
from checkpoint_hub.model.dtypes import is_floating
from checkpoint_hub.model.info import TensorInfo
from checkpoint_hub.model.locations import c_strides
from checkpoint_hub.storage.sink import Sink

_CODES = {dtype: code for code, dtype in DTYPES.items()}
#: The source of a module without methods.
_NO_METHODS = b"op_version_set = 0\n"
#: The index nests as deep as a name has parts, and JSON parsers recurse.
_DEEPEST = 100


def _reference(key: int, size: int) -> dict[str, str]:
    return {"key": str(key), "size": str(size)}


def _table_entry(info: TensorInfo, key: int, is_buffer: bool) -> dict[str, Any]:
    """64-bit numbers are text, and empty lists are left out."""
    axes = {"dims": list(map(str, info.shape)), "strides": list(map(str, c_strides(info.shape)))} if info.shape else {}
    return axes | {
        "offset": "0",
        "requiresGrad": is_floating(info.dtype) and not is_buffer,
        "dataType": _CODES[info.dtype],
        "data": _reference(key, info.nbytes),
    }


class ContainerWriter(Writer):
    dtypes = _CODES
    keeps_ties = True

    def objection(self, info: TensorInfo) -> str | None:
        return f"its name has more than {_DEEPEST} parts" if info.name.count(".") >= _DEEPEST else None

    def keeps_value(self, key: str, value: Any) -> bool:
        return key == "buffers" and type(value) is list and all(type(name) is str for name in value)

    def write(self, contents: Contents, sink: Sink) -> None:
        records, buffers = RecordWriter(sink), set(contents.metadata.get("buffers", ()))
        source = _reference(records.write(_NO_METHODS), len(_NO_METHODS))
        keys = {
            info.name: records.write_pieces(pieces, info.nbytes) for info, pieces in contents.payloads(contents.untied)
        }
        modules: dict[tuple[str, ...], dict[str, Any]] = {}

        def module(path: tuple[str, ...]) -> dict[str, Any]:
            if path not in modules:
                modules[path] = {"name": "".join(path[-1:]), "torchscriptArena": source, "optimize": True}
                if path:
                    module(path[:-1]).setdefault("submodules", []).append(modules[path])
            return modules[path]

        table: list[dict[str, Any]] = []
        for info in contents.infos:
            *path, name = info.name.split(".")
            parameter = {"isBuffer": info.name in buffers, "tensorId": str(len(table)), "name": name}
            module(tuple(path)).setdefault("parameters", []).append(parameter)
            table.append(_table_entry(info, keys[info.tied_to or info.name], info.name in buffers))
        model = {"protoVersion": "1", "mainModule": module(()), "producerName": "checkpoint-hub"}
        records.write(json.dumps(model | ({"tensors": table} if table else {}), separators=(",", ":")).encode())
        records.close()
