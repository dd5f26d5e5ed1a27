"""V1 checkpoints: tables whose values are messages with the numbers inside."""

import posixpath
import re
from bisect import bisect_left
from functools import partial

from checkpoint_hub.formats._common.decoding import strings, varints
from checkpoint_hub.formats._common.wire import fields
from checkpoint_hub.formats._messages.tensorflow_pb2 import SavedSlices
from checkpoint_hub.formats.backend import Context
from checkpoint_hub.formats.tensorflow.slices import DTYPES, slice_box, slice_key, why_no_array
from checkpoint_hub.formats.tensorflow.table import Table
from checkpoint_hub.model.catalog import Catalog
from checkpoint_hub.model.dtypes import Array, numpy_dtype
from checkpoint_hub.model.locations import Decoded, Location, Shape, assemble, raw_bytes
from checkpoint_hub.storage.parallel import run_all

_SHARD = re.compile(r"(.*)-\d{5}-of-(\d{5})")
#: The field of a TensorProto that holds each dtype's values. All other integers are in field 7.
_FIXED_FIELDS = {"float32": 5, "float64": 6, "complex64": 9, "complex128": 12}
_VARINT_FIELDS = {"int64": 10, "bool": 11, "float16": 13, "bfloat16": 13, "uint32": 16, "uint64": 17}
_STRING_FIELD, _SLICE_FIELD, _TENSOR_FIELD = 8, 2, 3


def _entries(table: Table, block: Array) -> Array:
    """A block's values by key, as one object. It is a step of its own because a block can hold thousands of tensors."""
    import numpy as np

    return np.array(dict(table.entries(block.data)), object)


def _decode(key: bytes, dtype: str, entries: Array) -> Array:
    import numpy as np

    from checkpoint_hub.engine.buffers import copied

    value = memoryview(entries.item()[key])
    tensor = next(fields(next(fields(value, _SLICE_FIELD)), _TENSOR_FIELD), memoryview(b""))
    if dtype == "bytes":
        return strings(map(bytes, fields(tensor, _STRING_FIELD)))
    data = next(fields(tensor, _FIXED_FIELDS.get(dtype) or _VARINT_FIELDS.get(dtype, 7)), memoryview(b""))
    return (
        copied(np.frombuffer(data, np.uint8)).view(numpy_dtype(dtype))
        if dtype in _FIXED_FIELDS
        else varints(data, dtype)
    )


def _slices(file: Context) -> list[tuple[bytes, int, Shape, list[tuple[Shape, Location]]]]:
    """For each tensor of one shard: its name, dtype number, full shape and the boxes that are here."""
    table = Table(file)
    separators = [key for key, _ in table.blocks]
    stored, parse = [raw_bytes(file.record(*handle)) for _, handle in table.blocks], partial(_entries, table)
    blocks = [Decoded("bytes", (), (block,), parse, checks=file.verify) for block in stored]
    found = []
    for tensor in SavedSlices.FromString(table.first_value()).meta.tensor:
        shape = tuple(dim.size for dim in tensor.shape.dim)
        boxes: list[tuple[Shape, Location]] = []
        for piece in tensor.slice if (dtype := DTYPES.get(tensor.dtype)) else ():
            assert dtype
            key, (origin, size) = slice_key(tensor.name, piece.extent), slice_box(piece.extent, shape)
            block = blocks[bisect_left(separators, key)]
            boxes.append((origin, Decoded(dtype, size, (block,), partial(_decode, key, dtype))))
        found.append((tensor.name, tensor.dtype, shape, boxes))
    return found


def describe(file: Context) -> Catalog:
    # One shard reads as a whole checkpoint with tensors missing, so its name has to tell that there are more.
    own, shards = posixpath.basename(file.path), [file]
    if found := _SHARD.fullmatch(own):
        names = (f"{found[1]}-{shard:05d}-of-{found[2]}" for shard in range(int(found[2])))
        shards = [file if name == own else file.companion(name) for name in names]
    tensors: dict[tuple[bytes, int, Shape], list[tuple[Shape, Location]]] = {}
    for listing in run_all(_slices, shards, file.blob.waiting_threads):
        for key, dtype, shape, boxes in listing:
            tensors.setdefault((key, dtype, shape), []).extend(boxes)
    catalog = Catalog()
    for (key, dtype, shape), boxes in tensors.items():
        name = key.decode(errors="surrogateescape")
        if dtype in DTYPES:
            catalog.add(name, assemble(DTYPES[dtype], shape, boxes))
        else:
            catalog.skip(name, why_no_array(dtype))
    return catalog
