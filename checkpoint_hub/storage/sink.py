"""A Sink takes one file's bytes, front to back."""

from collections.abc import Callable, Iterable

from checkpoint_hub.model.locations import Algorithm
from checkpoint_hub.storage.blob import KIB, MIB
from checkpoint_hub.storage.checksums import updater

#: A memoryview here is flat, and counts bytes.
type Bytes = bytes | bytearray | memoryview

#: Copying this much into a shared buffer is cheaper than a system call.
_SMALL = 64 * KIB
#: Still in the CPU's cache when it is written, after its checksum was taken.
_STEP = MIB


def _steps(data: Bytes, size: int) -> Iterable[Bytes]:
    return (data,) if len(data) <= size else (memoryview(data)[at : at + size] for at in range(0, len(data), size))


class Sink:
    """`emit` must take all that it is given. `advance` hears of it afterwards."""

    def __init__(self, emit: Callable[[memoryview], object]) -> None:
        self._emit, self._pending = emit, bytearray()
        self.advance: Callable[[int], None] = lambda _: None
        self.position = 0

    def write(self, data: Bytes) -> None:
        self.position += len(data)
        if len(data) < _SMALL:
            self._pending += data
            if len(self._pending) >= _STEP:
                self.flush()
        else:
            self.flush()
            self._send(memoryview(data))

    def write_all(self, pieces: Iterable[Bytes]) -> None:
        for piece in pieces:
            self.write(piece)

    def write_summed(self, pieces: Iterable[Bytes], algorithm: Algorithm) -> int:
        """Write the pieces, and return their checksum."""
        update, checksum = updater(algorithm), 0
        for piece in pieces:
            for step in _steps(piece, _STEP):
                checksum = update(step, checksum)
                self.write(step)
        return checksum

    def flush(self) -> None:
        if self._pending:
            pending, self._pending = self._pending, bytearray()
            self._send(memoryview(pending))

    def _send(self, data: memoryview) -> None:
        for step in _steps(data, 8 * _STEP):
            self._emit(memoryview(step))
            self.advance(len(step))
