"""A blob as a file for HDF5, which makes many small reads, one at a time, and comes back to the same places."""

from collections.abc import Iterable
from typing import Any

from checkpoint_hub.model.errors import CheckpointError
from checkpoint_hub.storage.blob import Blob, BlobFile

#: Each try at an object starts from its beginning, so a large group soon waits for its pages instead.
_MOST_TRIES = 8


class _NotYet(Exception):
    pass


class Pages(BlobFile):
    def __init__(self, blob: Blob, known: dict[int, bytes] | None = None) -> None:
        super().__init__(blob)
        self._size, self._pages = blob.profile.read_ahead, known or {}
        self._waits, self._missed = True, set[int]()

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
            if not self._waits:
                self._missed.add(start)
                raise _NotYet
            self._load([start])
        data = self._pages[start][at : at + size]
        return data if len(data) == size else data + self.fetch(offset + len(data), size - len(data))

    def scout(self, h5py: Any, max_depth: int) -> None:
        """Fetch what listing will read, in few round trips.

        Only the pages are kept, so no result rests on how HDF5 recovers from a failed read.
        """
        try:
            with h5py.File(self, "r") as root:
                self._walk_ahead(h5py, root.id, max_depth)
        except CheckpointError:
            raise
        except Exception:
            return  # Listing meets the same damage, and words it.

    def _walk_ahead(self, h5py: Any, root: Any, max_depth: int) -> None:
        """An object whose page is missing is put off, and all such pages are then fetched at once."""
        ready, seen = [(root, b".", 0, 0)], set[int]()

        def found(name: bytes, link: Any) -> None:
            if link.type == h5py.h5l.TYPE_HARD and link.u not in seen and depth < max_depth:
                seen.add(link.u)
                ready.append((item, name, depth + 1, 0))

        while ready:
            later = []
            while ready:
                group, name, depth, tries = ready.pop()
                self._waits = tries >= _MOST_TRIES
                try:
                    if type(item := h5py.h5o.open(group, name)) is h5py.h5g.GroupID:
                        item.links.iterate(found, info=True)
                except _NotYet:
                    later.append((group, name, depth, tries + 1))
                finally:
                    self._waits = True
            self._load(self._missed)
            ready, self._missed = later, set()
