"""Flax's msgpack files. They have no index, so they are walked, stepping over each array's bytes."""

from typing import Any

from msgspec import msgpack

from checkpoint_hub.formats._common.cursor import Cursor
from checkpoint_hub.formats._common.decoding import dense
from checkpoint_hub.formats._common.flatten import Flattener
from checkpoint_hub.formats._common.numpy_layout import NoArray
from checkpoint_hub.formats._common.runs import joined_runs
from checkpoint_hub.formats.backend import Context
from checkpoint_hub.model.catalog import Catalog
from checkpoint_hub.model.dtypes import ITEMSIZE

#: By first byte: the kind of value, and how many bytes give its length.
_COUNTED = {
    0xC4: ("bytes", 1), 0xC5: ("bytes", 2), 0xC6: ("bytes", 4), 0xC7: ("ext", 1), 0xC8: ("ext", 2), 0xC9: ("ext", 4),
    0xD9: ("text", 1), 0xDA: ("text", 2), 0xDB: ("text", 4), 0xDC: ("list", 2), 0xDD: ("list", 4),
    0xDE: ("map", 2), 0xDF: ("map", 4),
}  # fmt: skip
_NUMBER_WIDTH = {0xCA: 4, 0xCB: 8, 0xCC: 1, 0xCD: 2, 0xCE: 4, 0xCF: 8, 0xD0: 1, 0xD1: 2, 0xD2: 4, 0xD3: 8}
_ARRAY, _COMPLEX, _SCALAR = 1, 2, 3
_CHUNKED = "__msgpack_chunked_array__"


class _Walker:
    def __init__(self, file: Context) -> None:
        self._file, self.cursor = file, Cursor(file)

    def _head(self) -> tuple[str, Any]:
        """A value's kind and length; for a number, the number."""
        lead = self.cursor.take(1)
        byte = lead[0]
        if 0x80 <= byte < 0xC0:
            return ("text", byte & 31) if byte >= 0xA0 else ("list" if byte >= 0x90 else "map", byte & 15)
        if 0xD4 <= byte <= 0xD8:
            return "ext", 1 << (byte - 0xD4)
        if byte in _COUNTED:
            return _COUNTED[byte][0], int.from_bytes(self.cursor.take(_COUNTED[byte][1]))
        return "number", msgpack.decode(lead + self.cursor.take(_NUMBER_WIDTH.get(byte, 0)))

    def value(self, depth: int = 0) -> Any:
        self._file.limits.check("max_depth", depth, self._file.name, "the depth of its containers")
        kind, size = self._head()
        if kind == "number":
            return size
        if kind == "list":
            return [self.value(depth + 1) for _ in range(size)]
        if kind == "map":
            entries = {self.value(depth + 1): self.value(depth + 1) for _ in range(size)}
            if len(entries) != size:
                raise ValueError("a map has the same key twice")
            if entries.get(_CHUNKED) is not True:
                return entries
            shape, chunks = ([entries[key][str(at)] for at in range(len(entries[key]))] for key in ("shape", "chunks"))
            return joined_runs(tuple(shape), chunks)
        if kind == "ext":
            return self._extension(self.cursor.take(1)[0], size, depth)
        return self.cursor.take(size).decode() if kind == "text" else self.cursor.take(size)

    def _extension(self, code: int, size: int, depth: int) -> Any:
        end = self.cursor.position + size
        if code == _COMPLEX:
            return complex(*msgpack.decode(self.cursor.take(size)))
        if code not in (_ARRAY, _SCALAR):
            self.cursor.skip(size)
            return NoArray(f"it is msgpack extension {code}, which Flax does not write")
        head, shape, dtype, (kind, length) = self._head(), self.value(depth + 1), self.value(depth + 1), self._head()
        record = self._file.record(self.cursor.skip(length), length)
        if head != ("list", 3) or kind != "bytes" or self.cursor.position != end:
            raise ValueError("an array is not a shape, a dtype and bytes")
        if dtype not in ITEMSIZE or dtype == "bytes":
            return NoArray(f"its dtype {dtype!r} is not supported")
        self._file.limits.check("max_rank", len(shape), self._file.name, "the rank of a tensor")
        location = dense(dtype, tuple(map(int, shape)), record)
        return location if code == _ARRAY else self._file.read_arrays([location])[0].item()


def describe(file: Context) -> Catalog:
    walker, catalog = _Walker(file), Catalog()
    root = walker.value()
    if walker.cursor.position != file.size:
        raise file.corrupt("bytes follow the end of its tree")
    Flattener(file, catalog).flatten(root, file.size)
    return catalog
