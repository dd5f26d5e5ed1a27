"""The framing: a header, records and a footer, all in units of 64 bytes. A record's key is its offset."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, Self

from checkpoint_hub.model.errors import OptionError, UnknownFormatError, UnsupportedFormatError, corrupt
from checkpoint_hub.storage.access import Access
from checkpoint_hub.storage.blob import Blob
from checkpoint_hub.storage.resolve import Url, resolve

if TYPE_CHECKING:
    from checkpoint_hub.storage.sink import Sink

UNIT = 64
MAGIC = b"PYTORCH1"
#: Magic and version; a record's tag and size; or the footer's tag and the last record's key.
_HEADER, _FRAME = struct.Struct("<8sQ"), struct.Struct("<QQ")
FRAME_SIZE = _FRAME.size
_RECORD_TAG, _FOOTER_TAG = 1, 2
_VERSIONS = (1, 2)


def next_key(key: int, size: int) -> int:
    """Even a payload that ends on a unit is followed by a whole unit of filler."""
    return key + UNIT + UNIT * (size // UNIT + 1)


class Container:
    """The checks that framing allows."""

    def __init__(self, blob: Blob) -> None:
        self.blob, head = blob, blob.head()
        if not head.startswith(MAGIC):
            raise UnknownFormatError(
                f"{blob.name} is no PYTORCH1 file. Open it with checkpoint_hub.open to find its format."
            )
        self.footer = blob.size - UNIT
        tag, self.last_key = _FRAME.unpack(blob.read(self.footer, FRAME_SIZE)) if self.footer >= UNIT else (0, 0)
        if blob.size % UNIT or tag != _FOOTER_TAG:
            raise corrupt(blob.name, "it has no footer, so it is probably cut short")
        self.version: int = _HEADER.unpack_from(head)[1]
        if self.version not in _VERSIONS:
            raise UnsupportedFormatError(
                f"{blob.name} is PYTORCH1 version {self.version}; only 1 and 2 exist. It may be damaged."
            )
        self.is_empty = self.footer == self.last_key == UNIT

    def check_key(self, key: int, size: int = 0) -> None:
        if key % UNIT or key < UNIT or size < 0 or next_key(key, size) > self.footer:
            raise corrupt(self.blob.name, f"no record of {size:,} bytes can lie at {key:,}")

    def size_at(self, key: int, frame: bytes | None = None) -> int:
        self.check_key(key)
        tag, size = _FRAME.unpack(frame or self.blob.read(key, FRAME_SIZE))
        if tag != _RECORD_TAG:
            raise corrupt(self.blob.name, f"there is no record at {key:,}")
        self.check_key(key, size)
        return int(size)

    def walk(self) -> Iterator[tuple[int, int]]:
        """Each record's key and size."""
        key = UNIT
        while key < self.footer:
            yield key, (size := self.size_at(key))
            key = next_key(key, size)


class RecordReader:
    """A PYTORCH1 file's records, as bytes: by key, the last one, or in sequence. None of these moves another."""

    def __init__(self, url: Url, *, storage_options: Mapping[str, Any] | None = None) -> None:
        self._access = Access(dict(storage_options or {}))
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            address = resolve(url, self._access)
            self._container = Container(address.folder.blob(address.path))
            on_failure.pop_all()

    @property
    def version(self) -> int:
        return self._container.version

    @property
    def last_key(self) -> int | None:
        return None if self._container.is_empty else self._container.last_key

    def keys(self) -> list[int]:
        return [key for key, _ in self._container.walk()]

    def read(self, key: int) -> bytes:
        blob = self._container.blob
        data = blob.read(key + UNIT, self._container.size_at(key))
        blob.confirm()
        return data

    def last(self) -> bytes | None:
        """The record that the footer points at, which is a model's index; None if there are no records."""
        return None if self.last_key is None else self.read(self.last_key)

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        """Pairs of key and payload."""
        return ((key, self.read(key)) for key, _ in self._container.walk())

    def close(self) -> None:
        self._access.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class RecordWriter:
    """Writes records in one pass, never seeking. The footer, and so a valid file, comes only with `close()`.

    `target` is an open binary file, which stays open, or a path or URL, where nothing changes until `close()`.
    """

    def __init__(
        self,
        target: Url | Sink,
        *,
        version: int = 2,
        filler: int = 0xEF,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        if version not in _VERSIONS:
            raise OptionError(f"PYTORCH1 has no version {version!r}. Use 1 or 2.")
        self._filler, self._publishing = bytes([filler]), ExitStack()
        if isinstance(target, str | os.PathLike):
            from checkpoint_hub.storage.destination import destination_of

            destination, name = destination_of(target, storage_options)
            if not name:
                raise OptionError(f"{destination.shown(name)} is a folder. Pass the path of a file.")
            target = self._publishing.enter_context(destination.create(name))
        self._file = target
        self._key = self._last_key = UNIT
        self._closed = False
        self._unit(_HEADER.pack(MAGIC, version))

    def _unit(self, start: bytes) -> None:
        self._file.write(start.ljust(UNIT, self._filler))

    def write(self, payload: Any) -> int:
        """Add a record from anything with contiguous bytes, and return its key."""
        return self.write_pieces([payload], memoryview(payload).nbytes)

    def write_pieces(self, pieces: Iterable[bytes | memoryview], size: int) -> int:
        """Add a record of `size` bytes without holding it whole, and return its key."""
        if self._closed:
            raise OptionError("This RecordWriter is closed. Make a new one.")
        self._closed = True  # until the record is whole
        self._unit(_FRAME.pack(_RECORD_TAG, size))
        written = 0
        for piece in (memoryview(given) for given in pieces):
            if piece.nbytes:
                self._file.write(piece.cast("B") if piece.c_contiguous else piece.tobytes())
                written += piece.nbytes
        if written != size:
            raise OptionError(f"A record was announced as {size:,} bytes and had {written:,}. Write the file again.")
        self._file.write(self._filler * (UNIT - size % UNIT))
        self._last_key, self._key, self._closed = self._key, next_key(self._key, size), False
        return self._last_key

    def close(self) -> None:
        """After a record that failed, there is no footer and nothing is published."""
        if self._closed:
            self._abandon()
            return
        self._closed = True
        with self._publishing:
            self._unit(_FRAME.pack(_FOOTER_TAG, self._last_key))

    def _abandon(self) -> None:
        self._closed = True
        with suppress(InterruptedError), self._publishing:
            raise InterruptedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self.close() if error_type is None else self._abandon()
