"""LevelDB's table: data blocks, an index block that lists them, and a footer that points at it."""

import struct
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from checkpoint_hub.formats._common.wire import varint
from checkpoint_hub.formats.backend import Context
from checkpoint_hub.formats.signatures import TABLE_MAGIC
from checkpoint_hub.storage.checksums import mismatch, updater

FOOTER_SIZE = 48
#: After each block: how it is compressed, and the masked CRC of it and that byte.
TRAILER = struct.Struct("<BI")
U32 = struct.Struct("<I")
_PLAIN, _SNAPPY = 0, 1
_MASK_DELTA = 0xA282EAD8
#: No Snappy item gives more bytes for each of its own.
_SNAPPY_RATIO = 22


def masked(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF


def unmasked(stored: int) -> int:
    rotated = (stored - _MASK_DELTA) & 0xFFFFFFFF
    return (rotated >> 17 | rotated << 15) & 0xFFFFFFFF


class Handle(NamedTuple):
    offset: int
    #: With the trailer.
    size: int


def _handle(data: bytes | memoryview, at: int = 0) -> tuple[Handle, int]:
    offset, at = varint(data, at)
    size, at = varint(data, at)
    return Handle(offset, size + TRAILER.size), at


class Table:
    def __init__(self, file: Context) -> None:
        self._file = file
        if file.size < FOOTER_SIZE or not file.tail.endswith(TABLE_MAGIC):
            raise file.corrupt("its table has no footer, so it is probably cut short")
        footer = file.tail[-FOOTER_SIZE:]
        self._index, _ = _handle(footer, _handle(footer)[1])

    @cached_property
    def blocks(self) -> list[tuple[bytes, Handle]]:
        """Each data block, after a key that is no less than its last."""
        found = [(key, _handle(value)[0]) for key, value in self.entries(self._file.read(*self._index))]
        end = 0
        for _, handle in found:
            if handle.offset < end:
                raise ValueError("its blocks overlap")
            end = handle.offset + handle.size
        return found

    def contents(self, stored: bytes | memoryview) -> bytes | memoryview:
        """A block with its trailer, checked and uncompressed."""
        file, body = self._file, memoryview(stored)[: -TRAILER.size]
        compression, crc = TRAILER.unpack(stored[-TRAILER.size :])
        if file.verify and masked(updater("crc32c")(memoryview(stored)[: -U32.size], 0)) != crc:
            raise mismatch(file.name, "a block of its table", "crc32c")
        if compression == _PLAIN:
            return stored[: -TRAILER.size]
        size = varint(body, 0)[0]
        if compression != _SNAPPY or size > _SNAPPY_RATIO * len(body):
            raise ValueError("a block's compression is not valid")
        file.limits.check("max_index_bytes", size, file.name, "the size of a compressed block")
        from cramjam import snappy

        return bytes(snappy.decompress_raw(body))

    def entries(self, stored: bytes | memoryview) -> Iterator[tuple[bytes, bytes | memoryview]]:
        block = self.contents(stored)
        end = len(block) - U32.size * (1 + U32.unpack(block[-U32.size :])[0])
        longest, key, at = self._file.limits.max_name_length + 1024, b"", 0
        while at < end:
            shared, fresh, size = block[at : at + 3]
            if (shared | fresh | size) < 0x80:
                at += 3
            else:
                shared, at = varint(block, at)
                fresh, at = varint(block, at)
                size, at = varint(block, at)
            if shared > len(key):
                raise ValueError("a key shares more than the one before it has")
            if shared + fresh > longest:
                self._file.limits.check("max_name_length", shared + fresh, self._file.name, "the length of a name")
            key = key[:shared] + block[at : at + fresh]
            at += fresh + size
            yield key, block[at - size : at]
        if at != end:
            raise ValueError("a block's entries do not end where it says")

    def first_value(self) -> bytes:
        """The value under the empty key, which is the header."""
        key, value = next(self.entries(self._file.read(*self.blocks[0][1])))
        return b"" if key else bytes(value)

    def items(self) -> dict[bytes, Any]:
        stored = self._file.read_ranges([handle for _, handle in self.blocks])
        return dict(chain.from_iterable(map(self.entries, stored)))
