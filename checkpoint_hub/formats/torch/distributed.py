"""`torch.distributed.checkpoint` folders: `.metadata` lists chunks, each a small torch file inside a larger one."""

from functools import partial
from operator import index
from typing import Any

from checkpoint_hub.formats._common.cursor import Cursor
from checkpoint_hub.formats._common.numpy_layout import NoArray
from checkpoint_hub.formats._common.pickled.machine import Unpickler
from checkpoint_hub.formats._common.pickled.tensors import dtype_named
from checkpoint_hub.formats._common.pickled.values import as_dict, as_shape, attributes
from checkpoint_hub.formats.backend import Context
from checkpoint_hub.formats.torch.chunks import Chunk, locate
from checkpoint_hub.model.catalog import Catalog
from checkpoint_hub.model.locations import Deferred, Location, Shape, assemble
from checkpoint_hub.storage.blob import Blob, SliceBlob
from checkpoint_hub.storage.parallel import run_all


def describe_distributed(file: Context) -> Catalog:
    metadata, catalog = attributes(Unpickler(Cursor(file)).load()), Catalog()
    places: dict[tuple[str, Shape | None], dict[str, Any]] = {}
    for address, storage in as_dict(metadata["storage_data"]).items():
        key = attributes(address)
        origin = None if key.get("offset") is None else as_shape(key["offset"])
        places[str.__str__(key["fqn"]), origin] = attributes(storage)
    shards = {
        path: file.sibling(path).blob for path in {str.__str__(place["relative_path"]) for place in places.values()}
    }

    def stored(name: str, origin: Shape | None) -> tuple[Blob, int, int]:
        place = places[name, origin]
        if place.get("transform_descriptors"):
            raise NoArray("it was saved through an extension, such as compression")
        return shards[place["relative_path"]], index(place["offset"]), index(place["length"])

    find = partial(locate, file)
    values: dict[str, Context] = {}
    for name, entry in as_dict(metadata["state_dict_metadata"]).items():
        tensor = attributes(entry)
        try:
            if "chunks" not in tensor:
                shard, offset, size = stored(name, None)
                values[name] = file.within(SliceBlob(shard, offset, size, shard.name))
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
                        (origin, Deferred(dtype, shape, find, Chunk(name, dtype, shape, *stored(name, origin))))
                    )
            catalog.add(name, assemble(dtype, as_shape(tensor["size"]), boxes))
        except NoArray as reason:
            catalog.skip(name, str(reason))
    for name, inner in zip(
        values, run_all(file.describe, list(values.values()), file.blob.waiting_threads), strict=True
    ):
        _adopt(catalog, name, inner)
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
