"""The v2 tensor bundle: `P.index` is a table of entries that point into `P.data-*` files."""

import posixpath
import struct
from functools import cache, partial
from math import prod

from checkpoint_hub.formats._common.decoding import strings
from checkpoint_hub.formats._common.wire import varint
from checkpoint_hub.formats._messages.tensorflow_pb2 import BundleEntry, BundleHeader, TensorShape
from checkpoint_hub.formats.backend import Context
from checkpoint_hub.formats.tensorflow.labels import OBJECT_GRAPH, labels
from checkpoint_hub.formats.tensorflow.slices import DTYPES, slice_box, slice_key, why_no_array
from checkpoint_hub.formats.tensorflow.table import Table, masked, unmasked
from checkpoint_hub.model.catalog import Catalog
from checkpoint_hub.model.dtypes import ITEMSIZE, Array
from checkpoint_hub.model.locations import Decoded, Location, Record, Shape, Strided, assemble, raw_bytes
from checkpoint_hub.storage.checksums import mismatch, updater

_MOST_SHARDS = 99_999


def data_file(prefix: str, shard: int, shards: int) -> str:
    return f"{prefix}.data-{shard:05d}-of-{shards:05d}"


def string_checksums(lengths: list[int], text: bytes | memoryview, order: str = "<") -> tuple[bytes, int]:
    """The checksum that follows the lengths, and the entry's. Both cover the lengths as integers, not as stored."""
    crc32c = updater("crc32c")
    codes = f"{len(lengths)}I" if max(lengths, default=0) < 1 << 32 else "".join("IQ"[n >= 1 << 32] for n in lengths)
    crc = crc32c(struct.pack(order + codes, *lengths), 0)
    stored = struct.pack(f"{order}I", masked(crc))
    return stored, masked(crc32c(text, crc32c(stored, crc)))


def _decode_strings(name: str, file: str, count: int, order: str, crc: int | None, stored: Array) -> Array:
    data, lengths, at = stored.tobytes(), [], 0
    for _ in range(count):
        length, at = varint(data, at)
        lengths.append(length)
    at += 4
    if crc is not None and string_checksums(lengths, memoryview(data)[at:], order) != (data[at - 4 : at], crc):
        raise mismatch(file, f"tensor {name!r}", "crc32c")
    if at + sum(lengths) != len(data):
        raise ValueError("the lengths of its strings do not add up")
    return strings(data[at : (at := at + length)] for length in lengths)


def describe(file: Context) -> Catalog:
    table = Table(file).items()
    header = BundleHeader.FromString(table.pop(b""))
    if header.version.min_consumer > 1:
        raise file.unsupported(f"a bundle of version {header.version.min_consumer}", "Upgrade checkpoint-hub.")
    if not 0 < header.num_shards <= _MOST_SHARDS:
        raise file.corrupt(f"it claims {header.num_shards} shards")
    prefix, big_endian = posixpath.basename(file.path).removesuffix(".index"), header.endianness == 1
    shards = [file.companion(data_file(prefix, shard, header.num_shards)).blob for shard in range(header.num_shards)]

    @cache
    def layout(encoded: bytes) -> tuple[Shape, int]:
        shape = tuple(dim.size for dim in TensorShape.FromString(encoded).dim)
        file.limits.check("max_rank", len(shape), file.name, "the rank of a tensor")
        return shape, prod(shape)

    def stored(name: str, entry: BundleEntry, dtype: str) -> Location:
        (shape, count), size, blob = layout(entry.shape), entry.size, shards[entry.shard_id]
        if dtype == "bytes":
            crc = entry.crc32c if file.verify else None
            decode = partial(_decode_strings, name, blob.name, count, ">" if big_endian else "<", crc)
            return Decoded(dtype, shape, (raw_bytes(Record(blob, entry.offset, size)),), decode, checks=file.verify)
        if size != count * ITEMSIZE[dtype]:
            raise file.corrupt(f"the {size:,} bytes of tensor {name!r} do not fit its shape and dtype")
        return Strided(
            dtype, shape, Record(blob, entry.offset, size, unmasked(entry.crc32c), "crc32c"), 0, None, big_endian
        )

    def sliced(key: bytes, name: str, entry: BundleEntry, dtype: str) -> Location:
        shape, boxes = layout(entry.shape)[0], []
        for piece in entry.slices:
            part = BundleEntry.FromString(table[slice_key(key, piece.extent)])
            origin, size = slice_box(piece.extent, shape)
            boxes.append((origin, stored(name, part, DTYPES[part.dtype])))
            if boxes[-1][1].shape != size:
                raise file.corrupt(f"a slice of tensor {name!r} has the wrong shape")
        return assemble(dtype, shape, boxes)

    catalog, parse = Catalog(), BundleEntry.FromString
    for key, value in table.items():
        if key[0]:  # The keys of slices start with 0.
            name, entry = key.decode("utf-8", "surrogateescape"), parse(value)
            if dtype := DTYPES.get(entry.dtype):
                catalog.tensors[name] = sliced(key, name, entry, dtype) if entry.slices else stored(name, entry, dtype)
            else:
                catalog.skip(name, why_no_array(entry.dtype))
    if graph := catalog.tensors.pop(OBJECT_GRAPH, None):
        catalog.labels = file.lazily("its object graph", partial(labels, file, graph, catalog.tensors))
    return catalog
