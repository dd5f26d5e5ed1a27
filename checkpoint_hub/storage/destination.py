"""A Destination is a folder in which each file appears whole or not at all."""

import io
import os
import posixpath
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import IO, Any

from checkpoint_hub.model.errors import OptionError, StorageError, os_errors
from checkpoint_hub.model.text import printable
from checkpoint_hub.storage.sink import Sink
from checkpoint_hub.storage.urls import local_path, redacted, scheme_of


class CheckpointExistsError(StorageError, FileExistsError):
    """The target exists, and overwriting is not allowed."""


def hidden_name(name: str) -> str:
    """A fresh name for a file that is not finished. The search for checkpoints passes over names that start so."""
    # Cut short, since file systems limit a name to 255 bytes.
    stem = os.fsencode(draft_of(name) or name)[:200].decode(errors="ignore")
    return f"._{stem}.{os.urandom(6).hex()}.partial"


def draft_of(name: str) -> str | None:
    """The name from which `hidden_name` made this one."""
    found = re.fullmatch(r"\._(.*)\.[0-9a-f]{12}\.partial", name)
    return found[1] if found else None


class Destination(ABC):
    """Picklable, so that other processes can write here too."""

    #: Whether moving a file is free, so that shards can wait under hidden names until all are there.
    renames = False

    @abstractmethod
    def address(self, name: str) -> str:
        """The file's path or URL, without credentials."""

    def shown(self, name: str) -> str:
        return printable(self.address(name))

    @abstractmethod
    def names(self) -> set[str]:
        """The files in the folder."""

    @abstractmethod
    def create(self, name: str) -> AbstractContextManager[Sink]:
        """The file takes the place of any other when the block ends without an error, and not before."""

    @abstractmethod
    def read(self, name: str) -> bytes: ...

    @abstractmethod
    def move(self, name: str, to: str) -> None: ...

    @abstractmethod
    def copy(self, name: str, to: str) -> None: ...

    @abstractmethod
    def remove(self, name: str) -> None:
        """A file that is not there is no error."""

    def exists(self, name: str) -> bool:
        return name in self.names()

    def has_file(self, name: str) -> bool:
        return self.exists(name)

    @abstractmethod
    def is_same(self, name: str, home: str) -> bool:
        """Whether removing `name` would take away the file whose `Folder.home` this is."""

    def put(self, name: str, data: bytes) -> None:
        with self.create(name) as sink:
            sink.write(data)


def destination_of(url: str | os.PathLike[str], options: Mapping[str, Any] | None) -> tuple[Destination, str]:
    """The folder, and the name in it. The name is empty if `url` means a folder."""
    path = local_path(url)
    if path is not None:
        from checkpoint_hub.storage.local_destination import LocalDestination

        if not path or "\0" in path:
            raise OptionError(f"{path!r} is not a path. Pass the path or URL to write to.")
        folder, name = (path, "") if os.path.isdir(path) else os.path.split(path)
        return LocalDestination(folder), name
    from checkpoint_hub.storage.store_destination import StoreDestination

    text = os.fspath(url)
    if scheme_of(text) in ("http", "https", "zip", "tar") or "::" in text.partition("://")[0]:
        advice = "Write to a path, or to a store such as s3://, and upload or pack the result."
        raise OptionError(f"{printable(redacted(text))} can only be read. {advice}")
    scheme, _, within = text.partition("://")
    folder, name = posixpath.split(within)
    if not folder and scheme != "memory":  # A bucket or host alone.
        folder, name = name, ""
    return StoreDestination(f"{scheme}://{folder}", options or {}), name


@contextmanager
def file_object_sink(file: IO[bytes]) -> Iterator[Sink]:
    """The caller's own file, which nothing can make atomic."""

    if isinstance(file, io.TextIOBase) or getattr(file, "closed", False):
        raise OptionError("The file object is closed, or is open as text. Open it with mode 'wb'.")

    def emit(data: memoryview) -> None:
        with os_errors("<file object>"):
            while data:
                # An unbuffered file may take only a part, and a home-made one may not say how much it took.
                data = data[file.write(data) or len(data) :]

    sink = Sink(emit)
    yield sink
    sink.flush()
