"""Where a tensor's bytes lie. Backends make these; the engine reads them.

They are msgspec structs because a catalog may hold a million, and these are the cheapest objects to build.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from math import prod
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from checkpoint_hub.model.dtypes import ITEMSIZE, Array

if TYPE_CHECKING:
    from checkpoint_hub.storage.blob import Blob

type Shape = tuple[int, ...]
type Algorithm = Literal["crc32", "crc32c"]


class Record(Struct, eq=False):
    """A run of bytes with at most one checksum. Tensors that share a storage share the object."""

    blob: Blob
    offset: int
    size: int
    checksum: int | None = None
    algorithm: Algorithm = "crc32"
    #: While set, `blob` and `offset` are provisional: the engine calls it on a batch of records to have them filled in.
    locate: Callable[[list[Record]], None] | None = None
    #: Where the checksum also covers a header that listing has read, its value after that header.
    seed: int = 0

    def seed_at(self, offset: int) -> int:
        """What to start from for a piece at `offset` in the blob."""
        return self.seed if offset == self.offset else 0


class Location(Struct, eq=False):
    dtype: str
    shape: Shape

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * ITEMSIZE[self.dtype]


class Strided(Location):
    """Elements in a record, from `offset` bytes in. `strides` count elements; None means C order."""

    record: Record
    offset: int = 0
    strides: Shape | None = None
    big_endian: bool = False
    #: Part of a tensor: the rest of its record is not fetched, so its checksum is not checked.
    partial: bool = False

    @property
    def span(self) -> int:
        """Bytes from the first element to the end of the last."""
        if self.strides is None:
            return self.nbytes
        return element_span(self.shape, self.strides) * ITEMSIZE[self.dtype]


class Assembled(Location):
    """Boxes that tile the shape, each an origin and its contents. `assemble` checks the tiling."""

    boxes: Sequence[tuple[Shape, Location]]


class Decoded(Location):
    """A new array that `decode` computes from the contents of `inputs`, which it must not change or return."""

    inputs: Sequence[Location]
    decode: Callable[..., Array]
    #: Whether `decode` checks a checksum of its own.
    checks: bool = False


class Deferred(Location):
    """Found at the first read: `resolve` turns a batch of keys into locations."""

    resolve: Callable[[list[Any]], Sequence[Location]]
    key: Any
    resolved: Location | None = None


def raw_bytes(record: Record) -> Strided:
    return Strided("uint8", (record.size,), record)


def element_span(shape: Shape, strides: Shape) -> int:
    if 0 in shape:
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def c_strides(shape: Shape) -> Shape:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


@lru_cache(maxsize=4096)
def checked_strides(shape: Shape, strides: Shape) -> Shape | None:
    """`strides`, or None where they amount to C order."""
    if len(shape) != len(strides) or not all(type(number) is int and number >= 0 for number in (*shape, *strides)):
        raise ValueError("a shape and its strides must be equally many whole numbers, none negative")
    expected = 1
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if size != 1 and stride != expected:
            return None if 0 in shape else strides
        expected = min(expected * size, 1 << 64)
    return None


def parts(location: Location) -> Sequence[Location]:
    """The locations that this one is made from."""
    if isinstance(location, Assembled):
        return [part for _, part in location.boxes]
    if isinstance(location, Decoded):
        return location.inputs
    if isinstance(location, Deferred) and location.resolved is not None:
        return (location.resolved,)
    return ()


def leaves(locations: Iterable[Location]) -> list[Strided]:
    found: list[Strided] = []
    for location in locations:
        if type(location) is Strided:
            found.append(location)
        else:
            found += leaves(parts(location))
    return found


def has_checksum(location: Location) -> bool:
    if isinstance(location, Strided):
        return location.record.checksum is not None or location.record.blob.has_checksum
    if isinstance(location, Decoded) and (location.checks or not location.inputs):
        return location.checks
    return all(map(has_checksum, parts(location)))


def assemble(dtype: str, shape: Shape, boxes: Sequence[tuple[Shape, Location]]) -> Location:
    """Join boxes, refusing gaps and overlaps: either would hand out memory that nothing was read into."""
    boxes = [(origin, part) for origin, part in boxes if 0 not in part.shape]
    if [(origin, part.dtype, part.shape) for origin, part in boxes] == [((0,) * len(shape), dtype, shape)]:
        return boxes[0][1]
    # Boxes tile a whole exactly when their signed corners cancel down to the corners of the whole.
    cut_axes = sorted(
        {axis for _, part in boxes for axis, size in enumerate(part.shape) if (size,) != shape[axis : axis + 1]}
    )
    if len(cut_axes) > 8:
        raise ValueError("its slices cut more than 8 axes")
    corners: dict[Shape, int] = {}
    whole = [] if 0 in shape else [((0,) * len(shape), Location(dtype, shape), -1)]
    for origin, part, sign in [*((origin, part, 1) for origin, part in boxes), *whole]:
        extents = list(zip(origin, part.shape, shape, strict=True))
        if part.dtype != dtype or not all(0 <= start < start + size <= full for start, size, full in extents):
            raise ValueError("a slice does not fit its tensor")
        signed: list[tuple[Shape, int]] = [((), sign)]
        for start, size, _ in (extents[axis] for axis in cut_axes):
            signed = [
                ((*at, edge), flip * weight) for at, weight in signed for edge, flip in ((start, 1), (start + size, -1))
            ]
        for corner, weight in signed:
            corners[corner] = corners.get(corner, 0) + weight
    if any(corners.values()):
        raise ValueError("its slices overlap or leave a gap")
    return Assembled(dtype, shape, boxes)
