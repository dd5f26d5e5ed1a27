"""`torch.distributed.checkpoint` folders: `.metadata` lists chunks, each a small torch file inside a larger one."""

from typing import Any, NamedTuple

from checkpoint_hub.formats._common.cursor import Cursor
from checkpoint_hub.formats._common.numpy_layout import NoArray
from checkpoint_hub.formats._common.pickled.machine import Unpickler
from checkpoint_hub.formats._common.pickled.tensors import dtype_named
from checkpoint_hub.formats._common.pickled.values import as_dict, as_shape, attributes
from checkpoint_hub.formats.backend import Context
from checkpoint_hub.model.catalog import Catalog
from checkpoint_hub.model.errors import parsing
from checkpoint_hub.model.locations import Deferred, Location, Shape, assemble
from checkpoint_hub.storage.blob import SliceBlob
from checkpoint_hub.storage.parallel import run_all


class _Chunk(NamedTuple):
    name: str
    file: Context
    expected: Location


def describe_distributed(file: Context) -> Catalog:
    metadata, catalog = attributes(Unpickler(Cursor(file)).load()), Catalog()
    places: dict[tuple[str, Shape | None], dict[str, Any]] = {}
    for index, storage in as_dict(metadata["storage_data"]).items():
        key = attributes(index)
        places[str.__str__(key["fqn"]), None if key.get("offset") is None else as_shape(key["offset"])] = attributes(
            storage
        )
    shards = {
        path: file.sibling(path).blob for path in {str.__str__(place["relative_path"]) for place in places.values()}
    }

    def stored(name: str, origin: Shape | None) -> Context:
        place = places[name, origin]
        if place.get("transform_descriptors"):
            raise NoArray("it was saved through an extension, such as compression")
        shard = shards[place["relative_path"]]
        return file.within(SliceBlob(shard, place["offset"] + 0, place["length"] + 0, shard.name))

    def locate(chunks: list[_Chunk]) -> list[Location]:
        with parsing(file.name, "a chunk"):
            return run_all(lambda chunk: _chunk_location(file, chunk), chunks, file.blob.waiting_threads)

    values: dict[str, Context] = {}
    for name, entry in as_dict(metadata["state_dict_metadata"]).items():
        tensor = attributes(entry)
        try:
            if "chunks" not in tensor:
                values[name] = stored(name, None)
                continue
            properties = tensor["properties"]
            dtype = dtype_named(
                properties.state[0] if type(properties.state) is tuple else attributes(properties)["dtype"]
            )
            boxes: list[tuple[Shape, Location]] = []
            for chunk in map(attributes, tensor["chunks"]):
                origin, shape = as_shape(chunk["offsets"]), as_shape(chunk["sizes"])
                if 0 not in shape:
                    boxes.append(
                        (
                            origin,
                            Deferred(dtype, shape, locate, _Chunk(name, stored(name, origin), Location(dtype, shape))),
                        )
                    )
            catalog.add(name, assemble(dtype, as_shape(tensor["size"]), boxes))
        except NoArray as reason:
            catalog.skip(name, str(reason))
    for name, inner in zip(
        values, run_all(file.describe, list(values.values()), file.blob.waiting_threads), strict=True
    ):
        _adopt(catalog, name, inner)
    return catalog


def _chunk_location(file: Context, chunk: _Chunk) -> Location:
    tensors = file.describe(chunk.file).tensors
    found = tensors.get("tensor") or tensors.get(chunk.name)
    if found is None or (found.dtype, found.shape) != (chunk.expected.dtype, chunk.expected.shape):
        raise chunk.file.corrupt(f"a chunk of tensor {chunk.name!r} is not what the .metadata file says")
    return found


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
