"""A checkpoint-hub backend for IDX, the format of the MNIST files: a type, the sizes, then one big-endian array."""

import struct

from checkpoint_hub.plugin import Backend, Catalog, Context, Strided

DTYPES = {0x08: "uint8", 0x09: "int8", 0x0B: "int16", 0x0C: "int32", 0x0D: "float32", 0x0E: "float64"}
#: Two zero bytes, the type, the rank.
HEADER = struct.Struct(">HBB")


def recognises(file: Context) -> bool:
    return len(file.head) >= 8 and file.head[:2] == b"\0\0" and file.head[2] in DTYPES and 0 < file.head[3] <= 8


def describe(file: Context) -> Catalog:
    _, code, rank = HEADER.unpack_from(file.head)
    shape = struct.unpack_from(f">{rank}I", file.head, HEADER.size)
    start = HEADER.size + 4 * rank
    tensor = Strided(DTYPES[code], shape, file.record(start, file.size - start), big_endian=True)
    if tensor.nbytes != tensor.record.size:
        raise file.corrupt("its length does not fit its shape")
    catalog = Catalog()
    catalog.add("tensor", tensor)
    return catalog


backend = Backend("idx", recognises, describe)
