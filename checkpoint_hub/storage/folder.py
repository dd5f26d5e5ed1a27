"""A Folder is anything that holds files by name: a directory, a URL prefix, an archive."""

import os
import posixpath
import re
from abc import ABC, abstractmethod

from checkpoint_hub.model.errors import CheckpointNotFoundError
from checkpoint_hub.storage.blob import LOCAL, Blob


class Folder(ABC):
    """Paths are relative to the folder and use `/`."""

    profile = LOCAL
    #: Names that choose among several checkpoints, best first, where the store has such a convention.
    preferred: tuple[str, ...] = ()

    @abstractmethod
    def blob(self, path: str) -> Blob:
        """The file at `path`. If there is none, its first use raises `CheckpointNotFoundError`."""

    @abstractmethod
    def entries(self, path: str) -> list[str] | None:
        """The names directly in `path`, those of folders ending in `/`; None if it cannot be listed."""

    def home(self, path: str) -> str:
        """What tells the file from any other, however the caller spelled it. Not for showing: it may hold a token."""
        return self.blob(path).path

    def escapes(self, path: str, beside: str) -> bool:
        """Whether a link leads `path` out of the folder of the file `beside`."""
        return False


class LoneFile(Folder):
    """A file object has no neighbours."""

    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        #: Its name may show that it is one shard of several.
        self.path = os.path.basename(blob.name)

    def blob(self, path: str) -> Blob:
        if path != self.path:
            raise CheckpointNotFoundError(f"{self._blob.name} needs {path!r} beside it. Open it by path or URL.")
        return self._blob

    def entries(self, path: str) -> None:
        return None


def inside(path: str) -> str | None:
    """`path` in its plain form, or None if it could lead out of the folder it is relative to."""
    path = path.replace("\\", "/")
    if path.startswith("/") or "\0" in path or re.match(r"[A-Za-z]:|[\w+]+://", path):
        return None
    path = posixpath.normpath(path)
    return None if ".." in path.split("/") else path


def entries_among(paths: list[str], folder: str) -> list[str]:
    """`Folder.entries` for a store that knows the full path of every file."""
    prefix = f"{folder}/" if folder else ""
    return sorted({"".join(path[len(prefix) :].partition("/")[:2]) for path in paths if path.startswith(prefix)})
