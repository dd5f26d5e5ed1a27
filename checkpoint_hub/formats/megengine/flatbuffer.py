"""Just enough of FlatBuffers, over a file of which only some pages are fetched. Every position is checked."""

import struct
from collections.abc import Iterable
from typing import Any

from checkpoint_hub.formats.backend import Context

_PAGE, _MOST_FIELDS = 1024, 32
_U16, U32, _I32 = struct.Struct("<H"), struct.Struct("<I"), struct.Struct("<i")


class Buffer:
    """A size-prefixed buffer at `start`."""

    def __init__(self, file: Context, start: int, identifier: bytes) -> None:
        self._file, self.start, self.stop = file, start, file.size
        self._pages: dict[int, bytes] = {}
        self._slots: dict[int, tuple[int, ...]] = {}
        self.prefetch([(start, start + (16 << 10))])
        size, root = struct.unpack("<II", self.read(start, 8, free=True))
        if self.read(start + 8, 4, free=True) != identifier:
            raise file.corrupt("its graph is not where its header says")
        file.blob.check_range(start, U32.size + size, "its graph")
        self.stop = start + U32.size + size
        #: Many tables can point at one long vector, so what is read in all is limited.
        self._budget = file.limits.max_expansion * size
        self.root = Table(self, start + U32.size + root)

    def prefetch(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Fetch (start, stop) ranges in one round."""
        spans = (range(max(start, self.start) // _PAGE, -(-min(stop, self.stop) // _PAGE)) for start, stop in ranges)
        missing = sorted({page for span in spans for page in span} - self._pages.keys())
        self._file.limits.check(
            "max_index_bytes", (len(missing) + len(self._pages)) * _PAGE, self._file.name, "the size of its graph"
        )
        size = self._file.size
        data = self._file.read_ranges([(page * _PAGE, min(_PAGE, size - page * _PAGE)) for page in missing])
        self._pages.update(zip(missing, data, strict=True))

    def check(self, position: int, size: int) -> None:
        if not self.start <= position <= self.stop - size:
            raise self._file.corrupt("its graph points outside itself, so it may be cut short")

    def read(self, position: int, size: int, free: bool = False) -> bytes:
        if not self.start <= position <= self.stop - size:
            self.check(position, size)
        if not free:
            self._budget -= size
            if self._budget < 0:
                finding = "its tables refer to each other too many times"
                raise self._file.limits.exceeded("max_expansion", self._file.name, finding)
        page, at = position // _PAGE, position % _PAGE
        if at + size <= _PAGE and page in self._pages:
            return self._pages[page][at : at + size]
        pages = range(page, -(-(position + size) // _PAGE))
        if any(page not in self._pages for page in pages):
            self.prefetch([(position, position + size + 4 * _PAGE)])
        return b"".join(self._pages[page] for page in pages)[at : at + size]

    def slots(self, table: int) -> tuple[int, ...]:
        """Where each of a table's fields lies in it. Tables of one kind share this list."""
        vtable = table - _I32.unpack(self.read(table, _I32.size))[0]
        if vtable not in self._slots:
            count = min(max(self.number(_U16, vtable) // 2 - 2, 0), _MOST_FIELDS)
            self._slots[vtable] = struct.unpack(f"<{count}H", self.read(vtable + 4, 2 * count)) + (0,) * (
                _MOST_FIELDS - count
            )
        return self._slots[vtable]

    def number(self, layout: struct.Struct, position: int) -> Any:
        return layout.unpack(self.read(position, layout.size))[0]


class Table:
    """Fields go by id. An absent number is 0, and an absent vector is empty."""

    __slots__ = ("_slots", "buffer", "position")

    def __init__(self, buffer: Buffer, position: int) -> None:
        self.buffer, self.position = buffer, position
        self._slots: tuple[int, ...] | None = None

    def field(self, field: int) -> int | None:
        """Where a field's own bytes are."""
        self._slots = self._slots or self.buffer.slots(self.position)
        return self.position + self._slots[field] if self._slots[field] else None

    def number(self, field: int, code: str = "I") -> Any:
        position = self.field(field)
        return (
            0 if position is None else struct.unpack(f"<{code}", self.buffer.read(position, struct.calcsize(code)))[0]
        )

    def target(self, field: int) -> int | None:
        position = self.field(field)
        return None if position is None else position + int.from_bytes(self.buffer.read(position, 4), "little")

    def table(self, field: int) -> Table | None:
        position = self.target(field)
        return None if position is None else Table(self.buffer, position)

    def vector(self, field: int, width: int = 1) -> tuple[int, int]:
        """Where a vector's items start, and how many there are."""
        position = self.target(field)
        return (self.position, 0) if position is None else self._vector_at(position, width)

    def _vector_at(self, position: int, width: int) -> tuple[int, int]:
        count = int.from_bytes(self.buffer.read(position, 4), "little")
        self.buffer.check(position + U32.size, count * width)
        return position + U32.size, count

    def numbers(self, field: int, per_item: int = 1) -> tuple[int, ...]:
        start, count = self.vector(field, U32.size * per_item)
        return self._numbers_at(start, count * per_item)

    def _numbers_at(self, start: int, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}I", self.buffer.read(start, U32.size * count)) if count else ()

    def _targets(self, field: int) -> list[int]:
        start, count = self.vector(field, U32.size)
        return [start + U32.size * at + offset for at, offset in enumerate(self._numbers_at(start, count))]

    def tables(self, field: int) -> list[Table]:
        return [Table(self.buffer, position) for position in self._targets(field)]

    def raw(self, field: int) -> bytes:
        return self.buffer.read(*self.vector(field))

    def text(self, field: int) -> str:
        return self.raw(field).decode(errors="surrogateescape")

    def texts(self, field: int) -> list[str]:
        return [
            self.buffer.read(*self._vector_at(at, 1)).decode(errors="surrogateescape") for at in self._targets(field)
        ]
