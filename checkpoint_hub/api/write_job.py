"""Writing a checkpoint's files, here or on an executor, and putting them in place."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from checkpoint_hub.engine.contents import Contents
from checkpoint_hub.formats.writers import Writer
from checkpoint_hub.model.errors import OptionError
from checkpoint_hub.storage.destination import CheckpointExistsError, Destination
from checkpoint_hub.storage.progress import Progress
from checkpoint_hub.storage.publishing import publish_shards, withdraw_shards

if TYPE_CHECKING:
    from concurrent.futures import Executor


class _WriteFile:
    """One task. It is no tuple or dataclass, which Dask would take apart, and its repr shows no credentials."""

    def __init__(self, writer: Writer, contents: Contents, destination: Destination, name: str) -> None:
        self._writer, self._contents, self._destination, self._name = writer, contents, destination, name

    def __call__(self, advance: Callable[[int], None] | None = None) -> tuple[Any, int]:
        with self._destination.create(self._name) as sink:
            sink.advance = advance or sink.advance
            receipt = self._writer.write(self._contents, sink)
        return receipt, sink.position


def write_checkpoint_file(task: Callable[[], tuple[Any, int]], _attempt: str) -> tuple[Any, int]:
    """Dask reuses the result of a call that it has seen, so `_attempt` makes each one new."""
    return task()


def _run_on(executor: Executor, tasks: Sequence[_WriteFile], advance: Callable[[int], None]) -> list[tuple[Any, int]]:
    from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor, as_completed, wait
    from uuid import uuid4

    futures: list[Future[tuple[Any, int]]] = []
    try:
        futures.extend(executor.submit(write_checkpoint_file, task, uuid4().hex) for task in tasks)
        for future in as_completed(futures):
            advance(future.result()[1])
    except Exception:
        # A task that still ran would leave its shard behind after the clean-up. Dask claims to cancel even those.
        can_cancel = isinstance(executor, ThreadPoolExecutor | ProcessPoolExecutor)
        wait([future for future in futures if not (can_cancel and future.cancel())])
        raise
    finally:
        for future in futures:
            future.cancel()
    return [future.result() for future in futures]


@dataclass(repr=False)
class Job:
    """`name` stands for the checkpoint in either layout: one file, or an index and shards. Each replaces the other."""

    writer: Writer
    destination: Destination
    name: str
    #: What the caller's URL ends in: `name`, its index, or nothing for their folder.
    given: str
    executor: Executor | None
    size: int = 0

    def __post_init__(self) -> None:
        self._layout = self.writer.layout(self.name)
        self._wants_index = self.given not in ("", self.name)
        # Beside `last.ckpt.index`, a file `last.ckpt` is no other layout of that bundle.
        self._owns_name = self.given == self.name or not self.writer.always_indexed

    def check(self, sharded: bool, overwrite: bool) -> None:
        destination, layout = self.destination, self._layout
        if layout is None and (sharded or self._wants_index):
            raise OptionError(
                f"{destination.shown(self.name)}: this format has no shards. Choose safetensors, torch or tf-bundle."
            )
        if overwrite:
            return
        theirs = (
            [layout.index_name, *sorted(filter(layout.shard_pattern.fullmatch, destination.names()))] if layout else []
        )
        for name in [self.name] * self._owns_name + theirs:
            if destination.exists(name):
                raise CheckpointExistsError(
                    f"{destination.shown(name)} exists. Choose another name, or pass overwrite=True (--force)."
                )

    def run(self, shards: Sequence[Contents], progress: Progress) -> list[str]:
        """Returns the names of the files, the one to open first."""
        destination, layout = self.destination, self._layout

        def write(names: Sequence[str]) -> list[Any]:
            tasks = [
                _WriteFile(self.writer, shard, destination, name) for shard, name in zip(shards, names, strict=True)
            ]
            if self.executor is None:
                results = [task(progress.advance) for task in tasks]
            else:
                results = _run_on(self.executor, tasks, progress.advance)
                if lost := sorted(set(names) - destination.names()):
                    cause = f"The workers wrote {destination.shown(lost[0])} where this process cannot see it"
                    raise OptionError(f"{cause}. Write to a disk or store that they share.")
            self.size += sum(size for _, size in results)
            return [receipt for receipt, _ in results]

        source = shards[0].source.details.home

        def is_source(name: str) -> bool:
            return bool(source) and destination.is_same(name, source)

        def is_stale(name: str) -> bool:
            """A loader might prefer it to the new checkpoint. A source is kept, unless it is the target too."""
            return (self.given in ("", name) or not is_source(name)) and destination.has_file(name)

        if layout and (len(shards) > 1 or self._wants_index or self.writer.always_indexed):
            files, index_size = publish_shards(destination, layout, len(shards), write)
            self.size += index_size
            if self._owns_name and is_stale(self.name):
                destination.remove(self.name)
        else:
            # One shard can be a source by itself.
            lone = os.path.basename(source)
            reads_shard = layout and layout.shard_pattern.fullmatch(lone) and is_source(lone)
            withdraws = layout is not None and not reads_shard and is_stale(layout.index_name)
            write(files := [self.name])
            if layout and withdraws:
                withdraw_shards(destination, layout)
        return files + self.writer.finish(destination, self.name)
