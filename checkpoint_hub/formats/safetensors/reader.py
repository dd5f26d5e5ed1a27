"""safetensors: the length of a JSON header, the header, then the tensors back to back."""

import struct
from math import prod
from operator import attrgetter
from typing import Any

import msgspec

from checkpoint_hub.formats._common.decoding import packed
from checkpoint_hub.formats.backend import Context
from checkpoint_hub.model.catalog import Catalog
from checkpoint_hub.model.dtypes import ITEMSIZE
from checkpoint_hub.model.locations import Record, Strided, raw_bytes

HEADER_LENGTH = struct.Struct("<Q")
DTYPES = {
    "BOOL": "bool", "U8": "uint8", "I8": "int8", "U16": "uint16", "I16": "int16", "U32": "uint32", "I32": "int32",
    "U64": "uint64", "I64": "int64", "F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64",
    "C64": "complex64", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "F8_E8M0": "float8_e8m0fnu",
    "F8_E4M3FNUZ": "float8_e4m3fnuz", "F8_E5M2FNUZ": "float8_e5m2fnuz",
}  # fmt: skip


class Entry(msgspec.Struct, gc=False):
    """`__metadata__` passes for one too, whatever its keys, so that one call decodes the whole header."""

    dtype: str = ""
    shape: tuple[int, ...] | str = "?"
    data_offsets: tuple[int, int] | str = ""


class _Extras(msgspec.Struct):
    metadata: dict[str, Any] | None = msgspec.field(name="__metadata__", default=None)


_HEADER, _EXTRAS = msgspec.json.Decoder(dict[str, Entry | None]), msgspec.json.Decoder(_Extras)


def describe(file: Context) -> Catalog:
    (length,) = HEADER_LENGTH.unpack_from(file.head)
    text = file.read(HEADER_LENGTH.size, length)
    header: dict[str, Any] = _HEADER.decode(text)
    catalog = Catalog()
    if header.pop("__metadata__", None):
        catalog.metadata = _EXTRAS.decode(text).metadata or {}
    blob, base, entries = file.blob, HEADER_LENGTH.size + length, header.values()
    ranks = map(len, map(attrgetter("shape"), entries))
    file.limits.check("max_rank", max(ranks, default=0), file.name, "the rank of a tensor")
    for name, entry in header.items():
        (start, stop), dtype = entry.data_offsets, DTYPES.get(entry.dtype)
        record = Record(blob, base + start, stop - start)
        if dtype and prod(entry.shape) * ITEMSIZE[dtype] == stop - start and entry.shape != "":
            catalog.tensors[name] = Strided(dtype, entry.shape, record)
        elif dtype:
            raise file.corrupt(f"the {record.size:,} bytes of tensor {name!r} do not fit its shape and dtype")
        elif entry.dtype == "F4":
            catalog.tensors[name] = packed("float4_e2m1fn", entry.shape, raw_bytes(record), 4)
        else:
            catalog.skip(name, f"its dtype {entry.dtype!r} is not supported")
    _check_coverage(file, [entry.data_offsets for entry in entries], base)
    return catalog


def _check_coverage(file: Context, ranges: list[tuple[int, int]], base: int) -> None:
    """The format has no checksum, but its tensors must tile the data."""
    end = 0
    for start, stop in sorted(ranges):
        if start != end or stop < start:
            raise file.corrupt("its tensors overlap or leave a gap")
        end = stop
    file.blob.check_range(base, end, "its tensor data")
    if base + end < file.size:
        raise file.corrupt(f"{file.size - base - end:,} bytes after its last tensor belong to none")
