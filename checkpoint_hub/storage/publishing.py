"""Replacing a checkpoint of several files, so that at every moment its index names one complete set of shards.

Writing the index is the one atomic step. If the new shards' names are taken, the old index may still need those
files, so the shards first go in under spare names, with an index of their own. Then they are linked to their usual
names, and the index is written once more.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

from checkpoint_hub.model.errors import CheckpointError
from checkpoint_hub.storage.destination import Destination, draft_of, hidden_name


class ShardLayout(ABC):
    """How a format names and lists the shards of one checkpoint."""

    index_name: str
    #: Matches a shard's name, whatever their number.
    shard_pattern: re.Pattern[str]

    @abstractmethod
    def shard_names(self, shards: int, spare: int = 0) -> list[str]:
        """The usual names, or other ones for each `spare`. Names beyond `shards` become empty files."""

    @abstractmethod
    def index(self, names: Sequence[str], receipts: Sequence[Any]) -> bytes:
        """`receipts` holds what writing each shard returned."""


def publish_shards(
    destination: Destination, layout: ShardLayout, shards: int, write: Callable[[list[str]], Sequence[Any]]
) -> tuple[list[str], int]:
    """`write` makes the shards under the names that it is given. Returns the files, and the size of the index."""
    before, usual = destination.names(), layout.shard_names(shards)
    first = next(names for spare in count() if before.isdisjoint(names := layout.shard_names(shards, spare)))
    drafts = [hidden_name(layout.index_name) for _ in usual] if destination.renames else first[:shards]
    try:
        receipts = write(drafts)
        for draft, name in zip(drafts, first, strict=False):
            if draft != name:
                destination.move(draft, name)
        for name in first[shards:]:
            destination.put(name, b"")
        index = layout.index(first, receipts)
    except BaseException:
        with suppress(CheckpointError):
            for name in {*drafts, *first}:
                destination.remove(name)
        raise
    # From here on a failure removes nothing: a store may have taken the index and still report an error.
    destination.put(layout.index_name, index)
    if first != usual:
        for spare_name, name in zip(first, usual, strict=False):
            destination.copy(spare_name, name)
        index = layout.index(usual, receipts)
        destination.put(layout.index_name, index)
    for name in sorted({*first, *_leftovers(layout, before)}.difference(usual)):
        destination.remove(name)
    return [layout.index_name, *usual], len(index)


def withdraw_shards(destination: Destination, layout: ShardLayout) -> None:
    """Remove a sharded checkpoint, its index first."""
    names = destination.names()
    for name in (layout.index_name, *_leftovers(layout, names)):
        destination.remove(name)


def _leftovers(layout: ShardLayout, names: set[str]) -> list[str]:
    """The shards of the checkpoint that is replaced, and the drafts of writers that were killed."""
    shards = filter(layout.shard_pattern.fullmatch, names) if layout.index_name in names else ()
    owners = {name: draft_of(name) or "" for name in names}
    drafts = (
        name for name, owner in owners.items() if owner == layout.index_name or layout.shard_pattern.fullmatch(owner)
    )
    return [*shards, *drafts]
