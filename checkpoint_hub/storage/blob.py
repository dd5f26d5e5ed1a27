"""A Blob is one version of one file: a size, and reads by position that give exactly those bytes or raise."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

from checkpoint_hub.model.errors import corrupt
from checkpoint_hub.storage.parallel import CORES, run_all

KIB, MIB = 1 << 10, 1 << 20
#: Small enough to be still in the CPU's cache when its checksum is taken.
PIECE = 512 * KIB
#: The first request for a file brings this much, which often holds its whole index.
HEAD = 64 * KIB

_SPAN = 8 * MIB

#: Fills the buffers, in order, with the next bytes of a stream.
Fill = Callable[[Sequence[memoryview]], None]


class Profile(NamedTuple):
    """How a store likes to be read."""

    #: Reading through a gap this long is cheaper than a second request.
    gap: int
    #: The longest request, or None where a read has to start from the beginning.
    span: int | None
    #: Requests at once.
    streams: int
    #: What to fetch on each miss while walking a file that has no index.
    read_ahead: int


LOCAL = Profile(gap=32 * KIB, span=_SPAN, streams=min(CORES, 16), read_ahead=4 * KIB)
REMOTE = Profile(gap=32 * KIB, span=_SPAN, streams=32, read_ahead=64 * KIB)
#: For replies that go straight into the result, so that a long request costs no memory.
STREAMED = REMOTE._replace(span=32 * MIB)


class Blob(ABC):
    """Safe to read from many threads. Making one does no I/O."""

    #: For messages: printable, and free of credentials.
    name: str
    profile = LOCAL
    #: Whether one checksum spans the whole blob; `confirm` checks it.
    has_checksum = False

    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def stream(self, offset: int, size: int) -> AbstractContextManager[Fill]:
        """Start reading a range that lies inside the blob and is not empty."""

    @property
    def path(self) -> str:
        """`name` for programs: a local file's has no escapes."""
        return self.name

    def pin(self) -> None:  # noqa: B027
        """Fix which version this is now, where that costs no request. A missing file is reported when it is used."""

    @property
    def stored_size(self) -> int:
        """The size before any decompression."""
        return self.size

    def revalidate(self) -> tuple[int | None, str]:
        """As cheaply as can be: the size, if the store states it, and its mark of this version, if it has one."""
        return self.size, ""

    @property
    def version(self) -> str:
        """Text that differs once the file has changed."""
        return f"{self.size}:{self.revalidate()[1]}"

    def head(self) -> bytes:
        """The first `HEAD` bytes, or all if there are fewer."""
        return self.read(0, min(self.size, HEAD))

    def mapping(self) -> memoryview | None:
        """The whole blob mapped into memory, where it can be."""
        return None

    def pathname(self) -> AbstractContextManager[str | None]:
        """For the length of the block, a path by which a library can open these very bytes, where there is one."""
        return nullcontext()

    def confirm(self, thorough: bool = False) -> None:  # noqa: B027
        """Called after a batch of reads: raise if what they gave cannot be trusted."""

    def forget(self) -> None:  # noqa: B027
        """Drop cached bytes, which turned out to be damaged."""

    def close(self) -> None:  # noqa: B027
        """Release descriptors and temporary files."""

    def check_range(self, offset: int, size: int, what: str = "its index") -> None:
        if offset < 0 or size < 0 or offset + size > self.size:
            cause = f"{what} needs bytes {offset:,} to {offset + size:,} and the file has {self.size:,}"
            raise corrupt(self.name, f"{cause}, so it may be cut short")

    def read(self, offset: int, size: int) -> bytes:
        self.check_range(offset, size)
        data = bytearray(size)
        view, span = memoryview(data), _SPAN if self.profile.span else size + 1
        run_all(
            lambda at: self.read_into(offset + at, view[at : at + span]), range(0, size, span), self.profile.streams
        )
        return bytes(data)

    def read_into(self, offset: int, buffer: memoryview) -> None:
        with self.stream(offset, len(buffer)) as fill:
            fill((buffer,))

    def read_ranges(self, ranges: Sequence[tuple[int, int]], gap: int = 4 * KIB) -> list[bytes]:
        """Many (offset, size) ranges in one round: near ones merged, the rest in parallel."""
        runs: list[list[int]] = []
        run_of = {}
        for offset, size in sorted(set(ranges)):
            self.check_range(offset, size)
            if not runs or offset > runs[-1][1] + gap:
                runs.append([offset, offset])
            runs[-1][1] = max(runs[-1][1], offset + size)
            run_of[offset] = len(runs) - 1
        data = self.read_runs([(start, stop - start) for start, stop in runs]) if runs else []
        starts = [(run_of[offset], offset - runs[run_of[offset]][0], size) for offset, size in ranges]
        return [data[run][start : start + size] for run, start, size in starts]

    def read_runs(self, runs: Sequence[tuple[int, int]]) -> list[bytes]:
        return run_all(lambda run: self.read(*run), runs, self.waiting_threads)

    @property
    def waiting_threads(self) -> int:
        """Threads for small reads, which gain only where there is a network to wait for."""
        return 1 if self.profile.streams == LOCAL.streams else self.profile.streams


