"""From locations to arrays: the one reading loop behind every format."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress
from math import prod
from operator import not_
from typing import cast

import numpy as np

from checkpoint_hub.engine.buffers import Recycler, allocate_all, copied, copy_into, empty
from checkpoint_hub.engine.fetching import Fetcher
from checkpoint_hub.engine.gather import segments_for
from checkpoint_hub.engine.placing import place
from checkpoint_hub.engine.planner import Segment
from checkpoint_hub.engine.slicing import resolve_deferred
from checkpoint_hub.engine.source import batched
from checkpoint_hub.model.dtypes import ITEMSIZE, Array, numpy_dtype
from checkpoint_hub.model.errors import CheckpointNotFoundError, ChecksumError, corrupt, parsing
from checkpoint_hub.model.limits import Limits
from checkpoint_hub.model.locations import Assembled, Decoded, Deferred, Location, Record, Strided, leaves, parts
from checkpoint_hub.storage.blob import MIB, Blob
from checkpoint_hub.storage.checksums import mismatch
from checkpoint_hub.storage.parallel import CORES, WORTH_A_THREAD, run_all

#: Decoding holds both the stored bytes and the result, so it goes in waves of this much.
_DECODE_WAVE = 48 * MIB


class Reader:
    """Lasts for one load or stream. `describe` words what a location or record belongs to, for errors."""

    def __init__(
        self,
        file: str,
        limits: Limits,
        verify: bool,
        describe: Callable[[Location | Record], str] = lambda _: "its index",
        advance: Callable[[int], None] = lambda _: None,
    ) -> None:
        self._file, self._limits, self._verify, self._describe = file, limits, verify, describe
        self._fetcher = Fetcher(advance)
        self._allocate_all = allocate_all

    def recycle(self, batch_size: int) -> None:
        """For a caller that keeps no array for long, since any one of them holds its whole batch's memory."""
        self._allocate_all = Recycler(batch_size).allocate_all

    def load(self, locations: Sequence[Location], *, mmap: bool = False) -> list[Array]:
        """`prepare`, then `read` or `mapped`."""
        views, sizes = self.prepare(locations)
        if mmap:
            return self.mapped(locations)
        return self._read_views(views, sizes, [], unfinished=False) if views is locations else self.read(locations)

    def prepare(self, locations: Sequence[Location]) -> tuple[Sequence[Strided], list[int]]:
        """Find every byte, and check that it is there, before any memory is taken. Gives the views and their sizes."""
        layer = [location for location in locations if type(location) is not Strided]
        composite: list[Location] = []
        while layer:
            composite += layer
            resolve_deferred([location for location in layer if isinstance(location, Deferred)])
            layer = [part for location in dict.fromkeys(layer) for part in parts(location) if type(part) is not Strided]
        # Tensors that are decoded from one run of bytes read it once.
        views = list(dict.fromkeys(leaves(locations))) if composite else cast("Sequence[Strided]", locations)
        pending = defaultdict(list)
        for record in [view.record for view in views if view.record.locate]:
            pending[record.locate].append(record)
        for locate, records in pending.items():
            if locate:  # Another thread may have got there first.
                locate(list(dict.fromkeys(records)))
        sizes = _sizes(views)
        needed = {view.record.blob: view for view in compress(views, sizes)}
        workers = max((blob.waiting_threads for blob in needed), default=1)
        ends = dict(zip(needed, run_all(self._size_of_file, list(needed.values()), workers), strict=True))
        for view, size in zip(views, sizes, strict=True):
            record = view.record
            if size and not 0 <= view.offset <= record.size - (size if view.strides is None else view.span):
                cause = f"{self._describe(view)} reaches past the {record.size:,} bytes stored for it"
                raise corrupt(record.blob.name, cause)
            if size and not 0 <= record.offset <= ends[record.blob] - record.size:
                record.blob.check_range(record.offset, record.size, self._describe(view))
        made = (locations, [at for at in composite if not isinstance(at, Deferred)]) if composite else ()
        produced = max([sum(sizes), *(sum(at.nbytes for at in group) for group in made)])
        what = f"reading {self._describe(locations[0]) if len(locations) == 1 else 'these tensors'}"
        self._limits.check_expansion(produced, sum(blob.stored_size for blob in needed), self._file, what)
        return views, sizes

    def _size_of_file(self, view: Strided) -> int:
        try:
            return view.record.blob.size
        except CheckpointNotFoundError as error:
            cause = f"{view.record.blob.name} is missing, and {self._describe(view)} of {self._file} is stored in it"
            raise CheckpointNotFoundError(f"{cause}. Put all of the checkpoint's files in one folder.") from error

    def read(self, locations: Sequence[Location], *, unfinished: bool = False) -> list[Array]:
        """With `unfinished`, more of the same records is to come, and their checksums wait for it."""
        if set(map(type, locations)) <= {Strided}:
            plain = cast("Sequence[Strided]", locations)
            return self._read_views(plain, _sizes(plain), [], unfinished)
        found = [_resolved(location) for location in locations]
        arrays: dict[Location, Array] = {}
        boxes: list[tuple[Location, Array]] = []
        for whole in _of_kind(Assembled, found):
            arrays[whole] = empty(whole.shape, numpy_dtype(whole.dtype))
            boxes += _boxes(whole, arrays[whole])
        views = _of_kind(Strided, found)
        placed = [(part, target) for part, target in boxes if isinstance(part, Strided)]
        arrays.update(zip(views, self._read_views(views, _sizes(views), placed, unfinished), strict=True))
        work: list[tuple[Decoded, Array | None]] = [(location, None) for location in _of_kind(Decoded, found)]
        work += [(part, target) for part, target in boxes if isinstance(part, Decoded)]
        for wave in batched(work, lambda item: item[0].nbytes + 1024, _DECODE_WAVE):
            for (location, target), array in zip(wave, self._decode([location for location, _ in wave]), strict=True):
                if target is None:
                    arrays[location] = array
                else:
                    copy_into(target, array)
        # A location that is asked for twice gives two arrays.
        owners = {location: position for position, location in enumerate(found)}
        return [arrays[at] if owners[at] == position else copied(arrays[at]) for position, at in enumerate(found)]

    def _decode(self, locations: list[Decoded]) -> list[Array]:
        inputs = list(dict.fromkeys(part for location in locations for part in location.inputs))
        contents = dict(zip(inputs, self.read(inputs), strict=True))

        def decode(location: Decoded) -> Array:
            try:
                return location.decode(*(contents[part] for part in location.inputs)).reshape(location.shape)
            except MemoryError:
                raise
            except Exception as error:
                for view in leaves([location]):
                    view.record.blob.forget()
                if isinstance(error, ChecksumError):
                    raise
                with parsing(self._file, self._describe(location)):
                    raise

        size = max(sum(at.nbytes for at in side) for side in (locations, inputs))
        return run_all(decode, locations, min(CORES, size // WORTH_A_THREAD) if size > len(locations) << 16 else 1)

    def _read_views(
        self, views: Sequence[Strided], sizes: list[int], placed: list[tuple[Strided, Array]], unfinished: bool
    ) -> list[Array]:
        """New arrays for `views`, and the given ones filled for `placed`, in one planned pass."""
        boxes = [view for view, _ in placed]
        filled = [*compress(views, sizes), *boxes]
        shared, checked = _shared_records(filled), self._to_check(filled)
        usual = [
            size and view.strides is None and view.record not in shared for view, size in zip(views, sizes, strict=True)
        ]
        segments: defaultdict[Blob, list[Segment]] = defaultdict(list)
        arrays = place(
            list(compress(views, usual)), list(compress(sizes, usual)), checked, self._allocate_all, segments
        )
        if len(arrays) < len(views):
            unusual = list(map(not_, usual))
            others = zip(compress(views, unusual), self._allocate_all(list(compress(sizes, unusual))), strict=True)
            more = [(view, np.ndarray(view.shape, numpy_dtype(view.dtype), buffer)) for view, buffer in others]
            placed = [*placed, *(pair for pair in more if pair[1].size)]
            supplies = (array for _, array in more), iter(arrays)
            arrays = [next(supplies[bool(is_usual)]) for is_usual in usual]
        gathered: defaultdict[Record, list[tuple[Strided, Array]]] = defaultdict(list)
        for view, target in placed:
            gathered[view.record].append((view, target))
        afterwards: list[Callable[[], None]] = []
        for record, group in gathered.items():
            segments[record.blob] += segments_for(group, record if record in checked else None, afterwards)
        self._fetcher.fetch(segments)
        self._finish(set() if unfinished else checked, segments)
        run_all(lambda step: step(), afterwards, CORES)
        swapped = [array for view, array in zip(views, arrays, strict=True) if view.big_endian]
        for array in swapped + [target for view, target in placed[: len(boxes)] if view.big_endian]:
            (array if array.dtype.kind == "c" else array.view(f"u{array.itemsize}")).byteswap(inplace=True)
        return arrays

    def _to_check(self, views: Iterable[Strided]) -> set[Record]:
        if not self._verify:
            return set()
        whole = {view.record for view in views if view.record.checksum is not None and not view.partial}
        return whole - self._fetcher.verified

    def _finish(self, records: set[Record], blobs: Iterable[Blob], thorough: bool = False) -> None:
        damaged = sorted(self._fetcher.settle(records), key=lambda record: record.offset)
        # A file that changed explains a wrong checksum, so that is looked at first.
        blobs = list(blobs)
        run_all(lambda blob: blob.confirm(thorough), blobs, max((blob.waiting_threads for blob in blobs), default=1))
        for record in damaged:
            record.blob.forget()
        if damaged:
            raise mismatch(damaged[0].blob.name, self._describe(damaged[0]), damaged[0].algorithm)

    def check(self, locations: Sequence[Location], thorough: bool = True) -> None:
        """Check every checksum behind `locations`, building only the arrays that have to be decoded."""
        views: list[Strided] = []
        decoded: list[Location] = []
        pending = list(locations)
        while pending:
            location = pending.pop()
            if isinstance(location, Strided):
                views.append(location)
            elif isinstance(location, Decoded):
                decoded.append(location)
            else:
                pending += parts(location)
        views = [view for view in views if 0 not in view.shape]
        self._finish(self._to_check(views), {view.record.blob for view in views}, thorough)
        self.read(decoded)

    def mapped(self, locations: Sequence[Location]) -> list[Array]:
        """Read-only views of the files themselves; copies only where the stored layout is not an array's."""
        found = [_resolved(location) for location in locations]
        mappings = {
            blob: blob.mapping() for blob in {view.record.blob for view in _of_kind(Strided, found) if view.nbytes}
        }
        arrays: dict[Location, Array] = {}
        for view in _of_kind(Strided, found):
            mapping = mappings.get(view.record.blob)
            if mapping is not None and view.strides is None and not view.big_endian and 0 not in view.shape:
                array = np.ndarray(view.shape, numpy_dtype(view.dtype), mapping, view.record.offset + view.offset)
                if array.flags.aligned:
                    arrays[view] = array
        self.check(list(arrays), thorough=self._verify and len(arrays) > 1)
        rest = [location for location in dict.fromkeys(found) if location not in arrays]
        for location, array in zip(rest, self.read(rest), strict=True):
            array.flags.writeable = False
            arrays[location] = array
        return [arrays[location] for location in found]


def _sizes(views: Sequence[Strided]) -> list[int]:
    return [prod(view.shape) * ITEMSIZE[view.dtype] for view in views]


def _resolved(location: Location) -> Location:
    while isinstance(location, Deferred):
        assert location.resolved is not None, "prepare() comes first"
        location = location.resolved
    return location


def _of_kind[Kind: Location](kind: type[Kind], locations: Iterable[Location]) -> list[Kind]:
    return [location for location in dict.fromkeys(locations) if isinstance(location, kind)]


def _boxes(whole: Assembled, array: Array) -> Iterator[tuple[Location, Array]]:
    for origin, unresolved in whole.boxes:
        part = _resolved(unresolved)
        box = [slice(start, start + size) for start, size in zip(origin, part.shape, strict=True)]
        target = array[tuple(box)] if box else array
        if isinstance(part, Assembled):
            yield from _boxes(part, target)
        else:
            yield part, target


def _shared_records(views: Sequence[Strided]) -> set[Record]:
    records = [view.record for view in views]
    unseen = set(records)
    if len(unseen) == len(records):
        return set()
    shared = set()
    for record in records:
        if record in unseen:
            unseen.remove(record)
        else:
            shared.add(record)
    return shared
