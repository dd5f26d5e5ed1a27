"""Writing on this machine: to a file that has no name yet, then a sync, then a rename."""

import io
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from checkpoint_hub.model.errors import OptionError, os_errors
from checkpoint_hub.storage.blob import MIB
from checkpoint_hub.storage.destination import Destination, hidden_name
from checkpoint_hub.storage.sink import Sink

_WRITE_BACK = 8 * MIB
_DESCRIPTORS = "/proc/self/fd"


class _Draft:
    """A file being written. Where the system allows, it has no name, so a killed process leaves nothing behind."""

    def __init__(self, path: str, shown: str) -> None:
        self._path, self._shown, self._written, self._sent = path, shown, 0, 0
        self._nameless = False
        if hasattr(os, "O_TMPFILE") and os.path.isdir(_DESCRIPTORS):
            with suppress(OSError):
                self.file = io.FileIO(os.open(os.path.dirname(path), os.O_TMPFILE | os.O_WRONLY, 0o666), "w")
                self._nameless = True
        if not self._nameless:
            self.file = io.FileIO(path, "x")

    def write(self, data: memoryview) -> None:
        self._written += len(data)
        with os_errors(self._shown):
            while data:
                data = data[self.file.write(data) :]
        ready = self._written - self._written % _WRITE_BACK
        if ready > self._sent and hasattr(os, "posix_fadvise"):
            # On dirty pages this only starts the write-back, so the disk works alongside us and the sync is short.
            with suppress(OSError):
                os.posix_fadvise(self.file.fileno(), self._sent, ready - self._sent, os.POSIX_FADV_DONTNEED)
            self._sent = ready

    def finish(self) -> None:
        os.fsync(self.file.fileno())
        if self._nameless:
            with _opened_folder(_DESCRIPTORS) as descriptors:
                os.link(str(self.file.fileno()), self._path, src_dir_fd=descriptors)
        self.file.close()


@contextmanager
def _opened_folder(path: str) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


class LocalDestination(Destination):
    renames = True

    def __init__(self, folder: str) -> None:
        self._root, self._shown = os.path.realpath(folder), folder

    def _path(self, name: str) -> str:
        return os.path.join(self._root, name)

    def address(self, name: str) -> str:
        return os.path.join(self._shown, name)

    def names(self) -> set[str]:
        with suppress(OSError), os.scandir(self._root) as entries:
            return {entry.name for entry in entries if not entry.is_dir()}
        return set()

    def exists(self, name: str) -> bool:
        return os.path.lexists(self._path(name))

    def has_file(self, name: str) -> bool:
        return self.exists(name) and not os.path.isdir(self._path(name))

    def is_same(self, name: str, home: str) -> bool:
        # `name` may be a link of its own to the same file, as in another snapshot of the Hugging Face cache.
        folder, base = os.path.split(home)
        return self._path(name) in (os.path.join(os.path.realpath(folder), base), os.path.realpath(home))

    @contextmanager
    def _replacing(self, name: str) -> Iterator[str]:
        """A hidden path, which becomes `name` at the end of the block."""
        path, hidden = self._path(name), hidden_name(name)
        if os.path.exists(path) and not os.path.isfile(path):
            raise OptionError(f"{self.shown(name)} is a folder, pipe or device. Pass the path of a file.")
        try:
            yield self._path(hidden)
            self.move(hidden, name)
        finally:
            with suppress(OSError):
                os.unlink(self._path(hidden))

    @contextmanager
    def create(self, name: str) -> Iterator[Sink]:
        shown = self.shown(name)
        with self._replacing(name) as path:
            with os_errors(shown):
                os.makedirs(self._root, exist_ok=True)
                draft = _Draft(path, shown)
            with draft.file:
                sink = Sink(draft.write)
                yield sink
                sink.flush()
                with os_errors(shown):
                    draft.finish()

    def read(self, name: str) -> bytes:
        with os_errors(self.shown(name)), open(self._path(name), "rb") as file:
            return file.read()

    def move(self, name: str, to: str) -> None:
        # A private file stays private.
        with suppress(OSError):
            os.chmod(self._path(name), stat.S_IMODE(os.stat(self._path(to)).st_mode))
        with os_errors(self.shown(to)):
            os.replace(self._path(name), self._path(to))
        # Keeps renames in order across a power cut. Not every system can sync a folder.
        with suppress(OSError), _opened_folder(self._root) as folder:
            os.fsync(folder)

    def copy(self, name: str, to: str) -> None:
        with os_errors(self.shown(to)), self._replacing(to) as path:
            try:
                os.link(self._path(name), path)
            except OSError:
                with open(self._path(name), "rb") as source, open(path, "xb") as target:
                    shutil.copyfileobj(source, target, MIB)
                    target.flush()
                    os.fsync(target.fileno())

    def remove(self, name: str) -> None:
        with os_errors(self.shown(name)), suppress(FileNotFoundError):
            os.unlink(self._path(name))
