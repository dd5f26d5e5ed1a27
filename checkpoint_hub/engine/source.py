"""TensorSource: what files and lazy views have in common, and all that writers and tools may rely on."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from checkpoint_hub.model.catalog import Details
from checkpoint_hub.model.dtypes import Array
from checkpoint_hub.model.errors import CheckpointError, UnsupportedTensorError, no_such_tensor
from checkpoint_hub.model.info import TensorInfo, VerifyReport
from checkpoint_hub.storage.parallel import one_ahead

#: A stream holds about three batches: one being used, one being read, and one on its way out.
STREAM_BATCH = 32 << 20


class Chunk(NamedTuple):
    """Consecutive elements of a tensor, in C order."""

    name: str
    #: One-dimensional.
    values: Array
    #: How many of the tensor's elements came before these.
    start: int


def batched[Item](items: Iterable[Item], size_of: Callable[[Item], int], most: int) -> Iterator[list[Item]]:
    """Runs of items that are together no larger than `most`. A larger item stands alone."""
    batch: list[Item] = []
    total = 0
    for item in items:
        size = size_of(item)
        if batch and total + size > most:
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size
    if batch:
        yield batch


class TensorSource(ABC):
    """Names to arrays. Implement `names`, `info` and `read_many`; override the rest to do it cheaper.

    Arrays are C-contiguous, native-endian and the caller's own. Only the reading methods touch tensor bytes.
    """

    @abstractmethod
    def names(self) -> Collection[str]:
        """In order, with a fast `in`."""

    @abstractmethod
    def info(self, name: str) -> TensorInfo:
        """Raises `self.absent(name)` for a name that is not listed."""

    @abstractmethod
    def read_many(self, names: Sequence[str]) -> dict[str, Array]:
        """These tensors, in this order, in one pass. No name is given twice."""

    @property
    def details(self) -> Details:
        return Details()

    def read_slice(self, name: str, index: Any) -> Array:
        from checkpoint_hub.engine.slicing import cut, selection

        wanted = selection(index, self.info(name).shape)
        return wanted.finish(cut(self.read_many([name])[name], wanted.box))

    def stream(self, names: Sequence[str]) -> Generator[tuple[str, Array]]:
        """Whole tensors, in this order, in bounded memory, reading ahead."""
        batches = batched(names, lambda name: self.info(name).nbytes, STREAM_BATCH)
        for arrays in one_ahead(partial(self.read_many, batch) for batch in batches):
            for name in list(arrays):
                yield name, arrays.pop(name)

    def chunks(self, names: Sequence[str]) -> Generator[Chunk]:
        """Like `stream`, but a large tensor may come in pieces. Each tensor gives at least one.

        A checksum is checked before a tensor's last piece comes, so discard the earlier ones on an error.
        """
        for name, array in self.stream(names):
            yield Chunk(name, array.reshape(-1), 0)

    def verify_tensors(self, names: Sequence[str]) -> VerifyReport:
        report = VerifyReport([], [], {})
        for name in names:
            try:
                self.read_many([name])
                report.without_checksum.append(name)
            except CheckpointError as error:
                report.damaged[name] = str(error)
        return report

    def close(self) -> None:  # noqa: B027
        """Release files and connections."""

    def absent(self, name: str) -> CheckpointError:
        details = self.details
        if name in details.skipped:
            return UnsupportedTensorError(f"{details.name}: {name!r} has no array: {details.skipped[name]}.")
        return no_such_tensor(details.name, name, self.names())
