"""Memory and segments for the usual tensor: a run of bytes in C order that no other tensor shares."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

import numpy as np

from checkpoint_hub.engine.planner import Part, Segment
from checkpoint_hub.model.dtypes import Array, numpy_dtype
from checkpoint_hub.model.locations import Record, Strided
from checkpoint_hub.storage.blob import KIB, PIECE, Blob

#: Tensors up to this size lie in memory as they do in the file, with holes as long as a zip header between them.
#: A read then costs one segment for each run of neighbours, and not one for each tensor.
_TINY, _HOLE = 16 * KIB, 256
#: A run keeps its tensors aligned for any dtype if their distances are multiples of this.
_WIDEST_NUMBER = 8


def _file_order(records: Sequence[Record], starts: Sequence[int]) -> list[int]:
    order = sorted(range(len(starts)), key=starts.__getitem__)
    several = len({record.blob for record in records}) > 1
    return sorted(order, key=lambda at: id(records[at].blob)) if several else order


def place(
    views: Sequence[Strided],
    sizes: Sequence[int],
    checked: Collection[Record],
    allocate_all: Callable[[Sequence[int]], list[memoryview]],
    segments: defaultdict[Blob, list[Segment]],
) -> list[Array]:
    """An array for each view, none of them empty. Adds the segments that fill them."""
    records = [view.record for view in views]
    starts = [view.record.offset + view.offset for view in views]
    #: Each run's blob, start and the parts of it that have a checksum.
    runs: list[tuple[Blob, int, list[Part]]] = []
    lengths: list[int] = []
    run_of, offsets = [0] * len(views), [0] * len(views)
    blob, first, end, limit, run = None, 0, 0, 0, -1
    for at in _file_order(records, starts):
        record, start, size = records[at], starts[at], sizes[at]
        near = 0 <= start - end <= _HOLE and start < limit and record.blob is blob
        if not near or size > _TINY or (start - first) % _WIDEST_NUMBER:
            blob, first, limit, run = record.blob, start, start + PIECE - _TINY if size <= _TINY else 0, run + 1
            parts: list[Part] = []
            runs.append((blob, first, parts))
            lengths.append(0)
        end = start + size
        run_of[at], offsets[at], lengths[run] = run, start - first, end - first
        if record in checked:
            parts.append((record, start, size))
    buffers = allocate_all(lengths)
    for (blob, first, parts), buffer in zip(runs, buffers, strict=True):
        # A large tensor is alone in its run, and may be cut.
        owner = (parts[0][0] if len(buffer) > PIECE else parts) if parts else None
        segments[blob].append((first, len(buffer), buffer, owner))
    shapes, dtypes = [view.shape for view in views], map(numpy_dtype, [view.dtype for view in views])
    array: Callable[..., Array] = np.ndarray
    return list(map(array, shapes, dtypes, map(buffers.__getitem__, run_of), offsets, strict=True))
