"""What both checkpoint versions share: dtypes, and the keys under which slices of a tensor are stored."""

from collections.abc import Iterable
from typing import Any

from checkpoint_hub.model.locations import Shape

#: The quantised types are plain integers: the file has no scale for them.
DTYPES = {
    1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 7: "bytes", 8: "complex64", 9: "int64",
    10: "bool", 11: "int8", 12: "uint8", 13: "int32", 14: "bfloat16", 15: "int16", 16: "uint16", 17: "uint16",
    18: "complex128", 19: "float16", 22: "uint32", 23: "uint64", 24: "float8_e5m2", 25: "float8_e4m3fn",
    26: "float8_e4m3fnuz", 27: "float8_e4m3b11fnuz", 28: "float8_e5m2fnuz", 29: "int4", 30: "uint4", 31: "int2",
    32: "uint2", 33: "float4_e2m1fn",
}  # fmt: skip
_OPAQUE = {20: "a resource handle", 21: "a variant, an opaque C++ object such as an iterator's state"}


def why_no_array(dtype: int) -> str:
    return f"it is {_OPAQUE[dtype]}" if dtype in _OPAQUE else f"its dtype number {dtype} is unknown"


def _signed(value: int) -> bytes:
    """OrderedCode's signed number: as many leading bits flipped as it has bytes."""
    size = max(value, ~value).bit_length() // 7 + 1
    flips = ((1 << size) - 1) << (7 * size)
    return ((value & (1 << 8 * size) - 1) ^ flips).to_bytes(size, "big")


def slice_key(name: bytes, extents: Iterable[Any]) -> bytes:
    """An extent with no length spans its axis, and is spelled -1."""
    numbers = [
        number for extent in extents for number in (extent.start, extent.length if extent.HasField("length") else -1)
    ]
    escaped = b"\xff\0".join(part.replace(b"\0", b"\0\xff") for part in name.split(b"\xff"))
    rank = bytes([1, len(numbers) // 2]) if numbers else b"\0"
    return b"\0" + escaped + b"\0\1" + rank + b"".join(map(_signed, numbers))


def slice_box(extents: Iterable[Any], shape: Shape) -> tuple[Shape, Shape]:
    """A slice's origin and shape."""
    pairs = list(zip(extents, shape, strict=True))
    return tuple(at.start for at, _ in pairs), tuple(at.length if at.HasField("length") else size for at, size in pairs)
