"""Memory and segments for the usual tensor: a run of bytes in C order that no other tensor shares."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from itertools import pairwise

import numpy as np

from checkpoint_hub.engine.planner import Segment
from checkpoint_hub.model.dtypes import Array, numpy_dtype
from checkpoint_hub.model.locations import Record, Strided
from checkpoint_hub.storage.blob import KIB, PIECE, Blob

#: Tensors up to this size lie in memory as they do in the file, with holes as long as a zip header between them.
#: A read then costs one segment for each run of neighbours, and not one for each tensor.
_TINY, _HOLE = 16 * KIB, 256
#: A run keeps its tensors aligned for any dtype if their distances are multiples of this.
_WIDEST_NUMBER = 8


def _runs(blobs: Array, starts: Array, sizes: Array) -> tuple[Array, Array]:
    """The order of the tensors in their files, and for each in that order whether it starts a run."""
    order = np.lexsort((starts, blobs))
    blobs, starts, sizes = blobs[order], starts[order], sizes[order]
    steps, tiny, windows = starts[1:] - starts[:-1], sizes <= _TINY, starts // (PIECE - _TINY)
    holes = steps - sizes[:-1]
    near = (blobs[1:] == blobs[:-1]) & (windows[1:] == windows[:-1]) & (holes >= 0) & (holes <= _HOLE)
    return order, np.append(True, ~(near & tiny[1:] & tiny[:-1] & (steps % _WIDEST_NUMBER == 0)))


def place(
    views: Sequence[Strided],
    sizes: Sequence[int],
    checked: Collection[Record],
    allocate_all: Callable[[Sequence[int]], list[memoryview]],
    segments: defaultdict[Blob, list[Segment]],
) -> list[Array]:
    """An array for each view, none of them empty. Adds the segments that fill them."""
    if not views:
        return []
    records = [view.record for view in views]
    starts = [view.record.offset + view.offset for view in views]
    positions, lengths = np.array(starts, np.int64), np.array(sizes, np.int64)
    order, is_first = _runs(np.array([id(record.blob) for record in records], np.uint64), positions, lengths)
    bounds = np.append(np.flatnonzero(is_first), len(views))
    firsts, lasts = order[bounds[:-1]], order[bounds[1:] - 1]
    buffers = allocate_all((positions[lasts] + lengths[lasts] - positions[firsts]).tolist())
    in_order: list[int] = order.tolist()
    for (begin, end), buffer in zip(pairwise(bounds.tolist()), buffers, strict=True):
        run, head = in_order[begin:end], views[in_order[begin]]
        parts = [(records[at], starts[at], sizes[at]) for at in run if records[at] in checked] if checked else []
        segments[head.record.blob].append(
            (starts[run[0]], len(buffer), buffer, (head.record if len(run) == 1 else parts) if parts else None)
        )
    run_of = np.empty_like(order)
    run_of[order] = np.cumsum(is_first) - 1
    shapes, dtypes = [view.shape for view in views], map(numpy_dtype, [view.dtype for view in views])
    offsets = (positions - positions[firsts][run_of]).tolist()
    array: Callable[..., Array] = np.ndarray
    return list(map(array, shapes, dtypes, map(buffers.__getitem__, run_of.tolist()), offsets))
