"""Fetched bytes, kept on disk.

    <folder>/v1/<hash of URL>/<hash of version>/<offset>-<size>    bytes of the file
    <folder>/v1/<hash of URL>/file.json                            its name, size and last version seen
    <folder>/v1/<hash of URL>/answer.txt                           a listing, for offline use

Each file appears by rename, complete, and a file that vanishes is fetched again. So processes need no lock.
"""

import json
import os
import re
import shutil
import tempfile
import threading
import time
from bisect import bisect_right, insort
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from checkpoint_hub.model.errors import CheckpointNotFoundError, StorageError, closed
from checkpoint_hub.storage.access import Access
from checkpoint_hub.storage.blob import REMOTE, Blob, Fill, filler

_EXTENT = re.compile(r"(\d+)-(\d+)")
_ABANDONED_SECONDS = 3600
#: By process, since a fork may copy a lock that is held.
_TURNS: dict[int, threading.Lock] = {}


def _digest(text: str) -> str:
    return sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


@dataclass(frozen=True)
class CachedFile:
    url: str
    size: int
    cached_bytes: int


class Cache:
    """Where to keep fetched bytes, and how many. With `offline`, the network is never used."""

    def __init__(
        self, folder: str | os.PathLike[str] | None = None, *, max_bytes: int = 50 * 10**9, offline: bool = False
    ) -> None:
        from platformdirs import user_cache_dir

        folder = folder or os.environ.get("CHECKPOINT_HUB_CACHE") or user_cache_dir("checkpoint-hub")
        self.folder, self.max_bytes, self.offline = Path(os.path.expanduser(folder)).absolute(), max_bytes, offline
        self._room = 0

    def __repr__(self) -> str:
        return f"Cache({str(self.folder)!r}, max_bytes={self.max_bytes}, offline={self.offline})"

    def entry(self, key: str) -> Path:
        return self.folder / "v1" / _digest(key)

    def files(self) -> list[CachedFile]:
        found = []
        for record in self.folder.glob("v1/*/file.json"):
            with suppress(OSError, ValueError, KeyError):
                about = json.loads(record.read_text())
                held = sum(path.stat().st_size for path in record.parent.glob("*/*-*"))
                found.append(CachedFile(about["name"], about["size"], held))
        return sorted(found, key=lambda file: file.url)

    def clear(self) -> None:
        """Remove what the cache wrote, and nothing else in its folder."""
        for entry in self.folder.glob("v1/" + "[0-9a-f]" * 32):
            shutil.rmtree(entry, ignore_errors=True)

    def put(self, path: Path, data: bytes | memoryview) -> bool:
        """Keep `data` if there is room. A cache that cannot be written only makes reads slower."""
        # One at a time, or room would be measured without the bytes that other threads are still writing.
        with _TURNS.setdefault(os.getpid(), threading.Lock()):
            return self._put(path, data)

    def _put(self, path: Path, data: bytes | memoryview) -> bool:
        try:
            if not self._make_room(len(data)):
                return False
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            for parent in reversed(path.relative_to(self.folder).parents):
                (self.folder / parent).mkdir(mode=0o700, exist_ok=True)
            descriptor, partial = tempfile.mkstemp(dir=path.parent, prefix="partial")
            try:
                with open(descriptor, "wb") as file:
                    file.write(data)
                os.replace(partial, path)
            except BaseException:
                Path(partial).unlink(missing_ok=True)
                raise
        except OSError:
            return False
        return True

    def _make_room(self, size: int) -> bool:
        # Other processes fill the folder too, so it is measured again after each twentieth of the bound.
        if size > self._room:
            if size > self.max_bytes:
                return False
            step = max(size, self.max_bytes // 20)
            self.trim(self.max_bytes - step)
            self._room = step
        self._room -= size
        return True

    def trim(self, most: int) -> None:
        """Drop what killed processes left half written, then the least recently used bytes beyond `most`."""
        extents = []
        for path in self.folder.glob("v1/" + "[0-9a-f]" * 32 + "/*/*"):
            with suppress(OSError):
                status = path.stat()
                if _EXTENT.fullmatch(path.name):
                    extents.append((status.st_mtime, status.st_size, path))
                elif status.st_mtime < time.time() - _ABANDONED_SECONDS:
                    path.unlink()
        for _, size, path in sorted(extents, reverse=True):
            most -= size
            if most < 0:
                with suppress(OSError):
                    path.unlink()


def _not_cached(name: str) -> str:
    return f"{name} is not in the cache, which is offline. Read it once with the network and the cache on."


def remembered(key: str, name: str, access: Access, fetch: Callable[[], str]) -> str:
    """`fetch()`; or, offline, what it gave last time."""
    if access.cache is None:
        return fetch()
    path = access.cache.entry(key) / "answer.txt"
    if access.cache.offline:
        with suppress(OSError):
            return path.read_bytes().decode(errors="surrogateescape")
        raise CheckpointNotFoundError(_not_cached(name))
    answer = fetch()
    access.cache.put(path, answer.encode(errors="surrogateescape"))
    return answer


def cached(blob: Blob, key: str, access: Access) -> Blob:
    """`blob`, behind the cache if one is in use."""
    return _CachedBlob(blob, access.cache, key, access) if access.cache else blob


class _CachedBlob(Blob):
    def __init__(self, origin: Blob, cache: Cache, key: str, access: Access) -> None:
        self.name, self.profile = origin.name, origin.profile._replace(span=REMOTE.span)
        self._origin, self._cache, self._entry, self._access = origin, cache, cache.entry(key), access
        self._identity: tuple[int, str] | None = None
        self._extents: list[tuple[int, int]] = []
        self._lock = threading.Lock()
        self._fetched = False

    def revalidate(self) -> tuple[int, str]:
        with self._lock:
            if self._identity is None:
                self._identity = self._current()
                with suppress(OSError):
                    names = map(_EXTENT.fullmatch, os.listdir(self._folder))
                    self._extents = sorted((int(name[1]), int(name[2])) for name in names if name)
            return self._identity

    def _current(self) -> tuple[int, str]:
        record, known = self._entry / "file.json", None
        with suppress(OSError, ValueError, KeyError):
            about = json.loads(record.read_text())
            known = about["size"], about["validator"]
        if self._cache.offline:
            if known is None:
                raise CheckpointNotFoundError(_not_cached(self.name))
            return known
        size, validator = self._origin.revalidate()
        if known and validator == known[1] and size in (None, known[0]):
            return known
        size = self._origin.size
        if known:
            shutil.rmtree(self._entry, ignore_errors=True)
        # With no validator there is no telling whether kept bytes are current, so none are kept.
        if validator:
            self._cache.put(record, json.dumps({"name": self.name, "size": size, "validator": validator}).encode())
        return size, validator

    @property
    def _folder(self) -> Path:
        return self._entry / _digest(repr(self._identity))

    @property
    def size(self) -> int:
        return self.revalidate()[0]

    @contextmanager
    def stream(self, offset: int, size: int) -> Iterator[Fill]:
        if not self.revalidate()[1]:
            self._fetched = True
            with self._origin.stream(offset, size) as fill:
                yield fill
            return
        position, stop, fresh = offset, offset + size, memoryview(b"")

        def read_some(buffer: memoryview) -> int:
            nonlocal position, fresh
            if self._access.closed.is_set():
                raise closed(self.name)
            count = 0 if fresh else self._read_kept(position, buffer)
            if not count:
                fresh = fresh or self._fetch(position, stop)
                count = min(len(fresh), len(buffer))
                buffer[:count], fresh = fresh[:count], fresh[count:]
            position += count
            return count

        yield filler(read_some, self.name)

    def _before(self, position: int) -> Sequence[tuple[int, int]]:
        """The extents that could hold `position`, latest first. Two processes may have kept overlapping ones."""
        with self._lock:
            after = bisect_right(self._extents, (position, 1 << 64))
            return self._extents[max(after - 8, 0) : after][::-1]

    def _read_kept(self, position: int, buffer: memoryview) -> int:
        for start, size in self._before(position):
            if position < start + size:
                path = self._folder / f"{start}-{size}"
                with suppress(OSError), open(path, "rb", buffering=0) as file:
                    if os.fstat(file.fileno()).st_size == size:
                        if position == start:
                            os.utime(path)
                        file.seek(position - start)
                        return file.readinto(buffer)
        return 0

    def _fetch(self, start: int, stop: int) -> memoryview:
        """The bytes from `start` up to the next that are kept."""
        if self._cache.offline:
            raise StorageError(_not_cached(f"Part of {self.name}"))
        with self._lock:
            after = bisect_right(self._extents, (start, 1 << 64))
            stop = min(stop, start + (self.profile.span or stop), *(at for at, _ in self._extents[after : after + 1]))
        data = memoryview(bytearray(stop - start))
        self._fetched = True
        self._origin.read_into(start, data)
        if self._cache.put(self._folder / f"{start}-{len(data)}", data):
            with self._lock:
                insort(self._extents, (start, len(data)))
        return data

    def confirm(self, thorough: bool = False) -> None:
        if self._fetched:
            try:
                self._origin.confirm(thorough)
            except StorageError:
                self.forget()
                raise

    def forget(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
