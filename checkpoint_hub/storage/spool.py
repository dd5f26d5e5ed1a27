"""Bytes that can only be had in order, copied once to a nameless temporary file."""

import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from functools import partial

from checkpoint_hub.model.errors import closed, os_errors
from checkpoint_hub.storage.access import Access
from checkpoint_hub.storage.blob import Blob, Fill
from checkpoint_hub.storage.local import blob_of_file
from checkpoint_hub.storage.progress import Progress


def spool(chunks: Iterable[bytes | memoryview], access: Access, name: str, total: int | None = None) -> Blob:
    """The file has no name, so nothing is left behind even if the process is killed."""
    disk_errors = partial(os_errors, f"the temporary copy of {name} in {tempfile.gettempdir()}")
    with ExitStack() as on_failure, Progress(access.progress, name, lambda: total) as progress:
        with disk_errors():
            file = on_failure.enter_context(tempfile.TemporaryFile())
        size = 0
        for chunk in chunks:
            size += len(chunk)
            access.limits.check("max_unpacked_bytes", size, name, "the size of its temporary copy")
            if access.closed.is_set():
                raise closed(name)
            with disk_errors():
                file.write(chunk)
                file.flush()
            progress.advance(len(chunk))
        on_failure.pop_all()
    return blob_of_file(file, access, name, owned=True)


class UnpackedBlob(Blob):
    """A compressed stream inside `packed`, which is unpacked at its first use."""

    has_checksum = True

    def __init__(self, unpack: Callable[[], Iterator[bytes]], packed: Blob, access: Access, name: str) -> None:
        self.name, self._unpack, self._packed, self._access = name, unpack, packed, access
        self._copy: Blob | None = None
        self._lock = threading.Lock()

    def _unpacked(self) -> Blob:
        with self._lock:
            if self._copy is None:
                self._copy = spool(self._limited(), self._access, self.name)
            return self._copy

    def _limited(self) -> Iterator[bytes]:
        size = 0
        for chunk in self._unpack():
            size += len(chunk)
            self._access.limits.check_expansion(size, self._packed.stored_size, self.name, "unpacking it")
            yield chunk

    @property
    def size(self) -> int:
        return self._unpacked().size

    @property
    def stored_size(self) -> int:
        return self._packed.stored_size

    def stream(self, offset: int, size: int) -> AbstractContextManager[Fill]:
        return self._unpacked().stream(offset, size)

    def mapping(self) -> memoryview | None:
        return self._unpacked().mapping()

    def forget(self) -> None:
        self._packed.forget()
