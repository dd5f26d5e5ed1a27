"""Every other store, through fsspec."""

import os
import posixpath
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from checkpoint_hub.model.errors import (
    CheckpointError,
    CheckpointNotFoundError,
    MissingDependencyError,
    OptionError,
    StorageError,
    changed,
    closed,
    from_os_error,
)
from checkpoint_hub.model.text import printable
from checkpoint_hub.storage.access import Access
from checkpoint_hub.storage.blob import LOCAL, REMOTE, Blob, Fill, MemoryBlob
from checkpoint_hub.storage.cache import cached, remembered
from checkpoint_hub.storage.folder import Folder
from checkpoint_hub.storage.urls import redacted

_PACKAGES = {
    "s3": "s3fs",
    "s3a": "s3fs",
    "gs": "gcsfs",
    "gcs": "gcsfs",
    "az": "adlfs",
    "abfs": "adlfs",
    "abfss": "adlfs",
}
#: The fields in which file systems report a version, best first.
_VALIDATORS = (
    "generation",
    "ETag",
    "etag",
    "version_id",
    "mtime",
    "LastModified",
    "last_modified",
    "modify",
    "created",
)


@contextmanager
def store_errors(name: str) -> Iterator[None]:
    """File systems raise all kinds of errors, some with tokens in their text, so only the kind is passed on."""
    try:
        yield
    except CheckpointError:
        raise
    except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
        raise from_os_error(name, error) from None
    except Exception as error:
        raise StorageError(
            f"{name}: the store failed with {type(error).__name__}. Check storage_options and the network."
        ) from None


def filesystem(url: str, options: dict[str, Any]) -> tuple[Any, str]:
    """fsspec's file system for `url`, and the path within it."""
    import fsspec

    scheme, name = url.partition(":")[0], printable(redacted(url))
    try:
        fsspec.get_filesystem_class(scheme)
    except ImportError:
        package = _PACKAGES.get(scheme, f"<fsspec's package for {scheme}>")
        raise MissingDependencyError(f"{name} needs another package. Install it: pip install {package}") from None
    except ValueError:
        raise OptionError(f"{name}: fsspec knows no protocol {scheme!r}. Check the URL.") from None
    with store_errors(name):
        system, path = fsspec.core.url_to_fs(url, **options)
    return system, path


class FsspecFolder(Folder):
    def __init__(self, url: str, access: Access) -> None:
        self.access, self._url = access, url
        self._pid = os.getpid()
        self._turns = threading.Lock()
        system, path = filesystem(url, self._options())
        self._system = system
        self._root, self.file = posixpath.split(path.rstrip("/"))
        # The top of a store has nothing beside it.
        if not self._root:
            self._root, self.file = path, ""
        self.profile = REMOTE if system.async_impl else LOCAL._replace(read_ahead=REMOTE.read_ahead)

    def _options(self) -> dict[str, Any]:
        return {key: value for key, value in self.access.options.items() if key != "retries"}

    @property
    def system(self) -> Any:
        if self._pid != os.getpid():  # fsspec's event loop does not survive a fork.
            self._pid, self._system = os.getpid(), filesystem(self._url, self._options())[0]
        return self._system

    def turn(self) -> AbstractContextManager[Any]:
        """Blocking file systems may share one file position between threads."""
        return nullcontext() if self.system.async_impl else self._turns

    def _locate(self, path: str) -> tuple[str, str]:
        """The file system's path, and a name for it."""
        full = posixpath.join(self._root, path)
        return full, printable(f"{self._url.partition(':')[0]}://{full.lstrip('/')}")

    def _key(self, full: str) -> str:
        """What the cache files a path under: the host, the rest of a chain and the endpoint all count."""
        options = self.access.options
        endpoint = options.get("endpoint_url") or options.get("client_kwargs", {}).get("endpoint_url")
        return repr(
            (self._url.split("/")[:3], self._url.partition("::")[2], endpoint, options.get("account_name"), full)
        )

    def blob(self, path: str) -> Blob:
        full, name = self._locate(path)
        return cached(_FsspecBlob(self, full, name), self._key(full), self.access)

    def entries(self, path: str) -> list[str] | None:
        full, name = self._locate(path)

        def listing() -> str:
            with store_errors(name), self.turn():
                self.system.invalidate_cache(full)
                found = self.system.ls(full, detail=True)
            below = [entry for entry in found if entry["name"].strip("/") != full.strip("/")]
            return "\0".join(
                posixpath.basename(entry["name"].rstrip("/")) + "/" * (entry["type"] == "directory") for entry in below
            )

        try:
            return sorted(filter(None, remembered(self._key(full + "/"), self.access, listing).split("\0"))) or None
        except StorageError:
            return None


class _FsspecBlob(Blob):
    """fsspec hides what a server said, so each read's length is checked, and the version after each batch."""

    def __init__(self, folder: FsspecFolder, path: str, name: str) -> None:
        self._folder, self._path, self.name, self.profile = folder, path, name, folder.profile
        self._identity: tuple[int, str] | None = None

    def _look(self) -> tuple[int, str]:
        system = self._folder.system
        with store_errors(self.name), self._folder.turn():
            system.invalidate_cache(self._path)
            system.invalidate_cache(posixpath.dirname(self._path))
            info = system.info(self._path)
            if info["type"] == "directory":
                raise CheckpointNotFoundError(
                    f"{self.name} is a folder, where a file is needed. Pass the URL of a file."
                )
            return int(info["size"]), next((str(info[field]) for field in _VALIDATORS if info.get(field)), "")

    def revalidate(self) -> tuple[int, str]:
        self._identity = self._identity or self._look()
        return self._identity

    @property
    def size(self) -> int:
        return self.revalidate()[0]

    @contextmanager
    def stream(self, offset: int, size: int) -> Iterator[Fill]:
        if self._folder.access.closed.is_set():
            raise closed(self.name)
        with store_errors(self.name), self._folder.turn():
            data = self._folder.system.cat_file(self._path, start=offset, end=offset + size)
        self._folder.access.bytes_fetched += len(data)
        if len(data) != size:
            self.confirm()
            raise StorageError(
                f"{self.name}: the store gave {len(data):,} bytes for a range of {size:,}. Download the file first."
            )
        with MemoryBlob(data, self.name).stream(0, size) as fill:
            yield fill

    def confirm(self, thorough: bool = False) -> None:
        if self._look() != self.revalidate():
            raise changed(self.name)
