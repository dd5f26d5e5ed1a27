"""Files on this machine, and file objects."""

import io
import mmap
import os
import stat
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Any

from checkpoint_hub.model.errors import (
    CheckpointNotFoundError,
    OptionError,
    StorageError,
    changed,
    closed,
    from_os_error,
)
from checkpoint_hub.model.text import printable
from checkpoint_hub.storage.access import Access
from checkpoint_hub.storage.blob import LOCAL, Blob, Fill, filler
from checkpoint_hub.storage.folder import Folder

_POSITIONED_READS = hasattr(os, "preadv")
#: A held descriptor keeps a replaced or deleted file readable. Further files are opened for each read.
_MOST_HELD_DESCRIPTORS = 128


def _descriptor_filler(descriptor: int, offset: int, name: str) -> Fill:
    if not _POSITIONED_READS:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return filler(partial(os.readinto, descriptor), name)

    def read_some(*buffers: memoryview) -> int:
        nonlocal offset
        count = os.preadv(descriptor, buffers, offset)
        offset += count
        return count

    def fill(buffers: Sequence[memoryview]) -> None:
        nonlocal offset
        count = read_some(*buffers)
        if count < sum(map(len, buffers)):
            offset -= count
            filler(read_some, name)(buffers)

    return fill


def _state_of(descriptor: int) -> tuple[int, int, int]:
    status = os.fstat(descriptor)
    return status.st_size, status.st_mtime_ns, status.st_ino


class LocalBlob(Blob):
    """A path, or an open file that this blob then owns."""

    def __init__(self, source: str | IO[bytes], access: Access, name: str) -> None:
        self.name, self._path, self._source, self._access = printable(name), name, source, access
        self._held = None if isinstance(source, str) else source
        self._state: tuple[int, int, int] | None = None
        self._mapping: memoryview | None = None
        self._lock = threading.Lock()

    @property
    def path(self) -> str:
        return self._path

    def pin(self) -> None:
        with suppress(StorageError):
            self.revalidate()

    @contextmanager
    def _descriptor(self) -> Iterator[int]:
        """One of this read's own, which a `close()` in another thread cannot hand to another file."""
        try:
            with self._lock:
                if self._access.closed.is_set():
                    raise closed(self.name)
                descriptor = os.dup(self._held.fileno()) if self._held else self._open()
            try:
                self._state = self._state or _state_of(descriptor)
                try:
                    yield descriptor
                finally:
                    if _state_of(descriptor) != self._state:
                        raise changed(self.name)
            finally:
                os.close(descriptor)
        except OSError as error:
            raise from_os_error(self.name, error) from None

    def _open(self) -> int:
        assert isinstance(self._source, str)
        mode = os.stat(self._source).st_mode
        if not stat.S_ISREG(mode):
            kind = "a folder" if stat.S_ISDIR(mode) else "a pipe or device"
            raise CheckpointNotFoundError(f"{self.name} is {kind}, where a file is needed. Pass the path of a file.")
        file = io.FileIO(self._source)
        if _POSITIONED_READS and self._access.held_descriptors < _MOST_HELD_DESCRIPTORS:
            self._access.held_descriptors += 1
            self._held = file
            return os.dup(file.fileno())
        with file:
            return os.dup(file.fileno())

    @property
    def size(self) -> int:
        while self._state is None:
            with self._descriptor():
                pass
        return self._state[0]

    def revalidate(self) -> tuple[int, str]:
        # Without the inode, which differs between machines that mount one file.
        return self.size, str(self._state and self._state[1])

    @contextmanager
    def stream(self, offset: int, size: int) -> Iterator[Fill]:
        with self._descriptor() as descriptor:
            yield _descriptor_filler(descriptor, offset, self.name)

    def read(self, offset: int, size: int) -> bytes:
        self.check_range(offset, size)
        return self.read_runs([(offset, size)])[0]

    def read_runs(self, runs: Sequence[tuple[int, int]]) -> list[bytes]:
        # One descriptor for them all: getting it costs more than a small read.
        with self._descriptor() as descriptor:
            return [self._read_at(descriptor, offset, size) for offset, size in runs]

    def _read_at(self, descriptor: int, offset: int, size: int) -> bytes:
        data = os.pread(descriptor, size, offset) if _POSITIONED_READS else b""
        if len(data) < size:
            rest = bytearray(size - len(data))
            _descriptor_filler(descriptor, offset + len(data), self.name)((memoryview(rest),))
            data += rest
        return data

    def mapping(self) -> memoryview | None:
        with self._descriptor() as descriptor:
            if self._mapping is None and self.size:
                self._mapping = memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ))
        return self._mapping

    @contextmanager
    def pathname(self) -> Iterator[str | None]:
        # Not the file's own path, which may lead to another file by now.
        with self._descriptor() as descriptor:
            path = f"/proc/self/fd/{descriptor}"
            yield path if os.access(path, os.R_OK) else None

    def close(self) -> None:
        with self._lock:
            # The mapping lives on in the arrays that view it.
            self._mapping = None
            if self._held:
                self._held.close()


