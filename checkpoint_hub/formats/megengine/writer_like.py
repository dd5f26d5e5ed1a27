"""A dump with other weights. Shapes and types stay, so every byte but the tensors' own is copied as it is."""

import re
from collections.abc import Iterator

import numpy as np

from checkpoint_hub.engine.contents import Contents
from checkpoint_hub.engine.source import STREAM_BATCH, TensorSource
from checkpoint_hub.formats.megengine.dtypes import DTYPES
from checkpoint_hub.model.catalog import Catalog
from checkpoint_hub.model.errors import OptionError, UnsupportedTensorError
from checkpoint_hub.model.info import TensorInfo
from checkpoint_hub.model.locations import Decoded, Record, leaves
from checkpoint_hub.model.text import some
from checkpoint_hub.storage.blob import Blob
from checkpoint_hub.storage.sink import Sink

#: What MegEngine, or our reader, calls a tensor that has no module path.
_MADE_UP_NAME = re.compile(r".*[\[{<(:].*|const_\d+")


def _copy(blob: Blob, start: int, stop: int, sink: Sink) -> None:
    for at in range(start, stop, STREAM_BATCH):
        sink.write(blob.read(at, min(STREAM_BATCH, stop - at)))


class Template:
    def __init__(self, dump: TensorSource) -> None:
        self._dump, details = dump, dump.details
        if not isinstance(details, Catalog) or details.format != "megengine-graph" or not details.tensors:
            raise OptionError(
                f"like={details.name} is no whole MegEngine graph dump with tensors. Pass the URL of one."
            )

    @property
    def _catalog(self) -> Catalog:
        assert isinstance(self._dump.details, Catalog)
        return self._dump.details

    @property
    def operators(self) -> int:
        return sum(len(graph.operators) for graph in self._catalog.graphs())

    def _record(self, name: str) -> Record:
        return leaves([self._catalog.tensors[name]])[0].record

    def objection(self, info: TensorInfo) -> str | None:
        place = self._catalog.tensors.get(info.name)
        if place is None:
            return f"{self._catalog.name} has no tensor of that name"
        if (place.dtype, place.shape) != (info.dtype, info.shape):
            return f"it is {info.dtype} {info.shape}, and {self._catalog.name} has {place.dtype} {place.shape}"
        return None

    def has_scale_of(self, info: TensorInfo) -> bool:
        ours, theirs = info.quantization, self._catalog.quantization.get(info.name)
        if ours is None or theirs is None or not isinstance(ours.scale, float):
            return False
        return bool(np.float32(ours.scale) == theirs.scale and ours.zero_point == theirs.zero_point)

    def kept(self, contents: Contents, partial: bool, target: str) -> list[str]:
        """The tensors that get no new values. Unless `partial`, only shapes and lone numbers may be among them."""
        given = {info.name for info in contents.infos}
        kept = [self._dump.info(name) for name in self._dump.names() if name not in given]
        weights = [
            info.name
            for info in kept
            if not _MADE_UP_NAME.fullmatch(info.name) or info.quantization or (info.size > 1 and info.dtype != "int32")
        ]
        if weights and not partial:
            raise UnsupportedTensorError(
                f"Cannot write {target}: {some(weights)} of {self._catalog.name} would keep the old values. "
                "Give those too, or pass partial=True (--partial)."
            )
        return [info.name for info in kept]

    def write(self, contents: Contents, sink: Sink) -> None:
        blob = self._record(next(iter(self._dump.names()))).blob
        for info, pieces in contents.payloads(sorted(contents.infos, key=lambda info: self._record(info.name).offset)):
            record, place = self._record(info.name), self._catalog.tensors[info.name]
            _copy(blob, sink.position, record.offset, sink)
            sink.write_all([self._packed(info, place, pieces)] if isinstance(place, Decoded) else pieces)
        _copy(blob, sink.position, blob.size, sink)
        blob.confirm()

    def _packed(self, info: TensorInfo, place: Decoded, pieces: Iterator[memoryview]) -> bytes:
        """The catalog keeps only a way to unpack, so the low-bit type is the one whose packing that undoes."""
        values = np.frombuffer(b"".join(pieces), info.dtype)
        for kind in DTYPES.values():
            if kind.bits and kind.dtype == info.dtype:
                codes = np.zeros(256, np.uint8)
                codes[list(kind.values or range(1 << kind.bits))] = range(1 << kind.bits)
                rows = codes[values].reshape(-1, info.shape[-1] if kind.padded_rows else values.size, 1)
                bits = np.unpackbits(rows, axis=2, count=kind.bits, bitorder="little").reshape(len(rows), -1)
                packed = np.packbits(bits, axis=1, bitorder="little").reshape(-1)
                if packed.size == place.inputs[0].nbytes and np.array_equal(place.decode(packed).reshape(-1), values):
                    return packed.tobytes()
        raise UnsupportedTensorError(
            f"Tensor {info.name!r} has values that its low-bit type in {self._catalog.name} lacks. Quantise it again."
        )
