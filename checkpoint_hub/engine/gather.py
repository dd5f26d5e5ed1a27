"""Segments for the cases in which a tensor is not simply a run of bytes with a buffer of its own."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from checkpoint_hub.engine.buffers import allocate, bytes_of, copy_into
from checkpoint_hub.engine.planner import Segment
from checkpoint_hub.model.dtypes import Array
from checkpoint_hub.model.locations import Record, Shape, Strided, c_strides, checked_strides, element_span
from checkpoint_hub.storage.blob import MIB

#: A strided tensor passes through scratch memory in bands of about this size.
_BAND = 1 * MIB
#: Overlapping views up to this size are served by one thread; larger ones are fetched in parallel first.
_LARGEST_SCRATCH = 4 * MIB


class _Band(NamedTuple):
    start: int
    size: int
    strides: Shape
    target: Array

    @property
    def direct(self) -> bool:
        return self.target.flags.c_contiguous and checked_strides(self.target.shape, self.strides) is None


def _bands(start: int, strides: Shape, target: Array, gap: int | None) -> Iterator[_Band]:
    """Cut a view along its outermost axis. With `gap`, longer holes than that are left unread."""
    shape, width = target.shape, target.itemsize
    whole = _Band(start, element_span(shape, strides) * width, strides, target)
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    if not axes or whole.direct:
        yield whole
        return
    axis = max(axes, key=strides.__getitem__)
    step = strides[axis] * width
    hole = step - (whole.size - (shape[axis] - 1) * step)
    sparse = gap is not None and hole > gap
    if hole < 0 or (whole.size <= _BAND and not sparse):
        yield whole
        return
    rows = 1 if sparse else max(_BAND // step, 1)
    if axis == len(shape) - 1 and not sparse:
        # A transposed band should fill whole cache lines of the result.
        rows = max(rows, min(32, _LARGEST_SCRATCH // step))
    for row in range(0, shape[axis], rows):
        part = target[(*[slice(None)] * axis, slice(row, row + rows))]
        if rows == 1:
            yield from _bands(start + row * step, strides, part, gap)
        else:
            yield _Band(start + row * step, element_span(part.shape, strides) * width, strides, part)


def _scatter(bands: Sequence[_Band], start: int, data: memoryview) -> None:
    for band in bands:
        target = band.target
        strides = [
            stride * target.itemsize if size > 1 else 0 for size, stride in zip(target.shape, band.strides, strict=True)
        ]
        copy_into(target, np.ndarray(target.shape, target.dtype, data, band.start - start, strides))


def segments_for(
    views: Sequence[tuple[Strided, Array]], checked: Record | None, afterwards: list[Callable[[], None]]
) -> Iterator[Segment]:
    """Segments that fill each array from its view of one record, fetching no byte twice."""
    bands: list[_Band] = []
    for view, target in views:
        record = view.record
        gap = None if checked or record.blob.profile.span is None else record.blob.profile.gap
        bands += _bands(record.offset + view.offset, view.strides or c_strides(view.shape), target, gap)
    bands.sort(key=lambda band: (band.start, -band.size, not band.direct))
    groups: list[tuple[list[_Band], int]] = []
    for band in bands:
        group, stop = groups.pop() if groups and band.start < groups[-1][1] else ([], 0)
        group.append(band)
        groups.append((group, max(stop, band.start + band.size)))
    for group, stop in groups:
        start, size = group[0].start, stop - group[0].start
        if group[0].direct and group[0].size == size:
            buffer, group = bytes_of(group[0].target), group[1:]
        elif size > _LARGEST_SCRATCH:
            buffer = allocate(size)
        else:
            yield start, size, partial(_scatter, group, start), checked
            continue
        yield start, size, buffer, checked
        afterwards += (partial(_scatter, [band], start, buffer) for band in group)
