"""Adept's flat list of named blocks. It has no magic, and two layouts that only their lengths tell apart."""

import struct
from collections.abc import Iterator, Mapping
from math import prod
from typing import Any, NamedTuple

from checkpoint_hub.formats._common.cursor import Cursor
from checkpoint_hub.formats._common.decoding import dense
from checkpoint_hub.formats.backend import Context
from checkpoint_hub.formats.signatures import ADEPT_BLOCK
from checkpoint_hub.model.catalog import Catalog
from checkpoint_hub.model.dtypes import ITEMSIZE
from checkpoint_hub.model.errors import OptionError
from checkpoint_hub.model.locations import Location, Record, Shape, raw_bytes
from checkpoint_hub.model.text import some

DTYPES = ("float32", "float64", "int32", "uint32", "int8", "uint8", "bool")
#: dtype, rank.
TYPED_VALUE = struct.Struct("<II")
_U64 = struct.Struct("<Q")
_MOST_AXES = 64
#: Enough of a value to hold any typed header.
_VALUE_HEAD = TYPED_VALUE.size + _U64.size * (_MOST_AXES + 1)


class _Value(NamedTuple):
    layout: str
    #: Bytes before the elements.
    header: int
    dtype: str = "uint8"
    shape: Shape = ()


def _value(head: bytes, size: int) -> _Value | None:
    if size in (1, 4, 8):
        return _Value("untyped", 0)
    if len(head) < _U64.size:
        return None
    code, rank = TYPED_VALUE.unpack_from(head)
    header = TYPED_VALUE.size + _U64.size * (rank + 1)
    if code < len(DTYPES) and rank and header <= len(head):
        *shape, stored = struct.unpack_from(f"<{rank + 1}Q", head, TYPED_VALUE.size)
        if stored == size - header == prod(shape) * ITEMSIZE[DTYPES[code]]:
            return _Value("typed", header, DTYPES[code], tuple(shape))
    return _Value("untyped", _U64.size) if _U64.unpack_from(head)[0] == size - _U64.size else None


def layout_of(file: Context) -> str | None:
    """Judged by the first block. A scalar is weak evidence, so the blocks after one count too."""
    head, at = file.head, 0
    while at + ADEPT_BLOCK.size <= len(head):
        size, name_length = ADEPT_BLOCK.unpack_from(head, at)
        start = at + ADEPT_BLOCK.size + name_length
        value = _value(head[start : min(start + _VALUE_HEAD, at + size)], at + size - start)
        if value is None or value.header:
            return value and value.layout
        at += size
    return "untyped" if at == file.size or len(head) < file.size else None


def _blocks(file: Context) -> Iterator[tuple[str, _Value, Record]]:
    cursor = Cursor(file)
    while cursor.position < file.size:
        size, name_length = cursor.unpack(ADEPT_BLOCK)
        file.limits.check("max_name_length", name_length, file.name, "the length of a name")
        name, size = cursor.take(name_length).decode(), size - ADEPT_BLOCK.size - name_length
        cursor.ensure(_VALUE_HEAD)
        value = _value(cursor.data[cursor.at : cursor.at + min(size, _VALUE_HEAD)], size)
        if value is None:
            raise file.corrupt(f"the lengths in the block of {name!r} disagree")
        yield name, value, file.record(cursor.skip(size) + value.header, size - value.header)


def _by_schema(file: Context, name: str, entry: Mapping[str, Any], record: Record) -> Location:
    try:
        dtype = entry["dtype"]
        return dense(getattr(dtype, "__name__", str(dtype)), tuple(map(int, entry["shape"])), record)
    except KeyError, OverflowError, TypeError, ValueError:
        advice = "Give it as {'dtype': 'float32', 'shape': [2, 3]}, with a size that matches."
        raise OptionError(
            f"{file.name}: the schema of {name!r} does not fit its {record.size:,} bytes. {advice}"
        ) from None


def describe(file: Context) -> Catalog:
    layout, schema = layout_of(file), file.options.get("schema") or {}
    catalog = Catalog(metadata={"layout": layout})
    for name, value, record in _blocks(file):
        if value.layout != layout:
            raise file.corrupt(f"the block of {name!r} is not laid out like the first")
        if name in catalog.tensors:
            catalog.skip(name, "an earlier block has the same name, and Adept reads that one")
        elif layout == "typed":
            catalog.add(name, dense(value.dtype, value.shape, record))
        else:
            catalog.add(name, _by_schema(file, name, schema[name], record) if name in schema else raw_bytes(record))
    if unknown := [name for name in schema if name not in catalog.tensors]:
        raise OptionError(
            f"{file.name} has no {some(unknown)}, which the schema names. Open it without one to see its names."
        )
    return catalog