class FileObjectBlob(Blob):
    """Any seekable binary file object, from its byte 0. It has one position, so reads take turns."""

    profile = LOCAL._replace(read_ahead=1 << 16)

    def __init__(self, file: IO[bytes], name: str) -> None:
        self.name, self._file, self._lock = printable(name), file, threading.Lock()
        with self._turn():
            file.seek(0, io.SEEK_END)
            self._size = file.tell()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock:
            if getattr(self._file, "closed", False):
                raise closed(self.name)
            try:
                if not getattr(self._file, "seekable", lambda: True)():
                    raise io.UnsupportedOperation
                position = self._file.tell()
                yield
                self._file.seek(position)
            except io.UnsupportedOperation, AttributeError:
                raise OptionError(f"{self.name} cannot seek and read. Pass a path, a URL or io.BytesIO.") from None
            except Exception as error:
                raise from_os_error(
                    self.name, error if isinstance(error, OSError) else OSError(0, type(error).__name__)
                ) from None

    @property
    def size(self) -> int:
        return self._size

    @contextmanager
    def stream(self, offset: int, size: int) -> Iterator[Fill]:
        def read_some(buffer: memoryview) -> int:
            nonlocal offset
            with self._turn():
                self._file.seek(offset)
                data = self._file.read(len(buffer))
                buffer[: len(data)] = data
            offset += len(data)
            return len(data)

        yield filler(read_some, self.name)

    def close(self) -> None:
        """The file is the caller's to close."""


def blob_of_file(file: Any, access: Access, name: str, *, owned: bool = False) -> Blob:
    """A blob over an open file: by descriptor where that is sure to give the same bytes."""
    if isinstance(file, io.TextIOBase):
        raise OptionError(f"{printable(name)} is open as text. Open it with mode 'rb'.")
    plain = type(file) in (io.BufferedReader, io.BufferedRandom, io.FileIO) and not file.closed
    if plain and _POSITIONED_READS and type(getattr(file, "raw", file)) is io.FileIO and file.seekable():
        file.flush()
        return access.own(LocalBlob(file if owned else io.FileIO(os.dup(file.fileno())), access, name))
    if owned:
        access.on_close(file.close)
    return FileObjectBlob(file, name)


class LocalFolder(Folder):
    """`root` is absolute; `shown` is how the caller spelled it."""

    def __init__(self, root: str, shown: str, access: Access) -> None:
        self._path, self._shown, self._access = partial(os.path.join, root), shown, access

    def blob(self, path: str) -> Blob:
        name = os.path.join(self._shown, path) or "."
        return self._access.own(LocalBlob(self._path(path), self._access, name))

    def home(self, path: str) -> str:
        return self._path(path)

    def entries(self, path: str) -> list[str] | None:
        with suppress(OSError), os.scandir(self._path(path)) as found:
            # Links to folders are not followed: they can form a loop.
            return sorted(entry.name + "/" * entry.is_dir(follow_symlinks=False) for entry in found)
        return None

    def escapes(self, path: str, beside: str) -> bool:
        # The Hugging Face cache links every file of a model into one other folder, so that one counts too.
        main, target = self._path(beside), os.path.realpath(self._path(path))
        homes = os.path.realpath(os.path.dirname(main)), os.path.dirname(os.path.realpath(main))
        return not any(target.startswith(os.path.join(home, "")) for home in homes)
