"""numpy's basic indexing, applied to a location so that only the wanted bytes are fetched."""

import operator
from bisect import bisect_left
from typing import Any, NamedTuple

from checkpoint_hub.engine.buffers import copied
from checkpoint_hub.model.dtypes import ITEMSIZE, Array
from checkpoint_hub.model.locations import (
    Assembled,
    Decoded,
    Deferred,
    Location,
    Shape,
    Strided,
    c_strides,
    checked_strides,
)


class Selection(NamedTuple):
    #: The positions wanted on each axis, ascending.
    box: tuple[range, ...]
    reversed_axes: tuple[int, ...]
    shape: Shape

    def finish(self, boxed: Array) -> Array:
        """From the contents of `box` to what the index asked for."""
        if self.reversed_axes:
            boxed = copied(
                boxed[tuple(slice(None, None, -1 if axis in self.reversed_axes else 1) for axis in range(boxed.ndim))]
            )
        return boxed.reshape(self.shape)


def selection(index: Any, shape: Shape) -> Selection:
    items = list(index) if isinstance(index, tuple) else [index]
    dots = [at for at, item in enumerate(items) if item is ...]
    used = sum(item is not None for item in items) - len(dots)
    if used > len(shape) or len(dots) > 1:
        raise IndexError(f"this index does not fit a tensor of shape {shape}")
    at = dots[0] if dots else len(items)
    items[at : at + 1] = [slice(None)] * (len(shape) - used)
    box: list[range] = []
    reversed_axes, result = [], []
    for item in items:
        if item is None:
            result.append(1)
            continue
        size = shape[len(box)]
        if isinstance(item, slice):
            positions = range(size)[item]
            result.append(len(positions))
        elif isinstance(item, bool) or not hasattr(item, "__index__") or getattr(item, "ndim", 0) != 0:
            raise IndexError("read takes integers, slices, ... and None. For lists and masks, index the whole array")
        elif -size <= (position := operator.index(item)) < size:
            positions = range(position % size, position % size + 1)
        else:
            raise IndexError(f"index {position} is out of bounds for axis {len(box)} of size {size}")
        if positions.step < 0 and len(positions) > 1:
            reversed_axes.append(len(box))
        box.append(positions[::-1] if positions.step < 0 else positions)
    return Selection(tuple(box), tuple(reversed_axes), tuple(result))


def cut(array: Array, box: tuple[range, ...]) -> Array:
    return copied(array[(*(slice(axis.start, axis.stop, axis.step) if axis else slice(0) for axis in box), ...)])


def narrow(location: Location, box: tuple[range, ...]) -> Location:
    shape = tuple(map(len, box))
    if shape == location.shape:
        return location
    if 0 in shape:
        return Assembled(location.dtype, shape, [])
    if isinstance(location, Strided):
        old = location.strides or c_strides(location.shape)
        skipped = sum(axis.start * stride for axis, stride in zip(box, old, strict=True))
        strides = checked_strides(shape, tuple(axis.step * stride for axis, stride in zip(box, old, strict=True)))
        offset = location.offset + skipped * ITEMSIZE[location.dtype]
        return Strided(location.dtype, shape, location.record, offset, strides, location.big_endian, partial=True)
    if isinstance(location, Assembled):
        boxes = []
        for origin, part in location.boxes:
            hits = [
                (bisect_left(axis, start), bisect_left(axis, start + size))
                for axis, start, size in zip(box, origin, part.shape, strict=True)
            ]
            if all(first < stop for first, stop in hits):
                inner = (axis[first:stop] for axis, (first, stop) in zip(box, hits, strict=True))
                local = tuple(
                    range(axis.start - start, axis.stop - start, axis.step)
                    for axis, start in zip(inner, origin, strict=True)
                )
                boxes.append((tuple(first for first, _ in hits), narrow(part, local)))
        return Assembled(location.dtype, shape, boxes)
    if isinstance(location, Deferred):
        if location.resolved is not None:
            return narrow(location.resolved, box)
        return Deferred(location.dtype, shape, _narrowed_later, (location, box))
    return Decoded(location.dtype, shape, (location,), lambda whole: cut(whole, box))


def _narrowed_later(keys: list[tuple[Deferred, tuple[range, ...]]]) -> list[Location]:
    resolve_deferred([location for location, _ in keys])
    return [narrow(location, box) for location, box in keys]


def resolve_deferred(locations: list[Deferred]) -> None:
    batches: dict[Any, list[Deferred]] = {}
    for location in dict.fromkeys(locations):
        if location.resolved is None:
            batches.setdefault(location.resolve, []).append(location)
    for resolve, batch in batches.items():
        for location, found in zip(batch, resolve([location.key for location in batch]), strict=True):
            location.resolved = found