def filler(read_some: Callable[[memoryview], int], name: str) -> Fill:
    """A `Fill` over a function that reads some bytes into a buffer and says how many."""

    def fill(buffers: Sequence[memoryview]) -> None:
        # One call and a scatter costs less than a call for each of many small buffers.
        whole = rest = buffers[0] if len(buffers) == 1 else memoryview(bytearray(sum(map(len, buffers))))
        while rest:
            count = read_some(rest)
            if not count:
                raise corrupt(name, "its data ends early")
            rest = rest[count:]
        if len(buffers) > 1:
            at = 0
            for buffer in buffers:
                buffer[:] = whole[at : (at := at + len(buffer))]

    return fill


class MemoryBlob(Blob):
    """Bytes that listing has already read. `checked` says that a checksum covered them."""

    def __init__(self, data: bytes, name: str, checked: bool = False) -> None:
        self._data, self.name, self.has_checksum = data, name, checked

    @property
    def size(self) -> int:
        return len(self._data)

    def read(self, offset: int, size: int) -> bytes:
        self.check_range(offset, size)
        return self._data[offset : offset + size]

    @contextmanager
    def stream(self, offset: int, size: int) -> Iterator[Fill]:
        reader = io.BytesIO(self._data)
        reader.seek(offset)
        yield filler(reader.readinto, self.name)


class SliceBlob(Blob):
    """A file that is stored whole inside another."""

    def __init__(self, parent: Blob, offset: int, size: int, name: str) -> None:
        self._parent, self._offset, self._size = parent, offset, size
        self.name, self.profile, self.has_checksum = name, parent.profile, parent.has_checksum

    @property
    def size(self) -> int:
        self._parent.check_range(self._offset, self._size, self.name)
        return self._size

    def read(self, offset: int, size: int) -> bytes:
        self.check_range(offset, size)
        return self._parent.read(self._offset + offset, size)

    def stream(self, offset: int, size: int) -> AbstractContextManager[Fill]:
        return self._parent.stream(self._offset + offset, size)

    def mapping(self) -> memoryview | None:
        whole = self._parent.mapping()
        return None if whole is None else whole[self._offset : self._offset + self._size]

    def confirm(self, thorough: bool = False) -> None:
        self._parent.confirm(thorough)

    def forget(self) -> None:
        self._parent.forget()


class BlobFile(io.RawIOBase):
    """A blob as a file object, for libraries that want one. Wrap it in `io.BufferedReader`."""

    def __init__(self, blob: Blob) -> None:
        self.blob, self._position = blob, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.blob.size)[whence]
        return self._position

    def fetch(self, offset: int, size: int) -> bytes:
        return self.blob.read(offset, size)

    def readinto(self, buffer: Any) -> int:
        size = min(len(buffer), self.blob.size - self._position)
        if size <= 0:
            return 0
        buffer[:size] = self.fetch(self._position, size)
        self._position += size
        return size
