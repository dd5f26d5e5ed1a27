"""`torch.distributed.checkpoint` folders: `.metadata` lists chunks, each a small torch file inside a larger one."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from operator import index
from typing import Any

from checkpoint_hub.formats import signatures
from checkpoint_hub.formats._common.cursor import Cursor
from checkpoint_hub.formats._common.numpy_layout import NoArray
from checkpoint_hub.formats._common.pickled.machine import Unpickler
from checkpoint_hub.formats._common.pickled.tensors import dtype_named
from checkpoint_hub.formats._common.pickled.values import as_dict, as_shape, attributes
from checkpoint_hub.formats.backend import Context
from checkpoint_hub.formats.torch.chunks import Chunk, locate
from checkpoint_hub.model.catalog import Catalog
from checkpoint_hub.model.errors import AccessDeniedError, CheckpointNotFoundError
from checkpoint_hub.model.locations import Deferred, Location, Shape, assemble
from checkpoint_hub.model.text import some
from checkpoint_hub.storage.blob import Blob, SliceBlob
from checkpoint_hub.storage.parallel import run_all

_OF_ONE_RANK = re.compile(r"__(\d{1,6})\.metadata")

#: The file, and the offset and size in it.
type _Place = tuple[Blob, int, int]


class _Index:
    """One `.metadata` file."""

    def __init__(self, file: Context) -> None:
        metadata = attributes(Unpickler(Cursor(file)).load())
        self.name = posixpath.basename(file.path)
        self.entries = {name: attributes(entry) for name, entry in as_dict(metadata["state_dict_metadata"]).items()}
        self._places: dict[tuple[str, Shape | None], dict[str, Any]] = {}
        for address, storage in as_dict(metadata["storage_data"]).items():
            key = attributes(address)
            origin = None if key.get("offset") is None else as_shape(key["offset"])
            self._places[str.__str__(key["fqn"]), origin] = attributes(storage)
        paths = {str.__str__(place["relative_path"]) for place in self._places.values()}
        self._shards = {path: file.sibling(path).blob for path in paths}
        #: Entries of which an earlier rank's copy is listed.
        self.repeated: dict[str, None] = {}

    def place(self, name: str, origin: Shape | None) -> _Place:
        place = self._places[name, origin]
        if place.get("transform_descriptors"):
            raise NoArray("it was saved through an extension, such as compression")
        return self._shards[place["relative_path"]], index(place["offset"]), index(place["length"])


def _exists(file: Context, path: str) -> bool:
    try:
        return signatures.torch_distributed(Context(file.scope.folder.blob(path), path, file.scope))
    except CheckpointNotFoundError, AccessDeniedError:
        return False


def _other_ranks(file: Context) -> Iterator[Context]:
    """Saved without collectives, each rank has an index of its own, and none says how many there are."""
    folder, base = posixpath.split(file.path)
    if not (own := _OF_ONE_RANK.fullmatch(base)):
        return
    listed = file.scope.folder.entries(folder) or ()
    last = max(int(found[1]) for found in map(_OF_ONE_RANK.fullmatch, [base, *listed]) if found)
    for rank in count():
        name = f"__{rank}.metadata"
        if rank > last and (listed or not _exists(file, posixpath.join(folder, name))):
            return
        if rank != int(own[1]):
            yield file.companion(name)


def _layout(entry: dict[str, Any]) -> tuple[str, Shape]:
    properties = entry["properties"]
    dtype = properties.state[0] if type(properties.state) is tuple else attributes(properties)["dtype"]
    return dtype_named(dtype), as_shape(entry["size"])


def _tensor(name: str, ranks: list[_Index], find: Callable[[list[Chunk]], list[Location]]) -> Location:
    dtype, size = _layout(ranks[0].entries[name])
    boxes: dict[tuple[Shape, Shape], Location] = {}
    for rank in ranks:
        entry = rank.entries[name]
        if rank is not ranks[0] and ("chunks" not in entry or _layout(entry) != (dtype, size)):
            rank.repeated[name] = None
            continue
        for chunk in map(attributes, entry["chunks"]):
            origin, shape = box = as_shape(chunk["offsets"]), as_shape(chunk["sizes"])
            if box in boxes:
                rank.repeated[name] = None
            elif 0 not in shape:
                boxes[box] = Deferred(dtype, shape, find, Chunk(name, dtype, shape, *rank.place(name, origin)))
    return assemble(dtype, size, [(origin, part) for (origin, _), part in boxes.items()])


def describe_distributed(file: Context) -> Catalog:
    indexes, catalog = run_all(_Index, [file, *_other_ranks(file)], file.blob.waiting_threads), Catalog()
    holders: defaultdict[str, list[_Index]] = defaultdict(list)
    for rank in indexes:
        for name in rank.entries:
            holders[name].append(rank)
    find = partial(locate, file)
    values: dict[str, Context] = {}
    for name, ranks in holders.items():
        try:
            if "chunks" in ranks[0].entries[name]:
                catalog.add(name, _tensor(name, ranks, find))
            else:
                shard, offset, size = ranks[0].place(name, None)
                values[name] = file.within(SliceBlob(shard, offset, size, shard.name))
                for rank in ranks[1:]:
                    rank.repeated[name] = None
        except NoArray as reason:
            catalog.skip(name, str(reason))
    for name, inner in zip(
        values, run_all(file.describe, list(values.values()), file.blob.waiting_threads), strict=True
    ):
        _adopt(catalog, name, inner)
    for rank in indexes:
        if rank.repeated:
            why = f"this rank has its own copy of {some(list(rank.repeated))}; open that file to get its copies"
            catalog.skip(f"<{rank.name}>", why)
    return catalog


def _adopt(catalog: Catalog, name: str, inner: Catalog) -> None:
    """File a pickled value's contents under its name."""

    def below(key: str, bare: str) -> str:
        return name if key == bare else f"{name}.{key}"

    for key, value in inner.metadata.items():
        catalog.note(below(key, "value"), value)
    for key, location in inner.tensors.items():
        catalog.add(below(key, "tensor"), location, inner.quantization.get(key))
    for key, reason in inner.skipped.items():
        catalog.skip(below(key, "tensor"), reason)
