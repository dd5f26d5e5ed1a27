"""Runs a plan in parallel, taking checksums of each piece while it is still in the CPU's cache."""

import threading
from collections import defaultdict
from collections.abc import Callable

from checkpoint_hub.engine.buffers import allocate
from checkpoint_hub.engine.planner import Request, Scatter, Segment, plan
from checkpoint_hub.model.locations import Record
from checkpoint_hub.storage.blob import PIECE, Blob, Fill
from checkpoint_hub.storage.checksums import Piece, gaps, joined, updater
from checkpoint_hub.storage.parallel import WORTH_A_THREAD, run_all


class Fetcher:
    """Lasts for one load or stream, and remembers which records it has verified."""

    def __init__(self, advance: Callable[[int], None]) -> None:
        self._advance = advance
        self.verified: set[Record] = set()
        self._pieces: defaultdict[Record, list[Piece]] = defaultdict(list)

    def fetch(self, segments: dict[Blob, list[Segment]]) -> None:
        scratch, requests = threading.local(), plan(segments)
        worth = sum(request.stop - request.start for request in requests) // WORTH_A_THREAD
        workers = max((max(min(blob.profile.streams, worth), blob.waiting_threads) for blob in segments), default=1)
        run_all(lambda request: self._run(request, scratch), requests, workers)

    def _run(self, request: Request, scratch: threading.local) -> None:
        with request.blob.stream(request.start, request.stop - request.start) as fill:
            for step in request.steps:
                if isinstance(step, Scatter):
                    fill(step.buffers)
                    for segment in step.checked:
                        self._check_small(segment)
                else:
                    self._read_large(step, fill, scratch)
        self._advance(request.stop - request.start)

    def _check_small(self, segment: Segment) -> None:
        first, length, buffer, owner = segment
        assert isinstance(buffer, memoryview) and owner is not None
        algorithm = None
        for record, start, size in owner if isinstance(owner, list) else [(owner, first, length)]:
            if record.algorithm is not algorithm:
                update = updater(algorithm := record.algorithm)
            at = start - first
            self._count(record, start, size, update(buffer[at : at + size], record.seed and record.seed_at(start)))

    def _read_large(self, segment: Segment, fill: Fill, scratch: threading.local) -> None:
        start, size, target, record = segment
        assert not isinstance(record, list)
        if isinstance(target, memoryview):
            buffer = target
        else:
            needed = size if target else PIECE
            if len(getattr(scratch, "buffer", b"")) < needed:
                scratch.buffer = allocate(needed)
            buffer = scratch.buffer
        checksum = 0 if record is None else record.seed_at(start)
        for at in range(0, size, PIECE):
            count = min(PIECE, size - at)
            piece = buffer[:count] if target is None else buffer[at : at + count]
            fill((piece,))
            if record is not None:
                checksum = updater(record.algorithm)(piece, checksum)
        if record is not None:
            self._count(record, start, size, checksum)
        if callable(target):
            target(buffer[:size])

    def _count(self, record: Record, start: int, size: int, checksum: int) -> None:
        if size == record.size and checksum == record.checksum:
            self.verified.add(record)
        else:
            self._pieces[record].append((start, size, checksum))

    def settle(self, records: set[Record]) -> list[Record]:
        """Read what is still unseen of each record, and return those whose checksum is wrong."""
        unsettled = records - self.verified
        missing: defaultdict[Blob, list[Segment]] = defaultdict(list)
        for record in unsettled:
            for start, size in gaps(self._pieces[record], record.offset, record.offset + record.size):
                missing[record.blob].append((start, size, None, record))
        self.fetch(missing)
        for record in unsettled:
            if joined(self._pieces.pop(record), record.algorithm) == record.checksum:
                self.verified.add(record)
        return [record for record in unsettled if record not in self.verified]
