"""open, load and identify."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from checkpoint_hub.api.checkpoint import Checkpoint
from checkpoint_hub.api.opening import Request, find, open_files
from checkpoint_hub.engine.file_source import FileSource
from checkpoint_hub.engine.source import TensorSource
from checkpoint_hub.formats import registry
from checkpoint_hub.model.bulk import collector_paused
from checkpoint_hub.model.limits import Limits
from checkpoint_hub.storage.resolve import Url

if TYPE_CHECKING:
    from checkpoint_hub.storage.cache import Cache


def open(
    url: Url,
    format: str | None = None,
    *,
    verify: bool = True,
    mmap: bool = False,
    cache: bool | str | os.PathLike[str] | Cache = False,
    progress: bool | None = None,
    limits: Limits | None = None,
    storage_options: Mapping[str, Any] | None = None,
    backend_options: Mapping[str, Any] | None = None,
) -> Checkpoint:
    """List a checkpoint, reading only its index.

    Args:
        url: A path, a URL or a seekable binary file object: a file, a prefix, a folder or an archive.
        format: The format's name, if it is not to be told from the content.
        verify: Check every checksum that the file has.
        mmap: Give read-only views of a local file. The process dies if the file then shrinks.
        cache: Keep fetched bytes on disk: True, a folder, or a `Cache`.
        progress: Show a bar: always, never, or (None) for long reads in a terminal or notebook.
        limits: How much the file may ask for.
        storage_options: Credentials and settings for the store.
        backend_options: Settings for the format.
    """
    request = Request(url, format, verify, cache, progress, limits, storage_options, backend_options)
    source = FileSource(partial(open_files, request), mmap)
    source.names()
    return Checkpoint(source)


def load(
    url: Url,
    framework: str = "numpy",
    dtype: Any = None,
    device: Any = None,
    *,
    share_tied: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """`open(url, **options)`, then `Checkpoint.load`."""

    def tensors() -> dict[str, Any]:
        with open(url, **options) as checkpoint:
            return checkpoint.load(framework, dtype, device, share_tied=share_tied)

    # The catalog is gone again by the time the collector would have scanned it.
    with collector_paused():
        return tensors()


def identify(url: Url, **options: Any) -> str:
    """The name of the checkpoint's format. Takes `open`'s options."""
    options.pop("mmap", None)
    request = Request(url, **options)
    with closing(request.access()) as access:
        _, found = find(request, access)
        # An index goes by the format of its shards.
        return registry.describe(found.file).format if found.backend.name == "shard-index" else found.backend.name


@contextmanager
def opened(source: TensorSource | Url, **options: Any) -> Iterator[TensorSource]:
    """For functions that take a source or a URL: what is opened here is closed here."""
    if isinstance(source, TensorSource):
        yield source
    else:
        with open(source, **options) as checkpoint:
            yield checkpoint
