"""Walking a file that has no index: small things are read, and large ones stepped over."""

import struct
from bisect import bisect_right
from itertools import accumulate, cycle, islice, pairwise
from typing import Any

from checkpoint_hub.formats.backend import Context
from checkpoint_hub.storage.blob import KIB, MIB

_LONGEST_READ_AHEAD = 4 * MIB
#: Two jumps are alike if they differ by no more than names do.
_ALIKE = 256
_GUESS_MARGIN = 2 * KIB


class Cursor:
    """`data[at:]` are the next bytes, as far as they are in hand; `base` is the file position of `data`."""

    def __init__(self, file: Context, position: int = 0) -> None:
        self.file, self.size = file, file.size
        self.data, self.base, self.at = file.head, 0, position
        self._ahead = file.blob.profile.read_ahead
        self._parsed = -position
        self._landings: list[int] = []
        #: How far the walk has gone from a landing before its next jump.
        self._reach = 0
        self._guessed: list[tuple[int, bytes]] = []

    @property
    def position(self) -> int:
        return self.base + self.at

    def skip(self, count: int) -> int:
        """Step over bytes, and say where they start."""
        start = self.base + self.at
        if not 0 <= count <= self.size - start:
            self.file.blob.check_range(start, count, "an entry")
        if self._landings and count >= self.file.blob.profile.read_ahead:
            self._reach = min(max(self._reach, start - self._landings[-1]), self.file.blob.profile.read_ahead)
        self.at += count
        self._parsed -= count
        return start

    def take(self, count: int) -> bytes:
        if count < 0 or self.at + count > len(self.data):
            self.file.blob.check_range(self.position, count, "an entry")
            self.ensure(count)
        self.at += count
        return self.data[self.at - count : self.at]

    def unpack(self, layout: struct.Struct) -> tuple[Any, ...]:
        return layout.unpack(self.take(layout.size))

    def line(self) -> bytes:
        while (end := self.data.find(b"\n", self.at)) < 0:
            if self.base + len(self.data) >= self.size:
                raise self.file.corrupt("it ends in the middle of a line, so it may be cut short")
            self.ensure(2 * max(len(self.data) - self.at, KIB))
        return self.take(end + 1 - self.at)[:-1]

    def ensure(self, count: int) -> None:
        """Have the next `count` bytes in hand, or as many as the file has."""
        start, end = self.position, self.base + len(self.data)
        stop = min(start + count, self.size)
        if stop <= end:
            return
        self.file.limits.check("max_index_bytes", self._parsed + stop, self.file.name, "the size of its index")
        usual = self.file.blob.profile.read_ahead
        if start - end < usual:
            self._ahead = min(2 * self._ahead, _LONGEST_READ_AHEAD)
        else:
            self._ahead = usual
            if self.file.blob.waiting_threads > 1 and self._use_guess(start, stop):
                return
        kept, fetch_from = self.data[self.at :], max(start, end)
        self.data = kept + self.file.blob.read(
            fetch_from, min(max(stop, fetch_from + self._ahead), self.size) - fetch_from
        )
        self.base, self.at = start, 0

    def _use_guess(self, start: int, stop: int) -> bool:
        """Over a network each jump is a round trip. Models repeat their layers, so the coming jumps are guessed."""
        self._landings.append(start)
        for fresh in (False, True):
            if fresh:
                landings = accumulate(
                    islice(cycle(self._repeating_jumps()), self.file.blob.waiting_threads - 1), initial=start
                )
                starts = [max(at - _GUESS_MARGIN, 0) for at in landings if at < self.size]
                ranges = [
                    (at, min(max(self._reach, stop - start) + 2 * _GUESS_MARGIN, self.size - at)) for at in starts
                ]
                self._guessed = list(zip(starts, self.file.blob.read_ranges(ranges), strict=True))
            after = bisect_right(self._guessed, start, key=lambda window: window[0])
            if after and stop <= self._guessed[after - 1][0] + len(self._guessed[after - 1][1]):
                self.base, self.data = self._guessed[after - 1]
                self.at = start - self.base
                return True
        return False

    def _repeating_jumps(self) -> list[int]:
        """The run of latest jumps that repeats what came before it for longest."""
        recent = self._landings[-129:]
        jumps = [after - before for before, after in pairwise(recent)][::-1]

        def repeats(period: int) -> int:
            pairs = enumerate(zip(jumps, jumps[period:], strict=False))
            return next((at for at, (one, other) in pairs if abs(one - other) > _ALIKE), len(jumps) - period)

        period = max(range(1, len(jumps)), key=repeats, default=0)
        return jumps[:period][::-1] if period and repeats(period) else []
