"""torch's containers from before the zip: the stream of pickles, and the tar."""

import struct
from typing import Any

from checkpoint_hub.formats._common.cursor import Cursor
from checkpoint_hub.formats._common.pickled.machine import Unpickler
from checkpoint_hub.formats._common.pickled.objects import PickledObjects
from checkpoint_hub.formats._common.pickled.tensors import Storage, storage_type, view
from checkpoint_hub.formats._common.pickled.values import as_shape
from checkpoint_hub.formats.backend import Context
from checkpoint_hub.model.catalog import Catalog
from checkpoint_hub.model.dtypes import ITEMSIZE
from checkpoint_hub.model.locations import Location, Record

_COUNT = struct.Struct("<q")
_RANK = struct.Struct("<i4x")


def _whole(file: Context, storage_class: Any, offset: int, count: int) -> Storage:
    # These files are little-endian on every machine.
    kind, dtype = storage_type(storage_class)
    if dtype is None:
        raise file.unsupported(f"a legacy torch file with a {kind!r} storage", "Save it again in torch's zip format.")
    return Storage(kind, dtype, file.record(offset, int.__mul__(count, ITEMSIZE[dtype])))


def _window(storage: Storage, offset: int) -> Storage:
    return Storage(
        storage.kind, storage.dtype, storage.record, False, int.__mul__(offset, ITEMSIZE[storage.dtype or "uint8"])
    )


def _key(value: Any) -> str:
    if type(value) not in (str, int):
        raise ValueError("a storage's key is neither text nor a number")
    return str(value)


def describe_stream(file: Context) -> Catalog:
    cursor = Cursor(file)
    unpickler = Unpickler(cursor)
    _magic, _version, _machine, root, keys = (unpickler.load() for _ in range(5))
    declared = {_key(ref.id[2]): ref.id for ref in unpickler.persistent if ref.id[0] == "storage"}
    storages: dict[str, Storage] = {}
    counts: dict[Record, bytes] = {}

    def check_counts(records: list[Record]) -> None:
        """Each storage's length is stored twice, the only check that this format allows."""
        stored = file.blob.read_ranges([(record.offset - _COUNT.size, _COUNT.size) for record in records])
        if stored != [counts[record] for record in records]:
            raise file.corrupt("a storage's length is not the one that its pickle gives")
        for record in records:
            record.locate = None

    position = cursor.position
    for key in map(_key, keys):
        _, storage_class, _, _, count, *_ = declared[key]
        storages[key] = storage = _whole(file, storage_class, position + _COUNT.size, count)
        position = storage.record.offset + storage.record.size
        counts[storage.record] = _COUNT.pack(count)
    # If the lengths add up to the file's, they are right, and need not be fetched.
    if position != file.size:
        for record in counts:
            record.locate = check_counts

    def storage_of(identifier: Any) -> Storage:
        storage, window = storages[_key(identifier[2])], identifier[5] if len(identifier) > 5 else None
        return _window(storage, window[1]) if window else storage

    catalog = Catalog()
    PickledObjects(file, catalog, storage_of).flatten(root, cursor.position - unpickler.stored_bytes)
    catalog.skip_rest(file.size - position)
    return catalog


def describe_tar(file: Context) -> Catalog:
    from checkpoint_hub.storage.archives import tar_folder

    members = tar_folder(file.blob, file.scope.access)
    if not {"storages", "tensors", "pickle"} <= set(members.entries("") or ()):
        raise file.corrupt("its tar lacks one of the members storages, tensors and pickle")
    storages = _tar_storages(file.within(members.blob("storages")))
    objects: dict[str, Storage | Location] = {
        **storages,
        **_tar_tensors(file.within(members.blob("tensors")), storages),
    }
    inner, catalog = file.within(members.blob("pickle")), Catalog()
    root = Unpickler(Cursor(inner)).load()
    PickledObjects(inner, catalog, lambda key: objects[_key(key)]).flatten(root, inner.size)
    return catalog


def _tar_storages(file: Context) -> dict[str, Storage]:
    cursor, storages = Cursor(file), {}
    load = Unpickler(cursor).load
    for _ in range(load()):
        key, _, storage_class = load()
        (count,) = cursor.unpack(_COUNT)
        storages[_key(key)] = storage = _whole(file, storage_class, cursor.position, count)
        cursor.skip(storage.record.size)
    for key, root, offset, _ in load():
        storages[_key(key)] = _window(storages[_key(root)], offset)
    return storages


def _tar_tensors(file: Context, storages: dict[str, Storage]) -> dict[str, Location]:
    cursor = Cursor(file)
    load = Unpickler(cursor).load
    tensors: dict[str, Location] = {}
    for _ in range(load()):
        key, storage_key, _ = load()
        (rank,) = cursor.unpack(_RANK)
        file.limits.check("max_rank", rank, file.name, "the rank of a tensor")
        *layout, offset = cursor.unpack(struct.Struct(f"<{2 * rank + 1}q"))
        tensors[_key(key)] = view(storages[_key(storage_key)], offset, as_shape(layout[:rank]), as_shape(layout[rank:]))
    return tensors
