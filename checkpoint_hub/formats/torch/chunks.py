"""Where the values of a distributed checkpoint's chunks lie. Each chunk is a small torch file inside a larger one."""

import struct
from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from checkpoint_hub.formats.backend import Context
from checkpoint_hub.model.errors import parsing
from checkpoint_hub.model.locations import Location, Record, Shape, Strided
from checkpoint_hub.storage.blob import KIB, Blob, SliceBlob
from checkpoint_hub.storage.parallel import run_all

#: Follows a zip member: a signature, its CRC, and the start of its sizes.
_DESCRIPTOR = struct.Struct("<4sI8s")
_LONGEST_PREAMBLE = 4 * KIB


class Chunk(Struct, eq=False):
    name: str
    dtype: str
    shape: Shape
    shard: Blob
    offset: int
    size: int


def locate(file: Context, chunks: list[Chunk]) -> list[Location]:
    """Chunks that are alike differ only in their values and CRC, so one of each kind is parsed."""
    found: dict[Chunk, Location] = {}

    def parse(some: list[Chunk]) -> None:
        found.update(zip(some, run_all(lambda one: _parsed(file, one), some, file.blob.waiting_threads), strict=True))

    kinds: defaultdict[tuple[Blob, int, str, Shape], list[Chunk]] = defaultdict(list)
    for chunk in chunks:
        kinds[chunk.shard, chunk.size, chunk.dtype, chunk.shape].append(chunk)
    with parsing(file.name, "a chunk"):
        parse([alike[0] for alike in kinds.values()])
        for alike in kinds.values():
            if len(alike) > 1 and isinstance(first := found[alike[0]], Strided):
                found.update(_twins(alike, first))
        parse([chunk for chunk in chunks if chunk not in found])
    return [found[chunk] for chunk in chunks]


def _parsed(file: Context, chunk: Chunk) -> Location:
    inner = file.within(SliceBlob(chunk.shard, chunk.offset, chunk.size, chunk.shard.name))
    tensors = file.describe(inner).tensors
    found = tensors.get("tensor") or tensors.get(chunk.name)
    if found is None or (found.dtype, found.shape) != (chunk.dtype, chunk.shape):
        raise inner.corrupt(f"a chunk of tensor {chunk.name!r} is not what the .metadata file says")
    if isinstance(found, Strided) and found.record.blob is inner.blob and not found.record.locate:
        # As a run of the shard itself, it can share a request with its neighbours.
        inner.blob.check_range(found.record.offset, found.record.size, f"tensor {chunk.name!r}")
        return replace(found, record=replace(found.record, blob=chunk.shard, offset=chunk.offset + found.record.offset))
    return found


def _twins(chunks: list[Chunk], view: Strided) -> Iterator[tuple[Chunk, Strided]]:
    """`view` is the first chunk's. Those whose bytes around the values are the same have the same layout."""
    shard, record = chunks[0].shard, view.record
    start = record.offset - chunks[0].offset
    stop = start + record.size
    if record.blob is not shard or start > _LONGEST_PREAMBLE or stop + _DESCRIPTOR.size > chunks[0].size:
        return
    frames = shard.read_ranges(
        [span for chunk in chunks for span in ((chunk.offset, start), (chunk.offset + stop, _DESCRIPTOR.size))]
    )
    mark, crc, sizes = _DESCRIPTOR.unpack(frames[1])
    if mark != b"PK\7\x08" or crc != (record.checksum or 0):
        return
    for chunk, preamble, descriptor in zip(chunks, frames[::2], frames[1::2], strict=True):
        own_mark, crc, own_sizes = _DESCRIPTOR.unpack(descriptor)
        if (preamble, own_mark, own_sizes) == (frames[0], mark, sizes):
            own = Record(shard, chunk.offset + start, record.size, None if record.checksum is None else crc)
            yield chunk, replace(view, record=own)
