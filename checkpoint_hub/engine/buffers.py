"""Memory for results. Faulting in fresh pages costs more than reading them, so huge pages are asked for."""

import mmap
import weakref
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate, product
from typing import Any

import numpy as np

from checkpoint_hub.model.dtypes import Array

_HUGE_PAGE = 2 << 20
_ALIGNMENT = 64
_TILE = 256


def allocate(size: int) -> memoryview:
    """Writable bytes, aligned for any dtype, which are freed with the last array that views them."""
    if size < _HUGE_PAGE or not hasattr(mmap, "MADV_HUGEPAGE"):
        block = np.empty(size + _ALIGNMENT, np.uint8)
        start = -block.ctypes.data % _ALIGNMENT
        return block.data[start : start + size]
    try:
        pages = mmap.mmap(-1, size + _HUGE_PAGE, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except (OSError, OverflowError):
        raise MemoryError from None
    start = -np.frombuffer(pages, np.uint8).ctypes.data % _HUGE_PAGE
    # Whole huge pages only: one over the tail would be resident but unused. Some kernels have none.
    with suppress(OSError):
        pages.madvise(mmap.MADV_HUGEPAGE, start, size - size % _HUGE_PAGE)
    return memoryview(pages)[start : start + size]


def allocate_all(sizes: Sequence[int]) -> list[memoryview]:
    """A buffer of each size. Small ones share slabs, so that they get huge pages too."""
    buffers = []
    left = sum(size + _ALIGNMENT for size in sizes if size < _HUGE_PAGE)
    slab, used, room = memoryview(bytearray()), 0, 0
    for size in sizes:
        if size >= _HUGE_PAGE:
            buffers.append(allocate(size))
            continue
        if used + size > room:
            # At least 8 fit in a slab, so little is wasted; an array keeps at most 16 MiB alive.
            room = min(left, _HUGE_PAGE * (1 + 8 * size // _HUGE_PAGE))
            slab, used = allocate(room), 0
        buffers.append(slab[used : used + size])
        used += (size + _ALIGNMENT - 1) & -_ALIGNMENT
        left -= size + _ALIGNMENT
    return buffers


class Recycler:
    """`allocate_all` for a stream of batches. A slab is used again once no array views it, which spares clearing it."""

    def __init__(self, slab_size: int) -> None:
        self._size = slab_size + _HUGE_PAGE
        self._free: list[memoryview] = []

    def allocate_all(self, sizes: Sequence[int]) -> list[memoryview]:
        *starts, total = accumulate(((size + _ALIGNMENT - 1) & -_ALIGNMENT for size in sizes), initial=0)
        if not _HUGE_PAGE <= total <= self._size:
            return allocate_all(sizes)
        slab = self._free.pop() if self._free else allocate(self._size)
        lease = np.frombuffer(slab, np.uint8)
        weakref.finalize(lease, self._free.append, slab)
        return [lease.data[start : start + size] for start, size in zip(starts, sizes, strict=True)]


def empty(shape: Sequence[int], dtype: np.dtype[np.generic]) -> Array:
    if dtype.hasobject:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, allocate(int(np.prod(shape, dtype=np.int64)) * dtype.itemsize))


def bytes_of(array: Array) -> memoryview:
    """The memory of a C-contiguous array, narrow dtypes included."""
    return array.reshape(-1).view(np.uint8).data


def copy_into(target: Array, source: Array) -> None:
    """`target[...] = source`. numpy walks a transposed source against the cache, so that case goes in tiles."""
    if source.dtype == target.dtype and source.dtype.isbuiltin == 2:
        # Narrow dtypes copy element by element; as integers they copy in bulk.
        source, target = source.view(f"u{source.itemsize}"), target.view(f"u{source.itemsize}")
    steps = [
        abs(stride) if size > 1 and stride else np.inf
        for size, stride in zip(source.shape, source.strides, strict=True)
    ]
    if source.size < _TILE * _TILE // 4 or steps[-1] <= 64 or (fastest := int(np.argmin(steps))) == source.ndim - 1:
        target[...] = source
        return
    # Rows whose length is a power of two fall into the same few cache sets; those of a padded tile do not.
    target, source = np.moveaxis(target, fastest, -2), np.moveaxis(source, fastest, -2)
    *outer, rows, columns = source.shape
    if min(rows, columns) < _TILE // 16:
        target[...] = source
        return
    tile = np.empty((_TILE, _TILE + _ALIGNMENT // source.itemsize), source.dtype)
    for *index, column, row in product(*map(range, outer), range(0, columns, _TILE), range(0, rows, _TILE)):
        where: Any = (*index, slice(row, row + _TILE), slice(column, column + _TILE))
        block = source[where].T
        staged = tile[: block.shape[0], : block.shape[1]]
        staged[...] = block
        target[where] = staged.T


def copied(source: Array) -> Array:
    """A C-contiguous copy that is the caller's own."""
    target = empty(source.shape, source.dtype)
    copy_into(target, source)
    return target
