"""From what the caller passed to a folder and a path in it."""

import os
import posixpath
from typing import IO, NamedTuple

from checkpoint_hub.model.errors import CheckpointNotFoundError, OptionError
from checkpoint_hub.model.text import printable
from checkpoint_hub.storage.access import Access
from checkpoint_hub.storage.folder import Folder, LoneFile
from checkpoint_hub.storage.local import LocalFolder, blob_of_file
from checkpoint_hub.storage.urls import check_host, hub_url, local_path, redacted, scheme_of, store_kind

type Url = str | os.PathLike[str] | IO[bytes]

#: fsspec's caches serve stale and half-fetched files, so ours stands in for them.
_CACHE_LINKS = ("simplecache", "filecache", "blockcache", "cached")


class Address(NamedTuple):
    folder: Folder
    path: str
    #: Leads here again from any working directory. None for a file object.
    url: str | None
    #: The files that hold this address, where it lies inside an archive.
    container: Address | None = None


def resolve(url: Url, access: Access) -> Address:
    if not isinstance(url, str | os.PathLike):
        if not hasattr(url, "read"):
            raise TypeError(f"expected a path, a URL or a binary file object, not {type(url).__name__}")
        name = getattr(url, "name", None)
        shown = redacted(name) if isinstance(name, str) else "<file object>"
        alone = LoneFile(blob_of_file(url, access, shown))
        return Address(alone, alone.path, None)
    if isinstance(url, str) and not os.path.lexists(url):
        # Pasted links bring white space along.
        url = hub_url(url.strip()) or (url.strip() if scheme_of(url.strip()) else url)
    path = local_path(url)
    if path is None:
        return _remote(os.fspath(url), access)
    if not path or "\0" in path:
        raise CheckpointNotFoundError(f"{path!r} is not a path. Pass the path or URL of a checkpoint.")
    shown, name = (path, "") if os.path.isdir(path) else os.path.split(path)
    root = os.path.realpath(shown)
    return Address(LocalFolder(root, shown, access), name, os.path.join(root, name))


def _remote(url: str, access: Access) -> Address:
    scheme = scheme_of(url) or ""
    link, chained, rest = url.partition("::")
    # In a chain, fsspec takes each store's options under its name.
    if isinstance(access.options.get(scheme), dict) and not (chained and scheme not in ("http", "https")):
        access.options = access.options[scheme]
    if scheme in ("http", "https"):
        from checkpoint_hub.storage.http import HttpFolder

        if not check_host(url):
            raise OptionError(f"{printable(redacted(url))} names no host. Check the URL.")
        web = HttpFolder(url, access)
        return Address(web, web.file, url)
    if scheme == "hf":
        from checkpoint_hub.storage.hub import HubFolder

        repository = HubFolder(url, access)
        return Address(repository, repository.path, repository.pinned_url)
    if chained and scheme in _CACHE_LINKS:
        from checkpoint_hub.storage.cache import Cache

        access.cache = access.cache or Cache(access.options.get(scheme, {}).get("cache_storage"))
        return resolve(rest, access)
    if chained and scheme in ("zip", "tar"):
        from checkpoint_hub.storage.archives import open_archive

        outer = resolve(rest, access)
        archive = open_archive(outer.folder.blob(outer.path), access)
        member = posixpath.normpath("/" + link.partition("://")[2]).lstrip("/")
        return Address(archive, member, f"{link}::{outer.url}", outer.container or outer)
    from checkpoint_hub.storage.filesystems import FsspecFolder

    if store_kind(scheme) == "s3":
        from checkpoint_hub.storage.s3 import S3Folder

        store: FsspecFolder = S3Folder(url, access)
    else:
        store = FsspecFolder(url, access)
    return Address(store, store.file, url)
