"""The TensorSource of a checkpoint's files."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any, Protocol

from checkpoint_hub.engine.source import STREAM_BATCH, Chunk, TensorSource, batched
from checkpoint_hub.model.bulk import collector_paused
from checkpoint_hub.model.catalog import Catalog
from checkpoint_hub.model.dtypes import ITEMSIZE, Array
from checkpoint_hub.model.errors import CheckpointNotFoundError, CorruptCheckpointError, LimitError, closed
from checkpoint_hub.model.info import TensorInfo, VerifyReport
from checkpoint_hub.model.locations import Location, Record, Strided, has_checksum, leaves, parts
from checkpoint_hub.storage.access import Access
from checkpoint_hub.storage.parallel import one_ahead
from checkpoint_hub.storage.progress import Progress

if TYPE_CHECKING:
    from checkpoint_hub.engine.reader import Reader

_VERIFY_BATCH = 512 << 20


class Opened(Protocol):
    catalog: Catalog
    access: Access

    def reopener(self) -> Callable[[], Opened]:
        """Something picklable that opens the very same files again, or raises if they have changed."""


def _holds(location: Location, part: Location | Record) -> bool:
    if location is part or (isinstance(location, Strided) and location.record is getattr(part, "record", part)):
        return True
    return any(_holds(inner, part) for inner in parts(location))


class FileSource(TensorSource):
    """`open_files` runs at the first use, which for an unpickled source may be never."""

    def __init__(self, open_files: Callable[[], Opened], mmap: bool = False) -> None:
        self._open_files, self._mmap = open_files, mmap
        self._opened: Opened | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return FileSource, (self._opened.reopener() if self._opened else self._open_files, self._mmap)

    @property
    def opened(self) -> Opened:
        if self._opened is None:
            with self._lock:
                self._opened = self._opened or self._open_files()
        return self._opened

    @property
    def details(self) -> Catalog:
        return self.opened.catalog

    def names(self) -> Collection[str]:
        return self.details.tensors.keys()

    def _locations(self, names: Sequence[str]) -> list[Location]:
        tensors = self.details.tensors
        try:
            return [tensors[name] for name in names]
        except KeyError as error:
            raise self.absent(error.args[0]) from None

    def info(self, name: str) -> TensorInfo:
        catalog = self.opened.catalog
        location = catalog.tensors.get(name)
        if location is None:
            raise self.absent(name)
        return TensorInfo(name, location.dtype, location.shape, catalog.quantization.get(name), catalog.ties.get(name))

    @contextmanager
    def _reading(self, names: Sequence[str], locations: Sequence[Location], verify: bool = False) -> Iterator[Reader]:
        from checkpoint_hub.engine.reader import Reader

        access, file = self.opened.access, self.details.name
        if access.closed.is_set():
            raise closed(file)

        def describe(part: Location | Record) -> str:
            owners = (name for name, location in zip(names, locations, strict=True) if _holds(location, part))
            return f"tensor {next(owners, names[0])!r}"

        def total() -> int:
            return sum(view.nbytes for view in leaves(locations))

        with Progress(access.progress, file, total) as progress:
            try:
                yield Reader(file, access.limits, verify or access.verify, describe, progress.advance)
            except MemoryError:
                advice = "Select fewer tensors, read slices, or go through items() one tensor at a time."
                raise LimitError(f"{file}: there is not enough memory for these tensors. {advice}") from None

    def read_many(self, names: Sequence[str]) -> dict[str, Array]:
        locations = self._locations(names)
        with self._reading(names, locations) as reader, collector_paused():
            return dict(zip(names, reader.load(locations, mmap=self._mmap), strict=True))

    def read_slice(self, name: str, index: Any) -> Array:
        from checkpoint_hub.engine.slicing import narrow, selection

        [whole] = self._locations([name])
        wanted = selection(index, whole.shape)
        locations = [narrow(whole, wanted.box)]
        with self._reading([name], locations) as reader:
            return wanted.finish(reader.load(locations, mmap=self._mmap)[0])

    def stream(self, names: Sequence[str]) -> Generator[tuple[str, Array]]:
        return ((name, array) for name, array, _ in self._stream(names, in_pieces=False))

    def chunks(self, names: Sequence[str]) -> Generator[Chunk]:
        return (Chunk(name, array.reshape(-1), start) for name, array, start in self._stream(names, in_pieces=True))

    def _stream(self, names: Sequence[str], in_pieces: bool) -> Generator[tuple[str, Array, int]]:
        locations = self._locations(names)

        def read(
            batch: Sequence[tuple[str, Location]], start: int = 0, unfinished: bool = False
        ) -> list[tuple[str, Array, int]]:
            wanted = [location for _, location in batch]
            arrays = reader.mapped(wanted) if self._mmap else reader.read(wanted, unfinished=unfinished)
            return [(name, array, start) for (name, _), array in zip(batch, arrays, strict=True)][::-1]

        def tasks() -> Iterator[Callable[[], list[tuple[str, Array, int]]]]:
            for batch in batched(zip(names, locations, strict=True), lambda item: item[1].nbytes, STREAM_BATCH):
                name, first = batch[0]
                if in_pieces and not self._mmap and (pieces := _pieces(first)):
                    for start, piece in pieces:
                        yield partial(read, [(name, piece)], start, piece is not pieces[-1][1])
                else:
                    yield partial(read, batch)

        with self._reading(names, locations) as reader:
            reader.prepare(locations)
            if in_pieces:
                reader.recycle(STREAM_BATCH)
            for results in one_ahead(tasks()):
                while results:
                    yield results.pop()

    def verify_tensors(self, names: Sequence[str]) -> VerifyReport:
        locations, report = self._locations(names), VerifyReport([], [], {})
        with self._reading(names, locations, verify=True) as reader:
            for batch in batched(zip(names, locations, strict=True), lambda item: item[1].nbytes, _VERIFY_BATCH):
                _verify(reader, batch, report)
        return report

    def close(self) -> None:
        if self._opened:
            self._opened.access.close()


def _verify(reader: Reader, batch: list[tuple[str, Location]], report: VerifyReport) -> None:
    """Damage is narrowed down by halving; the reader does not read again what it has verified."""
    locations = [location for _, location in batch]
    try:
        reader.prepare(locations)
        reader.check(locations)
    except (CorruptCheckpointError, CheckpointNotFoundError) as error:
        if len(batch) == 1:
            report.damaged[batch[0][0]] = str(error)
        else:
            _verify(reader, batch[: len(batch) // 2], report)
            _verify(reader, batch[len(batch) // 2 :], report)
    else:
        for name, location in batch:
            (report.checked if has_checksum(location) else report.without_checksum).append(name)


def _pieces(view: Location) -> list[tuple[int, Strided]]:
    """A large tensor as flat runs, each with the position of its first element; none if it must be read whole."""
    if (
        not isinstance(view, Strided)
        or view.strides
        or view.nbytes <= STREAM_BATCH
        or not view.record.blob.profile.span
    ):
        return []
    width, count = ITEMSIZE[view.dtype], prod(view.shape)
    step = STREAM_BATCH // width
    return [
        (
            start,
            Strided(
                view.dtype, (min(step, count - start),), view.record, view.offset + start * width, None, view.big_endian
            ),
        )
        for start in range(0, count, step)
    ]
