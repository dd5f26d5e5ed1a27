"""`debug_pkl` records, which map byte offsets in generated code to the original Python.

An entry is `(offset, (source, start, end)[, tag])`. Inline, a source is `(text, file name, first line)`.
With a string table it is `(indices of its lines, index of its file name, first line)`.
"""

import pickle
import struct
from collections.abc import Callable, Iterable
from typing import Any

from checkpoint_hub.formats._common.cursor import Cursor
from checkpoint_hub.formats._common.pickled.machine import Stored, Unpickler
from checkpoint_hub.formats._common.pickled.values import unwrapped
from checkpoint_hub.formats.backend import Context
from checkpoint_hub.model.catalog import SourceMap
from checkpoint_hub.model.errors import parsing
from checkpoint_hub.model.info import SourceRange

_TABLE_MARK = "FORMAT_WITH_STRING_TABLE"
_U32, _I32 = struct.Struct("<I"), struct.Struct("<i")
#: Generated code with no origin. It ends the range before it.
_NOWHERE = SourceRange("", None, 0, 0, 0)


def source_map_of(root: Any, file: Context) -> SourceMap:
    def text(value: Any) -> str:
        return (
            file.read(value.record.offset, value.record.size).decode() if type(value) is Stored else str.__str__(value)
        )

    has_table = len(root) == 3 and root[0] == _TABLE_MARK
    strings = [text(string) for string in root[1]] if has_table else []
    sources: dict[int, tuple[str, str | None, int]] = {}
    ranges: list[tuple[int, SourceRange | None]] = []
    total = 0
    for offset, (source, start, end), *_ in root[2] if has_table else root:
        if id(source) not in sources:
            lines, name, first_line = source
            pieces = [strings[index] for index in unwrapped(lines)] if has_table else [text(lines)]
            total += sum(map(len, pieces))
            file.limits.check("max_index_bytes", total, file.name, "the size of its source text")
            name = strings[name] if has_table else name and text(name)
            sources[id(source)] = "".join(pieces), name or None, int(first_line)
        found = SourceRange(*sources[id(source)], int(start), int(end))
        ranges.append((int(offset), found if found.source or found.filename else None))
    return sorted(ranges, key=lambda entry: entry[0])


def decode_source_ranges(data: bytes) -> SourceMap:
    """The entries of a `debug_pkl` record in either encoding: byte offsets, each with a `SourceRange` or None."""
    file = Context.of_bytes(data, "the debug_pkl record")
    with parsing(file.name, "its pickle"):
        return source_map_of(Unpickler(Cursor(file)).load(), file)


class _Pickler:
    """Just the opcodes that torch's C++ unpickler knows. Equal strings and sources are written once."""

    def __init__(self) -> None:
        self.out = bytearray(pickle.PROTO + b"\2")
        self._memo: dict[Any, int] = {}

    def once(self, key: Any, write: Callable[[], None]) -> None:
        if key in self._memo:
            self.out += pickle.LONG_BINGET + _U32.pack(self._memo[key])
            return
        write()
        self._memo[key] = len(self._memo)
        self.out += pickle.LONG_BINPUT + _U32.pack(self._memo[key])

    def value(self, value: Any) -> None:
        if value is None:
            self.out += pickle.NONE
        elif isinstance(value, int):
            self.out += pickle.BININT + _I32.pack(value)
        elif isinstance(value, str):
            self.once(
                value, lambda: self.out.extend(pickle.BINUNICODE + _U32.pack(len(value.encode())) + value.encode())
            )
        elif isinstance(value, _Source):
            self.once(value, lambda: self.value(tuple(value)))
        elif isinstance(value, _Indices):
            self.once(_Indices, lambda: self.out.extend(pickle.GLOBAL + b"torch.jit._pickle\nbuild_intlist\n"))
            self._marked(pickle.EMPTY_LIST, value, pickle.APPENDS + pickle.TUPLE1 + pickle.REDUCE)
        else:
            self._marked(b"", value, pickle.TUPLE)

    def _marked(self, before: bytes, items: Iterable[Any], after: bytes) -> None:
        self.out += before + pickle.MARK
        for item in items:
            self.value(item)
        self.out += after


class _Source(tuple[Any, ...]):
    __slots__ = ()


class _Indices(tuple[int, ...]):
    __slots__ = ()


def encode_source_ranges(ranges: SourceMap, *, string_table: bool = True, tags: bool = True) -> bytes:
    """A `debug_pkl` record. torch 1.4 wrote them inline and without tags."""
    strings = {"": 0}
    sources: dict[tuple[str, str | None, int], _Source] = {}
    numbers: dict[SourceRange, int] = {}
    entries = []
    for offset, given in sorted(ranges, key=lambda entry: entry[0]):
        found = given or _NOWHERE
        key = found.source, found.filename, found.first_line
        if key not in sources and string_table:
            *lines, last = found.source.split("\n")
            pieces = [line + "\n" for line in lines] + [last] * bool(last)
            indices = _Indices(strings.setdefault(piece, len(strings)) for piece in pieces)
            sources[key] = _Source((indices, strings.setdefault(found.filename or "", len(strings)), found.first_line))
        entry = (
            offset,
            (sources.setdefault(key, _Source(key)), found.start, found.end),
            numbers.setdefault(found, len(numbers)),
        )
        entries.append(entry if tags else entry[:2])
    pickler = _Pickler()
    pickler.value((_TABLE_MARK, tuple(strings), entries) if string_table else entries)
    return bytes(pickler.out + pickle.STOP)
