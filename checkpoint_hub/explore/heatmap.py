"""A tensor as a small grid, built from its blocks as they pass."""

from collections.abc import Iterable, Iterator
from math import prod

import numpy as np

from checkpoint_hub.engine.source import Chunk
from checkpoint_hub.explore.blocks import Scratch
from checkpoint_hub.explore.summary import measurable
from checkpoint_hub.model.dtypes import Array
from checkpoint_hub.model.locations import Shape

_MOST_ROWS, _MOST_COLUMNS = 96, 192


def _cuts(start: int, count: int, step: int) -> Array:
    """Where each cell begins in a run of `count` elements from `start`."""
    return np.maximum(np.arange(-(start % step), count, step), 0)


class HeatMap:
    """Rows are the first axis longer than 1, and columns all the rest; a vector is one row.

    A cell that stands for several elements holds their largest magnitude: a mean would hide the one that is wrong.
    """

    def __init__(self, shape: Shape) -> None:
        sizes = [size for size in shape if size != 1]
        rows, self._columns = (sizes[0], prod(sizes[1:])) if len(sizes) > 1 else (1, prod(sizes))
        #: The rows and columns of the tensor that one cell covers.
        self.step = max(-(-rows // _MOST_ROWS), 1), max(-(-self._columns // _MOST_COLUMNS), 1)
        self.cells = np.zeros((-(-rows // self.step[0]), -(-self._columns // self.step[1])))

    def watching(self, blocks: Iterable[Chunk]) -> Iterator[Chunk]:
        scratch = Scratch()
        for block in blocks:
            with np.errstate(all="ignore"):
                self._add(scratch.copy("wide", np.float64, measurable(scratch, block.values)), block.start)
            yield block

    def _add(self, values: Array, start: int) -> None:
        if self.step == (1, 1):
            self.cells.reshape(-1)[start : start + values.size] = values
            return
        np.abs(values, out=values)
        # A block is the end of one row, some whole rows, and the start of another.
        while values.size:
            row, column = divmod(start, self._columns)
            width = min(self._columns - column, values.size)
            height = values.size // width if width == self._columns else 1
            part = values[: height * width].reshape(height, width)
            part = np.stack([band.max(axis=0) for band in np.split(part, _cuts(row, height, self.step[0])[1:])])
            part = np.maximum.reduceat(part, _cuts(column, width, self.step[1]), axis=1)
            target = self.cells[row // self.step[0] :, column // self.step[1] :][: part.shape[0], : part.shape[1]]
            np.maximum(target, part, out=target)
            values, start = values[height * width :], start + height * width
