"""The zip directory. Ours, because `zipfile` refuses torch's files without CRCs and cannot read by range."""

import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise

from msgspec import Struct

from checkpoint_hub.model.errors import UnsupportedFormatError, corrupt, parsing
from checkpoint_hub.model.locations import Record
from checkpoint_hub.model.text import printable
from checkpoint_hub.storage.access import Access
from checkpoint_hub.storage.blob import HEAD, PIECE, Blob, Fill, MemoryBlob, SliceBlob, filler
from checkpoint_hub.storage.checksums import mismatch, updater

LOCAL_MAGIC, END_MAGIC = b"PK\3\4", b"PK\5\6"
#: Magic, name length, extra length.
LOCAL_HEADER = struct.Struct("<4s22xHH")
#: Magic, flags, method, CRC, stored size, size, name length, extra length, comment length, local header's offset.
_DIRECTORY_ENTRY = struct.Struct("<4s4xHH4xIIIHHH8xI")
#: Entries, the directory's size, its offset.
_END, _END64 = struct.Struct("<10xHII2x"), struct.Struct("<32xQQQ")
#: Magic, the offset of the zip64 end record.
_LOCATOR = struct.Struct("<4s4xQ4x")
_EXTRA_FIELD = struct.Struct("<HH")
OVERFLOW = 0xFFFFFFFF
STORED, _DEFLATED = 0, 8
_ENCRYPTED, HAS_DESCRIPTOR = 1, 8
_USUAL_EXTRA = 64
#: Short, because the inflater copies whatever input a read leaves over.
_PACKED_PIECE = PIECE // 4


class Member(Struct, gc=False):
    name: str
    header: int
    stored_size: int
    size: int
    crc: int
    method: int
    flags: int
    name_length: int


class ZipArchive:
    """`tail` is the last `HEAD` bytes, if the caller has them."""

    def __init__(self, blob: Blob, access: Access, tail: bytes = b"") -> None:
        self.blob, self._access = blob, access
        #: In the directory's order.
        self.members: dict[str, Member] = {}
        self._tail = tail or blob.read(max(blob.size - HEAD, 0), min(blob.size, HEAD))
        self._unlocated: dict[Record, Member] = {}
        self._lock = threading.Lock()
        with parsing(blob.name, "its zip directory"):
            count, size, self.directory_offset = self._find_directory()
            blob.check_range(self.directory_offset, size, "its zip directory")
            access.limits.check("max_index_bytes", size, blob.name, "the size of its zip directory")
            self._read_directory(self._read(self.directory_offset, size), count)

    def _read(self, offset: int, size: int) -> bytes:
        """Bytes of the file, of which the tail is in hand already."""
        self.blob.check_range(offset, size)
        tail_start = self.blob.size - len(self._tail)
        before = self.blob.read(offset, min(size, tail_start - offset)) if offset < tail_start else b""
        return before + self._tail[max(offset - tail_start, 0) : max(offset + size - tail_start, 0)]

    def _find_directory(self) -> tuple[int, int, int]:
        end = self._tail.rfind(END_MAGIC, 0, len(self._tail) - _END.size + len(END_MAGIC))
        if end < 0:
            raise corrupt(self.blob.name, "it has no zip directory at its end, so it is probably cut short")
        magic, wide = _LOCATOR.unpack_from(self._tail, end - _LOCATOR.size) if end >= _LOCATOR.size else (b"", 0)
        count, size, offset = _END.unpack_from(self._tail, end)
        expected = wide + _END64.size + _LOCATOR.size if magic == b"PK\6\7" else offset + size
        # The last zip's offsets could fit the first one, whose members would then pass for the whole file.
        if expected < self.blob.size - len(self._tail) + end:
            raise corrupt(self.blob.name, "its zip directory is out of place, as when several zips share a file")
        return _END64.unpack(self._read(wide, _END64.size)) if magic == b"PK\6\7" else (count, size, offset)

    def _read_directory(self, directory: bytes, count: int) -> None:
        at, members, unpack = 0, self.members, _DIRECTORY_ENTRY.unpack_from
        fixed, end = _DIRECTORY_ENTRY.size, len(directory)
        while at < end:
            magic, flags, method, crc, stored, size, name_length, extra, comment, header = unpack(directory, at)
            at += fixed + name_length
            if magic != b"PK\1\2":
                raise ValueError("an entry has no signature")
            # Tools write UTF-8 without flagging it; bytes that are not stay distinct as surrogates.
            name = directory[at - name_length : at].decode("utf-8", "surrogateescape")
            if extra and OVERFLOW in (size, stored, header):
                size, stored, header = _widened(directory[at : at + extra], (size, stored, header))
            if name in members:
                raise ValueError(f"the member {name!r} occurs twice")
            members[name] = Member(name, header, stored, size, crc, method, flags, name_length)
            at += extra + comment
        if len(members) % 0x10000 != count % 0x10000 and count != 0xFFFF:
            raise ValueError("it does not have as many entries as it says")

    @cached_property
    def ends(self) -> dict[int, int]:
        """By the offset of a member's header, where whatever follows the member begins."""
        return dict(pairwise(sorted([member.header for member in self.members.values()] + [self.directory_offset])))

    def record(self, member: Member) -> Record:
        """The member's contents. Its local header, which says where they start, is read with the first batch."""
        record = Record(self.blob, member.header, member.size, member.crc, locate=self.locate)
        self._unlocated[record] = member
        return record

    def locate(self, records: list[Record]) -> None:
        with self._lock:
            records = [record for record in records if record.locate]
            found = self.peek([self._unlocated[record] for record in records], 0)
            for record, (located, _) in zip(records, found, strict=True):
                record.blob, record.offset, record.locate = located.blob, located.offset, None

    def peek(self, members: Sequence[Member], count: int) -> list[tuple[Record, bytes]]:
        """Each member's contents, located, and those of its first `count` bytes that came with its local header."""
        reach, found = LOCAL_HEADER.size + _USUAL_EXTRA + count, []
        ranges = [
            (member.header, min(reach + member.name_length, self.blob.size - member.header)) for member in members
        ]
        for member, data in zip(members, self.blob.read_ranges(ranges), strict=True):
            start = self._data_start(member, data)
            blob, offset = self._contents(member, self.blob, member.header + start)
            known = data[start : start + min(count, member.size)] if blob is self.blob else b""
            found.append((Record(blob, offset, member.size, member.crc), known))
        return found

    def _data_start(self, member: Member, header: bytes) -> int:
        if len(header) >= LOCAL_HEADER.size:
            magic, name_length, extra = LOCAL_HEADER.unpack_from(header)
            name = header[LOCAL_HEADER.size : LOCAL_HEADER.size + name_length].decode(errors="surrogateescape")
            # No checksum covers a name, but it is stored twice.
            if magic == LOCAL_MAGIC and name.replace("\\", "/") == member.name.replace("\\", "/"):
                return int(LOCAL_HEADER.size + name_length + extra)
        raise corrupt(self.blob.name, f"the zip directory and the header of member {member.name!r} disagree")

    def _contents(self, member: Member, source: Blob, offset: int) -> tuple[Blob, int]:
        if member.flags & _ENCRYPTED or member.method not in (STORED, _DEFLATED):
            how = "encrypted" if member.flags & _ENCRYPTED else f"compressed by method {member.method}"
            raise UnsupportedFormatError(f"{self.blob.name}: member {member.name!r} is {how}. Unzip the file first.")
        source.check_range(offset, member.stored_size, f"member {member.name!r}")
        if member.method == _DEFLATED:
            return DeflatedBlob(SliceBlob(source, offset, member.stored_size, self.name_of(member)), member.size), 0
        if member.size != member.stored_size:
            raise corrupt(self.blob.name, f"member {member.name!r} has two sizes")
        return source, offset

    def name_of(self, member: Member) -> str:
        return f"{printable(member.name)} in {self.blob.name}"

    def read(self, members: Sequence[Member], *, check: bool = True) -> list[bytes]:
        """Small members, whole and checked, in one round of requests."""
        limits = self._access.limits
        spans = [(member.header, self.ends.get(member.header, member.header) - member.header) for member in members]
        total = max(sum(member.size for member in members), sum(size for _, size in spans))
        limits.check("max_index_bytes", total, self.blob.name, "the size of its index")
        tail_start = self.blob.size - len(self._tail)
        early = [span for span in spans if span[0] < tail_start]
        fetched = dict(zip(early, self.blob.read_ranges(early), strict=True))
        contents = []
        for member, span in zip(members, spans, strict=True):
            stored = fetched[span] if span in fetched else self._read(*span)
            source, offset = self._contents(
                member, MemoryBlob(stored, self.blob.name), self._data_start(member, stored)
            )
            data = source.read(offset, member.size)
            if self._access.verify and check and updater("crc32")(data, 0) != member.crc:
                raise mismatch(self.blob.name, f"member {member.name!r}")
            contents.append(data)
        return contents


