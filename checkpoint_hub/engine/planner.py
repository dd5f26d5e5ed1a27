"""From wanted byte ranges to requests: near ones merged, large ones split, all cut into cache-sized steps."""

from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import NamedTuple

from checkpoint_hub.model.locations import Record
from checkpoint_hub.storage.blob import MIB, PIECE, Blob

#: Is handed the bytes of a segment, which are gone once it returns.
type Sink = Callable[[memoryview], None]
#: A record, and the offset in the blob and size of some of its bytes.
type Part = tuple[Record, int, int]
#: Offset in the blob, size, where the bytes go (None: nowhere), and the record whose checksum they count towards.
#: A segment of at most `PIECE` bytes may hold parts of several records.
type Segment = tuple[int, int, memoryview | Sink | None, Record | list[Part] | None]

_SHORTEST_SPAN = 1 * MIB
#: Systems take 1,024 buffers in one read.
_MOST_BUFFERS = 1000
#: Gaps between merged ranges are read into this, by every thread at once, and never looked at.
_DISCARD = memoryview(bytearray(PIECE))


class Scatter(NamedTuple):
    """Small neighbours, filled by one call. `checked` are those that have a checksum."""

    buffers: list[memoryview]
    checked: list[Segment]


class Request(NamedTuple):
    blob: Blob
    start: int
    stop: int
    steps: list[Scatter | Segment]


def plan(segments: dict[Blob, list[Segment]]) -> list[Request]:
    total = sum(sum(map(itemgetter(1), wanted)) for wanted in segments.values())
    requests: list[Request] = []
    for blob, wanted in segments.items():
        wanted.sort(key=itemgetter(0))
        gap, span, streams, _ = blob.profile
        if span is None:
            gap = span = blob.size
        else:
            # As many requests for each stream, so that all stay busy to the end.
            rounds = total // (streams * span) + 1
            span = max(total // (streams * rounds) * 33 // 32, _SHORTEST_SPAN)
        requests += _merged(blob, _split(wanted, span), gap, span)
    return requests


def _split(segments: list[Segment], span: int) -> list[Segment]:
    """Cut large segments so that requests come out at `span` bytes each."""
    if max(map(itemgetter(1), segments), default=0) <= PIECE:
        return segments
    pieces: list[Segment] = []
    boundary = 0
    for segment in segments:
        start, size, target, record = segment
        if start >= boundary:
            boundary = start + span
        if size <= PIECE or callable(target):
            pieces.append(segment)
            continue
        done = 0
        while done < size:
            # In whole pieces, since joining checksums costs most for a length that has not come up before.
            room = boundary - start - done
            count = min(size - done, room + -room % PIECE)
            pieces.append((start + done, count, None if target is None else target[done : done + count], record))
            done += count
            if start + done >= boundary:
                boundary += span
    return pieces


def _merged(blob: Blob, segments: list[Segment], gap: int, span: int) -> Iterator[Request]:
    steps: list[Scatter | Segment] = []
    buffers: list[memoryview] = []
    checked: list[Segment] = []
    first = end = step_stop = -1
    for segment in segments:
        start, size, target, record = segment
        hole = start - end
        if not (steps and 0 <= hole <= gap and start - first < span):
            if steps:
                yield Request(blob, first, end, steps)
            steps, first, hole, step_stop = [], start, 0, -1
        small = size <= PIECE and type(target) is memoryview
        if hole > PIECE or (hole and not small):
            steps.append((end, hole, None, None))
            hole, step_stop = 0, -1
        if small and (start >= step_stop or len(buffers) > _MOST_BUFFERS):
            buffers, checked, step_stop = [], [], start + PIECE
            steps.append(Scatter(buffers, checked))
        if hole:
            buffers.append(_DISCARD[:hole])
        if small:
            buffers.append(target)  # type: ignore[arg-type]
            if record is not None:
                checked.append(segment)
        else:
            steps.append(segment)
            step_stop = -1
        end = start + size
    if steps:
        yield Request(blob, first, end, steps)
