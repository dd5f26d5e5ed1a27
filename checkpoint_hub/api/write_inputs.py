"""What a writer needs from files other than its target. Formats cannot open URLs themselves."""

from collections.abc import Mapping
from typing import Any

from checkpoint_hub.api import reading
from checkpoint_hub.api.opening import OpenFiles
from checkpoint_hub.engine.file_source import FileSource
from checkpoint_hub.engine.source import TensorSource
from checkpoint_hub.engine.views import View
from checkpoint_hub.storage.urls import local_path, scheme_of, store_kind


def _store_of(url: Any) -> str | None:
    """The kind of store that holds the bytes, which in a chain comes last."""
    return scheme_of(url.rpartition("::")[2]) if isinstance(url, str) and local_path(url) is None else None


def options_for(source: Any, target: Any, storage_options: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    """The target's credentials go to no other kind of store, unless they are filed under its name."""
    store, other = _store_of(source) or "", _store_of(target)
    is_shared = other is None or store_kind(other) == store_kind(store) or store in (storage_options or {})
    return storage_options if is_shared else None


def completed_options(
    format: str, given: Mapping[str, Any], source: TensorSource, target: Any, storage_options: Mapping[str, Any] | None
) -> dict[str, Any]:
    options, like = dict(given), given.get("like")
    if like is not None and not isinstance(like, TensorSource):
        # It closes when the writer is dropped.
        options["like"] = reading.open(like, storage_options=options_for(like, target, storage_options))
    if format == "tf-bundle" and options.get("object_graph") in (None, True) and (graph := _own_graph(source)):
        options["object_graph"] = graph
    return options


def _own_graph(source: TensorSource) -> bytes | None:
    """The object graph of the bundle behind `source`, if all of its keys are written."""
    from checkpoint_hub.formats.tensorflow.writer_graph import stored_graph

    whole = source
    while isinstance(whole, View):
        whole = whole.source
    if not isinstance(whole, FileSource) or not isinstance(files := whole.opened, OpenFiles):
        return None
    is_complete = not files.catalog.skipped and set(source.names()) == set(whole.names())
    return stored_graph(files.found.file) if files.found.backend.name == "tf-bundle" and is_complete else None
