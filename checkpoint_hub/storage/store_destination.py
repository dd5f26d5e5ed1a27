"""Writing to any store that fsspec reaches."""

import posixpath
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from tempfile import TemporaryDirectory
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.asyn import sync

from checkpoint_hub.model.errors import StorageError
from checkpoint_hub.storage.destination import Destination, hidden_name
from checkpoint_hub.storage.filesystems import filesystem, store_errors
from checkpoint_hub.storage.sink import Sink
from checkpoint_hub.storage.urls import redacted, store_kind

#: Here an upload is invisible until it is committed. Elsewhere it goes to a hidden name, and is moved.
_COMMITTING = ("s3", "gs", "az")


class StoreDestination(Destination):
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        scheme = url.partition(":")[0].lower()
        self._url, self._kind = url, store_kind(scheme)
        own = options[scheme] if isinstance(options.get(scheme), dict) else options
        # These steer our own range reads. Other packages have a timeout of their own, but s3fs would refuse one.
        ours = ("retries", "timeout") if self._kind == "s3" else ("retries",)
        self._options = {key: value for key, value in own.items() if key not in ours}

    def address(self, name: str) -> str:
        # In an object's key, `?` and `#` are characters like any other.
        is_plain = self._kind in (*_COMMITTING, "memory") and not re.search(r"://[^/]*:[^/]*@", self._url)
        folder = self._url if is_plain else redacted(self._url)
        return folder + name if folder.endswith("/") else f"{folder}/{name}"

    @contextmanager
    def _at(self, name: str) -> Iterator[tuple[Any, str]]:
        """The file system and the file's path. fsspec keeps the former, for each process."""
        system, root = filesystem(self._url, self._options)
        with store_errors(self.shown(name)):
            yield system, posixpath.join(root, name)

    def names(self) -> set[str]:
        with self._at("") as (system, folder), suppress(FileNotFoundError):
            system.invalidate_cache()
            entries = system.ls(folder, detail=True)
            return {posixpath.basename(entry["name"]) for entry in entries if entry["type"] != "directory"}
        return set()

    def is_same(self, name: str, home: str) -> bool:
        with self._at(name) as (system, path):
            return bool(system.unstrip_protocol(path) == home)

    @contextmanager
    def create(self, name: str) -> Iterator[Sink]:
        commits = self._kind in _COMMITTING
        draft = name if commits else hidden_name(name)
        with self._at(draft) as (system, path):
            if commits:
                file = system.open(path, "wb", autocommit=False)
                # fsspec would keep the file for good, or commit it again with a transaction of the caller's.
                system.transaction.files.remove(file)
            else:
                with suppress(OSError):  # If the folder is still absent, the next line says so.
                    system.makedirs(posixpath.dirname(path), exist_ok=True)
                file = system.open(path, "wb")

        def emit(data: memoryview) -> None:
            with store_errors(self.shown(name)):
                file.write(data)

        try:
            sink = Sink(emit)
            yield sink
            sink.flush()
            with store_errors(self.shown(name)):
                file.close()
                file.commit() if commits else self.move(draft, name)
        except BaseException:
            # The first error is the one to report.
            with suppress(Exception):
                if commits:
                    _abandon(file)
                else:
                    file.close()
                    self.remove(draft)
            raise

    def read(self, name: str) -> bytes:
        with self._at(name) as (system, path):
            return bytes(system.cat_file(path))

    def move(self, name: str, to: str) -> None:
        with self._at(name) as (system, path):
            target = posixpath.join(posixpath.dirname(path), to)
            if type(system).mv is AbstractFileSystem.mv:  # Which would take `*`, `?` and `[` for a pattern.
                system.cp_file(path, target)
                system.rm_file(path)
            else:
                system.mv(path, target)

    def copy(self, name: str, to: str) -> None:
        with self._at(name) as (system, path):
            target = posixpath.join(posixpath.dirname(path), to)
            with suppress(NotImplementedError):
                system.cp_file(path, target)
                if self._kind == "az" and (status := _end_of_copy(system, target)) != "success":
                    raise StorageError(f"{self.shown(to)}: the store's copy of it ended as {status!r}. Save it again.")
                return
            # Some stores serve one transfer at a time, so the file cannot be read while its copy is written.
            with TemporaryDirectory() as folder:
                system.get_file(path, f"{folder}/copy")
                system.put_file(f"{folder}/copy", target)

    def remove(self, name: str) -> None:
        with self._at(name) as (system, path), suppress(FileNotFoundError):
            system.rm_file(path)


def _end_of_copy(system: Any, path: str) -> str:
    """adlfs only starts a copy. Until Azure has finished it the target is empty, and the source must stay."""
    container, name, _ = system.split_path(path)
    blob = system.service_client.get_blob_client(container, name)
    while (status := sync(system.loop, blob.get_blob_properties).copy.status) == "pending":
        time.sleep(0.5)
    return str(status)


def _abandon(file: Any) -> None:
    try:
        file.discard()
    finally:
        # Otherwise the garbage collector would close it, and so upload the rest.
        file.closed = True
