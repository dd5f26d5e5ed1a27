"""Memory for results. Faulting in fresh pages costs more than reading them, so huge pages are asked for."""

import mmap
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate, product
from math import prod
from typing import Any

import numpy as np

from checkpoint_hub.engine.source import batched
from checkpoint_hub.model.dtypes import Array

_HUGE_PAGE = 2 << 20
#: Below this, asking the kernel costs more than it saves.
_LEAST_MAPPED = 256 << 10
#: Linux's MADV_POPULATE_WRITE, which Python does not name.
_POPULATE = 23
_ALIGNMENT = 64
_TILE = 256


def _aligned(size: int) -> int:
    return (size + _ALIGNMENT - 1) & -_ALIGNMENT


def _is_mapped(size: int) -> bool:
    return size >= _LEAST_MAPPED and hasattr(mmap, "MADV_HUGEPAGE")


def _address(buffer: Any) -> int:
    return int(np.frombuffer(buffer, np.uint8).__array_interface__["data"][0])


def _map(size: int) -> tuple[mmap.mmap, int]:
    """A mapping, and where in it `size` bytes start."""
    slack = _HUGE_PAGE if size >= _HUGE_PAGE else 0
    try:
        pages = mmap.mmap(-1, size + slack, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except OSError, OverflowError:
        raise MemoryError from None
    start, tail = slack and -_address(pages) % _HUGE_PAGE, size % _HUGE_PAGE
    # A huge page over the tail would be resident but unused, so that is faulted in at once. Some kernels do neither.
    for advice, offset, length in ((mmap.MADV_HUGEPAGE, 0, size - tail), (_POPULATE, size - tail, tail)):
        with suppress(OSError, ValueError):
            pages.madvise(advice, start + offset, length)
    return pages, start


def allocate(size: int) -> memoryview:
    """Writable bytes, aligned for any dtype, which are freed with the last array that views them."""
    if _is_mapped(size):
        pages, start = _map(size)
        return memoryview(pages)[start : start + size]
    block = np.empty(size + _ALIGNMENT, np.uint8)
    start = -_address(block) % _ALIGNMENT
    return block.data[start : start + size]


def _lend(block: memoryview, give_back: Callable[[], object]) -> memoryview:
    """`block`, such that `give_back` is called once no array views it."""
    lease = np.frombuffer(block, np.uint8)
    # Not at exit, when other handlers may still be using the arrays.
    weakref.finalize(lease, give_back).atexit = False
    return lease.data


def _blocks(sizes: Sequence[int]) -> list[memoryview]:
    """`allocate` for each size, from one mapping, so that huge pages cover the tails too."""
    if len(sizes) < 2 or not _is_mapped(sum(sizes)):
        return list(map(allocate, sizes))
    lengths = [size + -size % mmap.PAGESIZE for size in sizes]
    pages, first = _map(sum(lengths))
    return [
        _lend(memoryview(pages)[start : start + length], partial(_release, pages, start, length))
        for start, length in zip(accumulate(lengths, initial=first), lengths, strict=False)
    ]


def _release(pages: mmap.mmap, start: int, length: int) -> None:
    with suppress(OSError, ValueError):  # Locked memory stays.
        pages.madvise(mmap.MADV_DONTNEED, start, length)


def _cut(block: memoryview, sizes: Sequence[int]) -> list[memoryview]:
    starts = accumulate(map(_aligned, sizes), initial=0)
    return [block[start : start + size] for start, size in zip(starts, sizes, strict=False)]


def allocate_all(sizes: Sequence[int]) -> list[memoryview]:
    """A buffer of each size. Small neighbours share a block, so one of them keeps at most 2 MiB alive."""
    groups = list(batched(sizes, _aligned, _HUGE_PAGE))
    blocks = _blocks([sum(map(_aligned, group)) for group in groups])
    return [buffer for block, group in zip(blocks, groups, strict=True) for buffer in _cut(block, group)]


class Recycler:
    """`allocate_all` for a stream of batches. A slab is used again once no array views it, which spares clearing it."""

    def __init__(self, slab_size: int) -> None:
        self._size = slab_size + _HUGE_PAGE
        self._free: list[memoryview] = []

    def allocate_all(self, sizes: Sequence[int]) -> list[memoryview]:
        if not _HUGE_PAGE <= sum(map(_aligned, sizes)) <= self._size:
            return allocate_all(sizes)
        slab = self._free.pop() if self._free else allocate(self._size)
        return _cut(_lend(slab, partial(self._free.append, slab)), sizes)


def empty(shape: Sequence[int], dtype: np.dtype[np.generic]) -> Array:
    if dtype.hasobject:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, allocate(prod(shape) * dtype.itemsize))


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
