"""A large tensor that was saved as several flat runs."""

from collections.abc import Iterator, Sequence
from math import prod

from checkpoint_hub.model.dtypes import ITEMSIZE, Array
from checkpoint_hub.model.locations import Assembled, Decoded, Location, Shape, Strided


def _boxes(shape: Shape, start: int, stop: int) -> Iterator[tuple[Shape, Shape]]:
    """The origins and shapes of the few boxes that hold elements `start` to `stop`, in order."""
    row = prod(shape[1:])
    while start < stop:
        index, within = divmod(start, row)
        if not within and stop - start >= row:
            rows = (stop - start) // row
            yield (index, *[0] * (len(shape) - 1)), (rows, *shape[1:])
            start += rows * row
        else:
            end = min(stop - index * row, row)
            yield from (((index, *origin), (1, *size)) for origin, size in _boxes(shape[1:], within, end))
            start += end - within


def _concatenated(*runs: Array) -> Array:
    import numpy as np

    return np.concatenate([run.reshape(-1) for run in runs])


def joined_runs(shape: Shape, runs: Sequence[Location]) -> Location:
    dtype = runs[0].dtype
    if sum(prod(run.shape) for run in runs) != prod(shape) or any(run.dtype != dtype for run in runs):
        raise ValueError("the pieces of a split array do not add up to it")
    views = [run for run in runs if isinstance(run, Strided) and run.strides is None]
    if not shape or len(views) < len(runs):
        return Decoded(dtype, shape, runs, _concatenated)
    boxes: list[tuple[Shape, Location]] = []
    start = 0
    for run in views:
        offset = run.offset
        for origin, size in _boxes(shape, start, start := start + prod(run.shape)):
            boxes.append((origin, Strided(dtype, size, run.record, offset, None, run.big_endian)))
            offset += prod(size) * ITEMSIZE[dtype]
    return Assembled(dtype, shape, boxes)
