"""Memory and segments for the usual tensor: a run of bytes in C order that no other tensor shares."""

from collections import defaultdict
from collections.abc import Callable, Container, Sequence

import numpy as np

from checkpoint_hub.engine.planner import Segment
from checkpoint_hub.model.dtypes import ITEMSIZE, Array, numpy_dtype
from checkpoint_hub.model.locations import Record, Strided
from checkpoint_hub.storage.blob import KIB, PIECE, Blob

#: Tensors up to this size lie in memory as they do in the file, with holes as long as a zip header between them.
#: A read then costs one segment for each run of neighbours, and not one for each tensor.
_TINY, _HOLE = 16 * KIB, 256
#: A header at the start of a record is fetched with the tensor, sparing its checksum a second round of requests.
_SHORT_PREFIX = 4 * KIB


def _runs(views: Sequence[Strided], starts: list[int], sizes: Sequence[int]) -> list[list[int]]:
    """Positions in `views`, grouped into neighbours that are aligned if the first is."""
    order = sorted(range(len(views)), key=starts.__getitem__)
    blobs = [id(view.record.blob) for view in views]
    order.sort(key=blobs.__getitem__)
    runs: list[list[int]] = []
    blob = first = stop = -1
    for at in order:
        start, size = starts[at], sizes[at]
        if not (
            size <= _TINY
            and 0 <= start - stop <= _HOLE
            and start + size - first <= PIECE
            and blobs[at] == blob
            and not (start - first) % ITEMSIZE[views[at].dtype]
        ):
            runs.append(run := [])
            blob, first = blobs[at], start
        run.append(at)
        stop = start + size
    return runs


def place(
    views: Sequence[Strided],
    sizes: Sequence[int],
    checked: Container[Record],
    allocate_all: Callable[[Sequence[int]], list[memoryview]],
    segments: defaultdict[Blob, list[Segment]],
) -> list[Array]:
    """An array for each view, none of them empty. Adds the segments that fill them."""
    starts = [view.record.offset + view.offset for view in views]
    runs = _runs(views, starts, sizes)
    buffers = allocate_all([starts[run[-1]] + sizes[run[-1]] - starts[run[0]] for run in runs])
    dtypes, ndarray = {name: numpy_dtype(name) for name in {view.dtype for view in views}}, np.ndarray
    arrays: list[Array] = [None] * len(views)  # type: ignore[list-item]
    for run, buffer in zip(runs, buffers, strict=True):
        first, head = starts[run[0]], views[run[0]]
        for at in run:
            view = views[at]
            arrays[at] = ndarray(view.shape, dtypes[view.dtype], buffer, starts[at] - first)
        parts = (
            [(record, starts[at], sizes[at]) for at in run if (record := views[at].record) in checked]
            if checked
            else []
        )
        wanted = segments[head.record.blob]
        wanted.append((first, len(buffer), buffer, (head.record if len(run) == 1 else parts) if parts else None))
        if 0 < head.offset <= _SHORT_PREFIX and head.record in checked:
            wanted.append((head.record.offset, head.offset, None, head.record))
    return arrays
