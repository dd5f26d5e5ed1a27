"""Writes what `megengine.save` does for a state dict: an OrderedDict of numpy arrays, in protocol 4."""

import pickle
from typing import Any

from checkpoint_hub.engine.contents import Contents
from checkpoint_hub.formats._common.numpy_writer import NUMPY_DTYPES, megengine_scale_type
from checkpoint_hub.formats._common.pickled.writer import (
    ORDERED_DICT,
    Memo,
    call,
    fits_state_dict,
    literal,
    named,
    state_dict_end,
)
from checkpoint_hub.formats.writers import Writer
from checkpoint_hub.model.dtypes import numpy_dtype
from checkpoint_hub.model.info import TensorInfo
from checkpoint_hub.storage.sink import Sink

#: numpy 1 has only this spelling, and numpy 2 keeps it for pickles.
_RECONSTRUCT = named("numpy.core.multiarray", "_reconstruct")
_NO_SHAPE_YET = literal((0,)) + pickle.SHORT_BINBYTES + b"\1b"


def _dtype(info: TensorInfo) -> bytes:
    code = numpy_dtype(info.dtype).str
    state: tuple[Any, ...] = (3, code[0], None, None, None, -1, -1, 0)
    if how := info.quantization:
        mark = {"name": megengine_scale_type(info), "scale": how.scale}
        state = (4, *state[1:], {"mgb_dtype": mark | ({"zero_point": how.zero_point} if info.dtype == "uint8" else {})})
    return (
        call(named("numpy", "dtype"), literal(code[1:]), pickle.NEWFALSE, pickle.NEWTRUE)
        + literal(state)
        + pickle.BUILD
    )


class PickleWriter(Writer):
    dtypes = NUMPY_DTYPES
    keeps_ties = True

    def keeps_scale(self, info: TensorInfo) -> bool:
        return megengine_scale_type(info) is not None

    def keeps_value(self, key: str, value: Any) -> bool:
        return fits_state_dict(key, value)

    def write(self, contents: Contents, sink: Sink) -> None:
        memo, payloads = Memo(), contents.payloads(contents.untied)
        owners = {info.tied_to for info in contents.infos}
        sink.write(pickle.PROTO + b"\4" + ORDERED_DICT)
        for info in contents.infos:
            sink.write(literal(info.name))
            if info.tied_to is None:
                sink.write(call(memo.once(_RECONSTRUCT), memo.once(named("numpy", "ndarray")), _NO_SHAPE_YET))
                sink.write(pickle.MARK + literal(1) + literal(info.shape) + memo.once(_dtype(info)) + pickle.NEWFALSE)
                sink.write(pickle.BINBYTES8 + info.nbytes.to_bytes(8, "little"))
                sink.write_all(next(payloads)[1])
                sink.write(pickle.TUPLE + pickle.BUILD + (memo.put(info.name) if info.name in owners else b""))
            else:
                sink.write(memo.get(info.tied_to))
            sink.write(pickle.SETITEM)
        next(payloads, None)
        sink.write(state_dict_end(contents.metadata, contents.entries))
