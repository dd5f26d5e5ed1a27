"""Opening a URL: resolve it, find the checkpoint there, and have its backend describe it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote
from weakref import finalize

from checkpoint_hub.formats import registry
from checkpoint_hub.formats.backend import Scope
from checkpoint_hub.formats.discovery import Finder, Found
from checkpoint_hub.model.catalog import Catalog
from checkpoint_hub.model.errors import (
    CheckpointNotFoundError,
    CorruptCheckpointError,
    OptionError,
    UnknownFormatError,
    changed,
)
from checkpoint_hub.model.limits import Limits
from checkpoint_hub.storage.access import Access
from checkpoint_hub.storage.blob import Blob
from checkpoint_hub.storage.folder import Folder
from checkpoint_hub.storage.parallel import run_all
from checkpoint_hub.storage.resolve import Address, Url, resolve
from checkpoint_hub.storage.urls import scheme_of

if TYPE_CHECKING:
    from checkpoint_hub.storage.cache import Cache


@dataclass(frozen=True, repr=False)
class Request:
    """The arguments of `open`. It has no repr, since they may hold credentials."""

    url: Url
    format: str | None = None
    verify: bool = True
    cache: bool | str | os.PathLike[str] | Cache = False
    progress: bool | None = None
    limits: Limits | None = None
    storage_options: Mapping[str, Any] | None = None
    backend_options: Mapping[str, Any] | None = None

    def access(self) -> Access:
        access = Access(dict(self.storage_options or {}), self.limits or Limits(), self.verify, self.progress)
        if self.cache:
            from checkpoint_hub.storage.cache import Cache

            access.cache = (
                self.cache if isinstance(self.cache, Cache) else Cache(None if self.cache is True else self.cache)
            )
        return access


@dataclass(eq=False, repr=False)
class OpenFiles:
    request: Request
    access: Access
    address: Address
    found: Found
    catalog: Catalog
    #: By path in `folder`: the files as the store has them, so an archive and not its members.
    files: dict[str, Blob] = field(init=False)
    folder: Folder = field(init=False)

    def __post_init__(self) -> None:
        outer, archive, main = self.address.container, self.found.archive, self.found.file
        self.folder = (outer or self.address).folder
        if outer:
            self.files = {outer.path: outer.folder.blob(outer.path)}
        elif archive:
            self.files = {archive.path: archive.blob} | archive.scope.files
        else:
            self.files = {main.path: main.blob} | main.scope.files
        self.catalog.name = main.name
        self.catalog.files = [blob.path for blob in self.files.values()]
        self.catalog.home = self.folder.home(next(iter(self.files)))
        # Listing has not touched data files, which could be replaced before their first read.
        for blob in self.files.values():
            blob.pin()
        self.catalog.bytes_fetched = partial(getattr, self.access, "bytes_fetched")
        # For a checkpoint that is dropped without `close()`.
        finalize(self, self.access.close)

    def versions(self) -> dict[str, str | None]:
        def version(blob: Blob) -> str | None:
            try:
                return blob.version
            except CheckpointNotFoundError:
                return None

        return dict(
            zip(self.files, run_all(version, list(self.files.values()), self.folder.profile.streams), strict=True)
        )

    def reopener(self) -> Callable[[], OpenFiles]:
        if self.address.url is None:
            raise OptionError(
                f"{self.catalog.name} was opened from a file object, so it cannot be pickled. Open it by path or URL."
            )
        return partial(open_files, replace(self.request, url=self.address.url), self.versions())


def _described(found: Found) -> Catalog:
    try:
        return registry.describe(found.file, found.backend)
    except CorruptCheckpointError:
        actual = registry.recognise(found.file)
        if actual is None or actual.name == found.backend.name:
            raise
    cause = f"{found.file.name} is not in the format {found.backend.name!r}, and looks like {actual.name!r}"
    raise UnknownFormatError(f"{cause}. Leave out format= (--from).")


def open_files(request: Request, versions: dict[str, str | None] | None = None) -> OpenFiles:
    access = request.access()
    try:
        address, found = find(request, access)
        catalog = _described(found)
        found.file.blob.confirm()
        opened = OpenFiles(request, access, address, found, catalog)
        if versions is not None and opened.versions() != versions:
            raise changed(catalog.name)
    except BaseException:
        access.close()
        raise
    return opened


def find(request: Request, access: Access) -> tuple[Address, Found]:
    forced = registry.named(request.format) if request.format else None

    def look(url: Url) -> tuple[Address, Found]:
        address = resolve(url, access)
        scope = Scope(address.folder, access, request.backend_options or {}, registry.describe)
        return address, Finder(scope, forced).find(address.path)

    try:
        address, found = look(request.url)
    except CheckpointNotFoundError:
        # An object store takes its keys literally, but people and tools escape them as in any other URL.
        url = request.url
        if not isinstance(url, str) or scheme_of(url) in (None, "http", "https") or unquote(url) == url:
            raise
        address, found = look(unquote(url))
    # An index of torch files is "torch" to the caller, but only its own backend can read it.
    if forced and (actual := registry.recognise(found.file)) and actual.name == "shard-index":
        found = found._replace(backend=actual)
    return address, found
