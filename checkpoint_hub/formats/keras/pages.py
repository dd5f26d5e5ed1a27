"""A blob as a file for HDF5, which makes many small reads, one at a time, and comes back to the same places."""

import re
import struct
from collections.abc import Iterable

from checkpoint_hub.storage.blob import Blob, BlobFile

#: As much of a structure as holds its addresses.
_LONGEST_NODE = 544
#: In an object's header: a group's B-tree and heap, or where the header goes on.
_MESSAGE = re.compile(rb"\x11\0\x10\0.\0\0\0(.{8})(.{8})|\x10\0\x10\0.\0\0\0(.{8})", re.DOTALL)
#: By signature: where the first address is, and the step to the next.
_LISTS = {b"TREE\0": (32, 16), b"SNOD\1": (16, 40)}
_COUNT = struct.Struct("<6xH")


def _addresses_in(node: bytes) -> list[int]:
    """Where a structure of HDF5's default format leads. A wrong guess costs a request, and nothing else."""
    if node.startswith(b"HEAP"):
        fields = [node[24:32]]
    elif node[:5] in _LISTS and len(node) > _COUNT.size:
        first, step = _LISTS[node[:5]]
        fields = [node[at : at + 8] for at in range(first, len(node) - 7, step)[: _COUNT.unpack_from(node)[0]]]
    else:
        fields = [field for message in _MESSAGE.findall(node) for field in message if field]
    return [int.from_bytes(field, "little") for field in fields]


class Pages(BlobFile):
    def __init__(self, blob: Blob, known: dict[int, bytes] | None = None) -> None:
        super().__init__(blob)
        self._size, self._pages = blob.profile.read_ahead, known or {}

    def copy(self) -> Pages:
        """Starts with the pages that this one has, and keeps further ones to itself."""
        return Pages(self.blob, dict(self._pages))

    def _load(self, starts: Iterable[int]) -> None:
        runs = [(start, min(self._size, self.blob.size - start)) for start in starts if start not in self._pages]
        self._pages.update(zip((start for start, _ in runs), self.blob.read_runs(runs), strict=True))

    def fetch(self, offset: int, size: int) -> bytes:
        if size > self._size:
            return super().fetch(offset, size)
        at = offset % self._size
        if (start := offset - at) not in self._pages:
            self._load([start])
        data = self._pages[start][at : at + size]
        return data if len(data) == size else data + self.fetch(offset + len(data), size - len(data))

    def fetch_tree(self, root: int, base: int, most_bytes: int) -> None:
        """Fetch the groups below `root` a level at a time, where HDF5 would make a round trip for each piece.

        Failing its reads to learn what it wants would need no knowledge of the format, but that crashes it.
        """
        level, seen = {base + root}, set[int]()
        while level := {at for at in level - seen if at < self.blob.size}:
            seen |= level
            nodes = [(at, min(_LONGEST_NODE, self.blob.size - at)) for at in level]
            starts = {end - end % self._size for at, size in nodes for end in (at, at + size - 1)}
            if (len(self._pages) + len(starts)) * self._size > most_bytes:
                return
            self._load(starts)
            level = {base + address for node in nodes for address in _addresses_in(self.fetch(*node))}