def _widened(extra: bytes, fields: tuple[int, int, int]) -> list[int]:
    """The zip64 field holds only those of size, stored size and offset that overflowed, in that order."""
    at = 0
    while (field := _EXTRA_FIELD.unpack_from(extra, at))[0] != 1:
        at += _EXTRA_FIELD.size + field[1]
    wide = list(struct.unpack_from(f"<{fields.count(OVERFLOW)}Q", extra, at + _EXTRA_FIELD.size))
    return [wide.pop(0) if value == OVERFLOW else value for value in fields]


class DeflatedBlob(Blob):
    """A raw deflate stream. Every read starts from its beginning, so the engine makes just one."""

    def __init__(self, packed: Blob, size: int) -> None:
        self._packed, self._size, self.name = packed, size, packed.name
        self.profile = packed.profile._replace(span=None)

    @property
    def size(self) -> int:
        return self._size

    @property
    def stored_size(self) -> int:
        return self._packed.stored_size

    @contextmanager
    def stream(self, offset: int, size: int) -> Iterator[Fill]:
        with self._packed.stream(0, max(self._packed.size, 1)) as fill_packed:
            fill = filler(self._inflater(fill_packed), self.name)
            for at in range(0, offset, PIECE):
                fill((memoryview(bytearray(min(PIECE, offset - at))),))
            yield fill

    def _inflater(self, fill_packed: Fill) -> Callable[[memoryview], int]:
        from zlib_ng.zlib_ng import MAX_WBITS, decompressobj

        inflater, left = decompressobj(-MAX_WBITS), self._packed.size

        def read_some(buffer: memoryview) -> int:
            nonlocal left
            data = b""
            while not data and not inflater.eof:
                packed: bytes | bytearray = inflater.unconsumed_tail
                if not packed and left:
                    packed = bytearray(min(left, _PACKED_PIECE))
                    fill_packed((memoryview(packed),))
                    left -= len(packed)
                with parsing(self.name, "its compressed data"):
                    data = inflater.decompress(packed, min(len(buffer), PIECE))
                if not packed:
                    break
            buffer[: len(data)] = data
            return len(data)

        return read_some

    def confirm(self, thorough: bool = False) -> None:
        self._packed.confirm(thorough)

    def forget(self) -> None:
        self._packed.forget()
