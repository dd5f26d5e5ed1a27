"""Writes the zip of `torch.save`: a flat OrderedDict that needs nothing beyond `weights_only=True`."""

import pickle
from functools import lru_cache
from typing import Any

import numpy as np

from checkpoint_hub.engine.contents import Contents
from checkpoint_hub.formats._common.pickled.tensors import STORAGE_DTYPES
from checkpoint_hub.formats._common.pickled.writer import (
    ORDERED_DICT,
    Memo,
    call,
    fits_state_dict,
    literal,
    named,
    state_dict_end,
    tuple_of,
)
from checkpoint_hub.formats.writers import JsonIndex, Writer
from checkpoint_hub.model.dtypes import ITEMSIZE
from checkpoint_hub.model.info import Quantization, TensorInfo
from checkpoint_hub.model.locations import Shape, c_strides
from checkpoint_hub.storage.sink import Sink
from checkpoint_hub.storage.zip_writer import ALIGNMENT, ZipWriter

#: Storage classes by dtype. The reader's table has the plain class of each dtype first.
_TYPED = {dtype: kind for kind, dtype in reversed(STORAGE_DTYPES.items())} | {"bool": "Bool", "bfloat16": "BFloat16"}
_QUANTIZED = {STORAGE_DTYPES[kind]: kind for kind in ("QInt8", "QUInt8", "QInt32")}
_UNTYPED = (
    "uint16", "uint32", "uint64",
    "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu",
)  # fmt: skip
_FOLDER = "archive/"
_STORAGE, _CPU = literal("storage"), literal("cpu")
_number = lru_cache(maxsize=4096)(literal)


@lru_cache(maxsize=4096)
def _geometry(shape: Shape) -> bytes:
    """Offset, size and strides. torch counts an empty axis as 1 in strides."""
    return literal(0) + literal(shape) + literal(c_strides(tuple(size or 1 for size in shape)))


class _StateDict:
    """The pickle, and the storages that it refers to. Their keys count up in the order of first use."""

    def __init__(self) -> None:
        self._memo = Memo()
        self._keys: dict[str, int] = {}
        #: By key: the bytes of a scale or zero point, or None for the next of the checkpoint's own tensors.
        self.storages: list[bytes | None] = []

    def _new_storage(self, data: bytes | None) -> int:
        self.storages.append(data)
        return len(self.storages) - 1

    def tensor(self, info: TensorInfo) -> bytes:
        owner = info.tied_to or info.name
        if owner not in self._keys:
            self._keys[owner] = self._new_storage(None)
        return self._rebuild(info, self._keys[owner])

    def _rebuild(self, info: TensorInfo, key: int) -> bytes:
        once, how = self._memo.once, info.quantization
        kind = (_QUANTIZED if how else _TYPED).get(info.dtype)
        version = "qtensor" if how else "tensor_v2" if kind else "tensor_v3"
        function = once(named("torch._utils", f"_rebuild_{version}"))
        storage = tuple_of(
            once(_STORAGE),
            once(named("torch", f"{kind}Storage") if kind else named("torch.storage", "UntypedStorage")),
            literal(str(key)),
            once(_CPU),
            _number(info.size if kind else info.size * ITEMSIZE[info.dtype]),
        )
        return call(
            function,
            storage + pickle.BINPERSID,
            _geometry(info.shape),
            self._parameters(how) if how else b"",
            pickle.NEWFALSE,
            once(named("collections", "OrderedDict")) + pickle.EMPTY_TUPLE + pickle.REDUCE,
            b"" if kind else once(named("torch", info.dtype)),
        )

    def _parameters(self, how: Quantization) -> bytes:
        scales, zeros = np.broadcast_arrays(np.asarray(how.scale, np.float64), np.asarray(how.zero_point))
        if how.axis is None:
            return tuple_of(named("torch", "per_tensor_affine"), literal(float(scales)), literal(int(zeros)))
        fractional = zeros.dtype.kind == "f"
        arrays = scales.astype("f4" if fractional else "f8"), zeros.astype("f4" if fractional else "i8")
        tensors = [
            self._rebuild(TensorInfo("", array.dtype.name, array.shape), self._new_storage(array.tobytes()))
            for array in arrays
        ]
        return tuple_of(named("torch", "per_channel_affine"), *tensors, literal(how.axis))


class TorchWriter(Writer):
    dtypes = (*_TYPED, *_UNTYPED)
    keeps_ties = True

    def keeps_scale(self, info: TensorInfo) -> bool:
        how = info.quantization
        if how is None or how.scale is None or info.dtype not in _QUANTIZED:
            return False
        return how.axis is not None or how.zero_point == np.round(how.zero_point)

    def keeps_value(self, key: str, value: Any) -> bool:
        return fits_state_dict(key, value)

    def layout(self, name: str) -> JsonIndex:
        return JsonIndex(name)

    def write(self, contents: Contents, sink: Sink) -> dict[str, int]:
        state, archive = _StateDict(), ZipWriter(sink)

        def add(name: str, data: bytes) -> None:
            archive.add(_FOLDER + name, [data], len(data))

        items = b"".join(literal(info.name) + state.tensor(info) + pickle.SETITEM for info in contents.infos)
        add(
            "data.pkl",
            pickle.PROTO + b"\2" + ORDERED_DICT + items + state_dict_end(contents.metadata, contents.entries),
        )
        add(".format_version", b"1")
        add(".storage_alignment", b"%d" % ALIGNMENT)
        add("byteorder", b"little")
        payloads = contents.payloads(contents.untied)
        for key, parameters in enumerate(state.storages):
            if parameters is None:
                info, pieces = next(payloads)
                archive.add(f"{_FOLDER}data/{key}", pieces, info.nbytes)
            else:
                add(f"data/{key}", parameters)
        next(payloads, None)
        add("version", b"3\n")
        archive.finish()
        return JsonIndex.sizes(contents)
