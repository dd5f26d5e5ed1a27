"""Elements that are not stored as an array's are. numpy is imported only once something is decoded."""

from collections.abc import Iterable, Sequence
from math import prod

from checkpoint_hub.model.dtypes import ITEMSIZE, Array, numpy_dtype
from checkpoint_hub.model.locations import Decoded, Location, Record, Shape, Strided
from checkpoint_hub.storage.blob import MemoryBlob


def inline(data: bytes, name: str, checked: bool = False) -> Record:
    """Bytes that listing has parsed anyway."""
    return Record(MemoryBlob(data, name, checked), 0, len(data))


def dense(dtype: str, shape: Shape, record: Record, strides: Shape | None = None, big_endian: bool = False) -> Strided:
    """A tensor that must fill its record exactly."""
    if prod(shape) * ITEMSIZE[dtype] != record.size:
        raise ValueError(f"{record.size:,} bytes are stored for a {dtype} tensor of shape {shape[:32]}")
    return Strided(dtype, shape, record, 0, strides, big_endian)


def strings(items: Iterable[bytes]) -> Array:
    import numpy as np

    return np.fromiter(items, object)


def packed(
    dtype: str, shape: Shape, stored: Location, bits: int, values: Sequence[int] | None = None, rows: int = 1
) -> Decoded:
    """Elements of `bits` bits, low bits first, with each of `rows` starting on a new byte. Code c means `values[c]`."""
    length = prod(shape) // max(rows, 1)
    if stored.nbytes != rows * -(-length * bits // 8):
        raise ValueError(f"{stored.nbytes:,} bytes are stored for {prod(shape):,} elements of {bits} bits")

    def unpack(data: Array) -> Array:
        import numpy as np

        codes = np.arange(256)[:, None] >> np.arange(0, 8, bits) & (1 << bits) - 1
        table = (codes if values is None else np.array(values)[codes]).astype(np.uint8)
        wide = table.view(f"u{8 // bits}").reshape(-1)[data].view(np.uint8)
        return np.ascontiguousarray(wide.reshape(rows, wide.size // max(rows, 1))[:, :length]).view(numpy_dtype(dtype))

    return Decoded(dtype, shape, (stored,), unpack)


def varints(data: Array | memoryview, dtype: str) -> Array:
    """Packed protobuf varints, each cut to the width of `dtype` and taken as its bit pattern."""
    import numpy as np

    groups = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(groups < 0x80)
    lengths = np.diff(ends, prepend=-1)
    if lengths.sum() != groups.size or lengths.max(initial=0) > 10:
        raise ValueError("a varint is cut short or too long")
    values = np.zeros(ends.size, np.uint64)
    for place in range(lengths.max(initial=0)):
        longer = np.flatnonzero(lengths > place)
        values[longer] |= (groups[ends[longer] - lengths[longer] + 1 + place] & 0x7F).astype(np.uint64) << np.uint64(
            7 * place
        )
    return values.astype(f"u{ITEMSIZE[dtype]}").view(numpy_dtype(dtype))


def scattered(shape: Shape, indices: Sequence[Array], values: Array) -> Array:
    """The dense form of a sparse tensor. Repeated indices add up."""
    import numpy as np

    if any(axis.size and axis.min() < 0 for axis in indices):
        raise ValueError("an index is negative")
    if values.shape != (*values.shape[:1], *shape[len(indices) :]) or any(
        axis.shape != values.shape[:1] for axis in indices
    ):
        raise ValueError("its indices and values do not match")
    result = np.zeros(shape, values.dtype)
    if indices:
        np.add.at(result, tuple(indices), values)
    else:
        result += values.sum(0, values.dtype)
    return result
