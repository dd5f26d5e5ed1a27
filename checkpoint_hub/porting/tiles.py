"""Copying transposed matrices through a small buffer.

Rows whose length is a power of two all fall into the same few cache sets, so even a blocked transpose keeps missing.
A tile with padded rows does not.
"""

from itertools import product

import numpy as np

from checkpoint_hub.engine import buffers
from checkpoint_hub.model.dtypes import Array

_TILE, _PADDING_BYTES = 256, 64


def copy_into(target: Array, source: Array) -> None:
    is_transposed = source.ndim == 2 and source.strides[0] == source.itemsize and min(source.shape) >= _TILE // 2
    if not is_transposed or source.dtype.hasobject or source.itemsize > 8:
        buffers.copy_into(target, source)
        return
    target, rows = target.view(f"u{source.itemsize}"), source.T.view(f"u{source.itemsize}")
    tile = np.empty((_TILE, _TILE + _PADDING_BYTES // rows.itemsize), rows.dtype)
    for column, row in product(range(0, rows.shape[1], _TILE), range(0, rows.shape[0], _TILE)):
        block = rows[row : row + _TILE, column : column + _TILE]
        staged = tile[: block.shape[0], : block.shape[1]]
        staged[...] = block
        target[column : column + _TILE, row : row + _TILE] = staged.T


def copied(source: Array) -> Array:
    target = buffers.empty(source.shape, source.dtype)
    copy_into(target, source)
    return target
