"""Every other store, through fsspec."""

import atexit
import os
import posixpath
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

from checkpoint_hub.model.errors import (
    CheckpointError,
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
from checkpoint_hub.storage.replies import denial, not_a_file
from checkpoint_hub.storage.urls import redacted, store_kind

_PACKAGES = {"s3": "s3fs", "gs": "gcsfs", "az": "adlfs"}
#: The attributes in which each package holds connections. fsspec has no call that closes a file system.
_CLIENTS = {"s3fs": ("_s3",), "gcsfs": ("_session",), "adlfs": ("service_client", "credential")}
#: What tells apart two stores that have a bucket of the same name.
_STORE_OPTIONS = ("endpoint_url", "account_name", "account_host", "connection_string")
_STORE_VARIABLES = (
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "STORAGE_EMULATOR_HOST",
    "AZURE_STORAGE_ACCOUNT_NAME",
    "AZURE_STORAGE_CONNECTION_STRING",
)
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
)


def _status(error: Exception) -> object:
    """The HTTP status behind an error of adlfs or gcsfs. For 403, the latter raises a bare OSError."""
    if type(error) is OSError and str(error).startswith("Forbidden"):
        return 403
    return getattr(error, "status_code", None) or getattr(error, "code", None)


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
        if isinstance(status := _status(error), int) and status in (401, 403):
            raise denial(status, name) from None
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
        package = _PACKAGES.get(store_kind(scheme), f"<fsspec's package for {scheme}>")
        raise MissingDependencyError(f"{name} needs another package. Install it: pip install {package}") from None
    except ValueError:
        raise OptionError(f"{name}: fsspec knows no protocol {scheme!r}. Check the URL.") from None
    with store_errors(name):
        system, path = fsspec.core.url_to_fs(url, **options)
    return system, path


class FsspecFolder(Folder):
    def __init__(self, url: str, access: Access) -> None:
        self.access, self._url = access, url
        self._turns = threading.Lock()
        system, path = self._connect()
        #: By process, since fsspec's event loop does not survive a fork.
        self._systems = {os.getpid(): system}
        access.on_close(self._close)
        # Ahead of fsspec's own handler, which stops the loop that closing needs.
        atexit.register(self._close)
        self._root, self.file = posixpath.split(path.rstrip("/"))
        # The top of a store has nothing beside it.
        if not self._root:
            self._root, self.file = path, ""
        self.profile = REMOTE if system.async_impl else LOCAL._replace(read_ahead=REMOTE.read_ahead)
        # The file system's own record includes what fsspec's configuration adds.
        options = system.storage_options | (system.storage_options.get("client_kwargs") or {})
        self._store = [*map(options.get, _STORE_OPTIONS), *map(os.environ.get, _STORE_VARIABLES)]

    def _options(self) -> dict[str, Any]:
        return {key: value for key, value in self.access.options.items() if key != "retries"}

    def _connect(self) -> tuple[Any, str]:
        """An instance of our own: one that fsspec shares could be neither closed nor taken in turns."""
        return filesystem(self._url, self._options() | {"skip_instance_cache": True})

    @property
    def system(self) -> Any:
        if self.access.closed.is_set():
            raise closed(printable(redacted(self._url)))
        return self._systems.get(os.getpid()) or self._systems.setdefault(os.getpid(), self._connect()[0])

    def _close(self) -> None:
        from fsspec.asyn import sync

        atexit.unregister(self._close)
        system = self._systems.pop(os.getpid(), None)
        for attribute in _CLIENTS.get(type(system).__module__.partition(".")[0], ()):
            client = getattr(system, attribute)
            if client is None or client is system.storage_options.get(attribute):  # The caller's is theirs to close.
                continue
            # The garbage collector may call this on the event loop's own thread, which cannot wait for itself.
            with suppress(NotImplementedError):
                sync(system.loop, client.close)

    def turn(self) -> AbstractContextManager[Any]:
        """Blocking file systems may share one file position between threads."""
        return nullcontext() if self.system.async_impl else self._turns

    def _locate(self, path: str) -> tuple[str, str]:
        """The file system's path, and a name for it."""
        full = posixpath.join(self._root, path)
        return full, printable(f"{self._url.partition(':')[0]}://{full.lstrip('/')}")

    def _key(self, full: str) -> str:
        """What the cache files a path under: the host, the rest of a chain and the endpoint all count."""
        return repr((self._url.split("/")[:3], self._url.partition("::")[2], self._store, full))

    def blob(self, path: str) -> Blob:
        full, name = self._locate(path)
        return cached(_FsspecBlob(self, full, name), self._key(full), self.access)

    def home(self, path: str) -> str:
        return str(self.system.unstrip_protocol(self._locate(path)[0]))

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
            names = remembered(self._key(full + "/"), name, self.access, listing)
        except StorageError:
            return None
        return sorted(filter(None, names.split("\0"))) or None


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
                raise not_a_file(self.name)
            version = next((info[field] for field in _VALIDATORS if info.get(field)), None)
            if version is None:
                # A file that is overwritten may keep its time of creation, so that comes last.
                with suppress(NotImplementedError, KeyError):
                    version = system.modified(self._path)
            return int(info["size"]), str(version or info.get("created") or "")

    def revalidate(self) -> tuple[int, str]:
        self._identity = self._identity or self._look()
        return self._identity

    @property
    def size(self) -> int:
        return self.revalidate()[0]

    @contextmanager
    def stream(self, offset: int, size: int) -> Iterator[Fill]:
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
