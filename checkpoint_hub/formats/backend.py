"""The interface between the engine and a format."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from checkpoint_hub.model.catalog import Catalog
from checkpoint_hub.model.dtypes import Array
from checkpoint_hub.model.errors import (
    CheckpointError,
    CheckpointNotFoundError,
    CorruptCheckpointError,
    UnsafePathError,
    UnsupportedFormatError,
    corrupt,
    parsing,
)
from checkpoint_hub.model.limits import Limits
from checkpoint_hub.model.locations import Algorithm, Location, Record
from checkpoint_hub.storage.access import Access
from checkpoint_hub.storage.blob import HEAD, Blob, MemoryBlob
from checkpoint_hub.storage.folder import Folder, LoneFile, inside

if TYPE_CHECKING:
    from checkpoint_hub.engine.reader import Reader
    from checkpoint_hub.storage.zip import ZipArchive


@dataclass(frozen=True)
class Backend:
    """A format. Publish one under the entry-point group `checkpoint_hub.formats`."""

    name: str
    #: Whether a file is of this format, judged by its content: usually by `file.head` alone.
    recognises: Callable[[Context], bool]
    #: Lists a file, reading no more than listing needs.
    describe: Callable[[Context], Catalog]


@dataclass(eq=False, repr=False)
class Scope:
    """What the files of one checkpoint share."""

    folder: Folder
    access: Access
    options: Mapping[str, Any]
    describe: Callable[[Context], Catalog]
    #: By path, the files that the checkpoint is made of.
    files: dict[str, Blob] = field(default_factory=dict)


class Context:
    """One file, as a backend sees it. Every read gives exactly the bytes asked for, or raises."""

    def __init__(self, blob: Blob, path: str, scope: Scope, depth: int = 0) -> None:
        self.blob, self.path, self.scope, self.depth = blob, path, scope, depth

    @classmethod
    def of_bytes(cls, data: bytes, name: str) -> Context:
        """A file on its own, in memory."""
        from checkpoint_hub.formats.registry import describe

        blob = MemoryBlob(data, name)
        return cls(blob, name, Scope(LoneFile(blob), Access(), {}, describe))

    @property
    def name(self) -> str:
        """For messages."""
        return self.blob.name

    @property
    def size(self) -> int:
        return self.blob.size

    @property
    def limits(self) -> Limits:
        return self.scope.access.limits

    @property
    def verify(self) -> bool:
        return self.scope.access.verify

    @property
    def options(self) -> Mapping[str, Any]:
        """The caller's `backend_options`."""
        return self.scope.options

    @cached_property
    def head(self) -> bytes:
        """The first 64 KiB."""
        return self.blob.head()

    @cached_property
    def tail(self) -> bytes:
        """The last 64 KiB."""
        return self.head if self.size <= HEAD else self.blob.read(self.size - HEAD, HEAD)

    @cached_property
    def zip(self) -> ZipArchive:
        from checkpoint_hub.storage.zip import ZipArchive

        return ZipArchive(self.blob, self.scope.access, self.tail)

    def read(self, offset: int, size: int) -> bytes:
        """Part of the index. Tensor bytes are for the engine to read."""
        self.blob.check_range(offset, size)
        self.limits.check("max_index_bytes", size, self.name, "the size of its index")
        for end, start in (("head", 0), ("tail", max(self.size - HEAD, 0))):
            kept: bytes = vars(self).get(end, b"")
            if kept and start <= offset <= start + len(kept) - size:
                return kept[offset - start : offset - start + size]
        return self.blob.read(offset, size)

    def read_ranges(self, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        """Many (offset, size) parts of the index, in one round of requests."""
        self.limits.check("max_index_bytes", sum(size for _, size in ranges), self.name, "the size of its index")
        return self.blob.read_ranges(ranges)

    def read_arrays(self, locations: Sequence[Location]) -> list[Array]:
        """Small tensors that listing depends on, such as quantisation scales."""
        self.limits.check("max_index_bytes", sum(at.nbytes for at in locations), self.name, "the size of its index")
        return self._reader().load(locations)

    def check(self, locations: Sequence[Location]) -> None:
        """Check checksums now, for records that listing relied on and no tensor's read will cover."""
        reader = self._reader()
        reader.prepare(locations)
        reader.check(locations, thorough=False)

    def _reader(self) -> Reader:
        from checkpoint_hub.engine.reader import Reader

        return Reader(self.name, self.limits, self.verify)

    def record(self, offset: int, size: int, checksum: int | None = None, algorithm: Algorithm = "crc32") -> Record:
        """A run of this file's bytes, which must all be there."""
        self.blob.check_range(offset, size, "a tensor")
        return Record(self.blob, offset, size, checksum, algorithm)

    def sibling(self, name: str) -> Context:
        """Another file of this checkpoint, by a name that this one gives. It is not touched until it is used."""
        relative = inside(name)
        path = posixpath.join(posixpath.dirname(self.path), relative or "")
        if relative is None or self.scope.folder.escapes(path, self.path):
            advice = "Put the file itself in that folder, if you trust it."
            raise UnsafePathError(f"{self.name} names the file {name!r}, which is outside its own folder. {advice}")
        return self.companion(relative)

    def companion(self, name: str) -> Context:
        """Like `sibling`, for a name that the format fixes and no file chooses."""
        path = posixpath.join(posixpath.dirname(self.path), name)
        if path not in self.scope.files:
            self.scope.files[path] = self.scope.folder.blob(path)
        return Context(self.scope.files[path], path, self.scope, self.depth + 1)

    def within(self, blob: Blob) -> Context:
        """A file that is stored inside this one."""
        return Context(blob, self.path, self.scope, self.depth + 1)

    def describe(self, file: Context) -> Catalog:
        """The catalog of a sibling or inner file, whatever its format."""
        try:
            return self.scope.describe(file)
        except CheckpointNotFoundError as error:
            advice = "Put all of the checkpoint's files in one folder."
            raise CheckpointNotFoundError(f"{file.name} is missing, and {self.name} needs it. {advice}") from error

    def lazily[Result](self, what: str, compute: Callable[[], Result]) -> Callable[[], Result]:
        """For labels, graphs and code: `compute` runs at the first use, and its failures are typed."""

        @cache
        def once() -> Result:
            with parsing(self.name, what):
                return compute()

        return once

    def corrupt(self, cause: str) -> CorruptCheckpointError:
        return corrupt(self.name, cause)

    def unsupported(self, what: str, advice: str) -> CheckpointError:
        return UnsupportedFormatError(f"{self.name} is {what}, which checkpoint-hub does not read. {advice}")
