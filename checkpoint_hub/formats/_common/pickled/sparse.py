"""torch's sparse layouts, as dense tensors."""

from math import prod

from checkpoint_hub.formats._common.decoding import scattered
from checkpoint_hub.model.dtypes import Array
from checkpoint_hub.model.locations import Decoded, Location, Shape


def coo(shape: Shape, indices: Location, values: Location) -> Decoded:
    return Decoded(values.dtype, shape, (indices, values), lambda where, what: scattered(shape, list(where), what))


def compressed(layout: str, shape: Shape, pointers: Location, indices: Location, values: Location) -> Decoded:
    """CSR, CSC, BSR and BSC, with any batch axes in front and dense axes behind."""
    batch_rank = len(pointers.shape) - 1
    batches, (rows, columns), dense = (
        prod(shape[:batch_rank]),
        shape[batch_rank : batch_rank + 2],
        shape[batch_rank + 2 :],
    )
    block = values.shape[batch_rank + 1 : batch_rank + 3] if layout in ("sparse_bsr", "sparse_bsc") else (1, 1)

    def decode(starts: Array, minor: Array, entries: Array) -> Array:
        import numpy as np

        counts = np.diff(starts.reshape(batches, starts.shape[-1]))
        if counts.min(initial=0) < 0 or counts.max(initial=0) > minor.size or counts.sum() != minor.size:
            raise ValueError("its pointers do not match its indices")
        batch, major = np.divmod(np.repeat(np.arange(counts.size), counts.reshape(-1)), max(counts.shape[1], 1))
        where = (major, minor.reshape(-1)) if layout.endswith("r") else (minor.reshape(-1), major)
        grid = (batches, rows // block[0], columns // block[1], *block, *dense)
        blocks = scattered(grid, (batch, *where), entries.reshape(minor.size, *block, *dense))
        return np.ascontiguousarray(blocks.swapaxes(2, 3))

    return Decoded(values.dtype, shape, (pointers, indices, values), decode)
