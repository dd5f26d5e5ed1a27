"""What goes into one file, and its tensors as runs of bytes."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from checkpoint_hub.engine.buffers import bytes_of
from checkpoint_hub.engine.source import Chunk, TensorSource
from checkpoint_hub.model.dtypes import Array, numpy_dtype
from checkpoint_hub.model.errors import UnsupportedTensorError
from checkpoint_hub.model.info import TensorInfo


@dataclass(frozen=True, repr=False)
class Contents:
    source: TensorSource
    #: Each `tied_to` names an earlier one of these.
    infos: list[TensorInfo]
    metadata: dict[str, Any] = field(default_factory=dict)
    #: The keys of `metadata` that the caller put among the tensors, like "epoch".
    entries: frozenset[str] = frozenset()
    shard: int = 0

    @property
    def untied(self) -> list[TensorInfo]:
        return [info for info in self.infos if info.tied_to is None]

    def elements(self, infos: Sequence[TensorInfo]) -> Iterator[tuple[TensorInfo, Iterator[Array]]]:
        """Each tensor as flat runs, which must be used up before the next tensor is asked for."""
        with closing(self.source.chunks([info.name for info in infos])) as chunks:
            for info in infos:
                yield info, self._runs(info, chunks)
            # A source may keep a last check for its end.
            next(chunks, None)

    def payloads(self, infos: Sequence[TensorInfo]) -> Iterator[tuple[TensorInfo, Iterator[memoryview]]]:
        """Like `elements`, as bytes."""
        return ((info, map(bytes_of, runs)) for info, runs in self.elements(infos))

    def _runs(self, info: TensorInfo, chunks: Iterator[Chunk]) -> Iterator[Array]:
        """Headers are written from `info`, so a source that gives anything else must not get through."""
        done, size, dtype = 0, info.size, numpy_dtype(info.dtype)
        for name, values, start in chunks:
            if (name, start) != (info.name, done) or values.dtype != dtype or (done := done + values.size) > size:
                break
            yield values
            if done == size:
                return
        raise UnsupportedTensorError(
            f"{self.source.details.name}: the values of {info.name!r} are not the {info.dtype} {info.shape} that it "
            "lists. Correct the source's info()."
        )
