"""An uncompressed zip in one pass, laid out as torch does it: data aligned, checksums after it, no dates."""

import struct
from collections.abc import Iterable

from checkpoint_hub.storage.sink import Bytes, Sink
from checkpoint_hub.storage.zip import END_MAGIC, HAS_DESCRIPTOR, LOCAL_MAGIC, OVERFLOW

ALIGNMENT = 64
LONGEST_NAME = 0xFFFF
#: Magic, version needed, flags, date, name length, extra length. The checksum and the sizes stay 0.
_LOCAL = struct.Struct("<4sHH4xH12xHH")
#: Magic, checksum, stored size, size.
_DESCRIPTOR, _DESCRIPTOR64 = struct.Struct("<4sIII"), struct.Struct("<4sIQQ")
#: Magic, versions made by and needed, flags, date, checksum, stored size, size, name length, extra length, offset.
_ENTRY = struct.Struct("<4sHHH4xHIIIHH10xI")
#: Magic, the size of the rest, versions, entries (twice), the directory's size, its offset.
_END64 = struct.Struct("<4sQHH8xQQQQ")
#: Magic, the offset of the record above, the number of disks.
_LOCATOR = struct.Struct("<4s4xQI")
_END = struct.Struct("<4s4xHHII2x")
_PADDING = struct.Struct("<2sH")
_UTF8 = 0x800
_VERSION, _VERSION64 = 20, 45
_FIRST_OF_1980 = 0x21


def _zip64_field(size: int, offset: int) -> bytes:
    if size < OVERFLOW and offset < OVERFLOW:
        return b""
    wide = [number for number in (size, size, offset) if number >= OVERFLOW]
    return struct.pack(f"<HH{len(wide)}Q", 1, 8 * len(wide), *wide)


class ZipWriter:
    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._entries: list[bytes] = []

    def add(self, name: str, pieces: Iterable[Bytes], size: int) -> None:
        sink, offset, encoded = self._sink, self._sink.position, name.encode()
        zip64 = _zip64_field(size, offset)
        version, flags = _VERSION64 if zip64 else _VERSION, _UTF8 | HAS_DESCRIPTOR * bool(size or zip64)
        padding = -(offset + _LOCAL.size + len(encoded) + len(zip64) + _PADDING.size) % ALIGNMENT
        extra = zip64 + _PADDING.pack(b"FB", padding) + b"Z" * padding
        sink.write(_LOCAL.pack(LOCAL_MAGIC, version, flags, _FIRST_OF_1980, len(encoded), len(extra)) + encoded + extra)
        crc = sink.write_summed(pieces, "crc32")
        if flags & HAS_DESCRIPTOR:
            sink.write((_DESCRIPTOR64 if zip64 else _DESCRIPTOR).pack(b"PK\7\x08", crc, size, size))
        size, offset = min(size, OVERFLOW), min(offset, OVERFLOW)
        fields = version, version, flags, _FIRST_OF_1980, crc, size, size, len(encoded), len(zip64), offset
        self._entries.append(_ENTRY.pack(b"PK\1\2", *fields) + encoded + zip64)

    def finish(self) -> None:
        sink, start, count = self._sink, self._sink.position, len(self._entries)
        sink.write(b"".join(self._entries))
        size = sink.position - start
        if count:  # An empty zip is known by starting with the plain end record.
            sink.write(_END64.pack(b"PK\6\6", _END64.size - 12, _VERSION64, _VERSION64, count, count, size, start))
            sink.write(_LOCATOR.pack(b"PK\6\7", start + size, 1))
        count = min(count, 0xFFFF)
        sink.write(_END.pack(END_MAGIC, count, count, min(size, OVERFLOW), min(start, OVERFLOW)))
