"""save and convert."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from checkpoint_hub.api.checkpoint import Checkpoint
from checkpoint_hub.api.in_memory import InMemory
from checkpoint_hub.api.reading import opened
from checkpoint_hub.api.write_checks import checked_infos, own_metadata, shard_size, shards_of
from checkpoint_hub.api.write_inputs import completed_options, options_for
from checkpoint_hub.api.write_job import Job
from checkpoint_hub.engine.casting import Cast
from checkpoint_hub.engine.contents import Contents
from checkpoint_hub.engine.source import TensorSource
from checkpoint_hub.formats.writers import FORMATS, JSON_INDEX, format_for, writer_for
from checkpoint_hub.model.bulk import collector_paused
from checkpoint_hub.model.errors import OptionError
from checkpoint_hub.model.text import byte_size, counted, printable
from checkpoint_hub.storage.destination import Destination, destination_of, file_object_sink
from checkpoint_hub.storage.progress import Progress
from checkpoint_hub.storage.resolve import Url

if TYPE_CHECKING:
    from concurrent.futures import Executor

_FILE_OBJECT = "<file object>"
#: The dot in "Llama-3.1-8B" starts none.
_SUFFIX = re.compile(r"\.[A-Za-z]\w*$")


@dataclass(frozen=True, repr=False)
class SaveReport:
    format: str
    #: Without credentials. The first is the one to open.
    files: list[str]
    #: The tensors written, by their names in the source.
    names: list[str]
    #: The size of the checkpoint's files.
    nbytes: int
    #: Keys of the metadata that the format has no room for.
    dropped_metadata: list[str]
    #: Tensors that `drop_scales` left as bare integers.
    dropped_scales: list[str]
    #: Entries of the source that have no array, and why.
    skipped: dict[str, str]
    #: Tensors that are stored under another key.
    renamed: dict[str, str] = field(default_factory=dict)
    #: How many operators the graph has.
    operators: int = 0
    #: Tensors that keep the values which they have in `like`.
    kept: list[str] = field(default_factory=list)

    @property
    def url(self) -> str:
        return self.files[0]

    def __repr__(self) -> str:
        lost = len(self.dropped_metadata) + len(self.dropped_scales) + len(self.skipped)
        sizes = f"{counted(len(self.names), 'tensor')}, {byte_size(self.nbytes)} in {counted(len(self.files), 'file')}"
        rest = f", {lost:,} not carried" if lost else ""
        return f"<SaveReport {printable(self.url)}: {self.format}, {sizes}{rest}>"


def save(
    tensors: TensorSource | Mapping[str, Any],
    url: Url,
    format: str | None = None,
    *,
    dtype: Any = None,
    dequantize: bool = False,
    drop_scales: bool = False,
    metadata: Mapping[str, Any] | None = None,
    keep_metadata: bool = True,
    max_shard_size: int | str | None = None,
    overwrite: bool = True,
    executor: Executor | None = None,
    progress: bool | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **format_options: Any,
) -> SaveReport:
    """Write a checkpoint. It appears only when complete, and until then any old one stays whole.

    Args:
        tensors: A checkpoint, or a dict (nested or not) of any framework's arrays and of plain values.
        url: A path or URL of a file, prefix or folder; or a binary file object.
        format: The format's name, if it is not to be told from the suffix.
        dtype: Cast floating-point tensors to this.
        dequantize: Write the real values of quantised tensors.
        drop_scales: Write their bare integers, where the format has no room for scales.
        metadata: Adds to the source's, and overrides it.
        keep_metadata: Whether to carry the source's over.
        max_shard_size: Spread the tensors over files of about this size: bytes, or text such as "5GB".
        overwrite: Whether an existing checkpoint may be replaced.
        executor: Reads and writes each file as one task.
        progress: Show a bar: always, never, or (None) for long work in a terminal or notebook.
        storage_options: Credentials and settings for the store.
        format_options: `object_graph` and `state_file` for tf-bundle; `like` and `partial` for megengine-graph.
    """
    most = None if max_shard_size is None else shard_size(max_shard_size)
    destination, name, format, given = _target(url, format, most is not None, storage_options)
    shown = destination.shown(name) if destination else _FILE_OBJECT
    source = tensors if isinstance(tensors, TensorSource) else InMemory(tensors)
    entries = frozenset(source.details.metadata if source is not tensors else ())
    writer = writer_for(format, completed_options(format, format_options, source, url, storage_options))
    source = Checkpoint(source).dequantize() if dequantize else source
    source = source if dtype is None else Cast(source, dtype)
    offered = own_metadata(source.details) | dict(metadata or {}) if keep_metadata else dict(metadata or {})
    offered = {key: value.item() if isinstance(value, np.generic) else value for key, value in offered.items()}
    with collector_paused():
        infos = checked_infos(source, writer, drop_scales, f"{shown} ({format})")
    carried = {key: value for key, value in offered.items() if type(key) is str and writer.keeps_value(key, value)}
    contents = Contents(source, infos, carried, entries)
    extras = writer.prepare(contents, shown)
    with Progress(progress, shown, lambda: sum(info.nbytes for info in contents.untied)) as bar:
        if destination:
            job = Job(writer, destination, name, given, executor)
            job.check(most is not None, overwrite)
            files, size = [*map(destination.address, job.run([*shards_of(contents, most)], bar))], job.size
        elif most or executor or writer.always_indexed:
            raise OptionError("A file object takes one file, written here. Pass a path or URL instead.")
        else:
            with file_object_sink(url) as sink:  # type: ignore[arg-type]
                writer.write(contents, sink)
            files, size = [shown], sink.position
    dropped = [key for key in offered if key not in carried]
    bare = [info.name for info in infos if drop_scales and source.info(info.name).quantization != info.quantization]
    return SaveReport(format, files, [*source.names()], size, dropped, bare, dict(source.details.skipped), **extras)


def convert(
    source: TensorSource | Url,
    url: Url,
    format: str | None = None,
    *,
    select: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    source_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> SaveReport:
    """Stream a checkpoint into another format or place, never holding the model. Takes `save`'s options.

    Args:
        select: Only the tensors that match these patterns.
        exclude: Not those that match these.
        source_options: `open`'s options for `source`. It gets `storage_options` too, unless `url` is on another
            kind of store.
    """
    shared: dict[str, Any] = {
        key: options.pop(key) for key in ("verify", "cache", "limits", "backend_options") if key in options
    }
    storage_options = options_for(source, url, options.get("storage_options"))
    opening = {"progress": False, "storage_options": storage_options, **shared, **(source_options or {})}
    with opened(source, **opening) as tensors:
        if select or exclude:
            tensors = Checkpoint(tensors).select(select or "*", exclude=exclude)
        return save(tensors, url, format, **options)


def _target(
    url: Url, format: str | None, sharded: bool, options: Mapping[str, Any] | None
) -> tuple[Destination | None, str, str, str]:
    """The folder, the checkpoint's name in it, its format, and what `url` names in that folder."""
    if not isinstance(url, str | os.PathLike):
        if not hasattr(url, "write"):
            raise TypeError(f"expected a path, a URL or a binary file object, not {type(url).__name__}")
        return None, "", format_for(str(getattr(url, "name", "")), format, _FILE_OBJECT), ""
    destination, name = destination_of(url, options)
    # Shards are told apart by what comes before their suffix, so a name without one means their folder.
    if sharded and name and not _SUFFIX.search(name) and format != "tf-bundle":
        destination, name = destination_of(f"{os.fspath(url)}/", options)
    format = format_for(name, format or (None if name else "safetensors"), destination.shown(name))
    index = ".index" if format == "tf-bundle" else JSON_INDEX
    return destination, name.removesuffix(index) or FORMATS[format].usual_name, format, name
