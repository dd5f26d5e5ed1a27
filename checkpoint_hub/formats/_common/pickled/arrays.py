"""numpy arrays and scalars in a pickle."""

from math import prod
from typing import Any

from checkpoint_hub.formats._common.decoding import inline
from checkpoint_hub.formats._common.numpy_layout import NoArray, fortran_order, numpy_tensor
from checkpoint_hub.formats._common.pickled.machine import Call, Global, Stored
from checkpoint_hub.formats._common.pickled.values import as_dict, as_shape, short_name
from checkpoint_hub.formats.backend import Context
from checkpoint_hub.model.dtypes import ITEMSIZE, Array, numpy_dtype
from checkpoint_hub.model.info import Quantization
from checkpoint_hub.model.locations import Decoded, Location, Record, Shape, Strided, raw_bytes

#: MegEngine's own dtypes. In a pickle each low-bit element has a byte to itself.
_MEGENGINE_DTYPES = {"pybfloat16": "bfloat16", "pyintb1": "int8", "pyintb2": "int8", "pyintb4": "int8"}


def numpy_function(call: Call) -> str:
    """The function's name if it is numpy's, which has moved between modules."""
    return short_name(call.function) if call.path.startswith(("numpy.core.", "numpy._core.")) else ""


def _type_code(dtype: Call) -> str:
    code, order = dtype.args[0], dtype.state[1] if dtype.state else ""
    if type(code) is Global:
        code = _MEGENGINE_DTYPES.get(short_name(code), short_name(code))
    if type(code) is not str or type(order) is not str or (dtype.state and dtype.state[3] is not None):
        raise NoArray("its numpy dtype is a structure")
    return order + code


def quantization_of(dtype: Call) -> Quantization | None:
    """MegEngine keeps the scale in the dtype's metadata."""
    mark = as_dict(as_dict(dtype.state[8]).get("mgb_dtype")) if dtype.state and len(dtype.state) > 8 else {}
    return Quantization(float(mark["scale"]), int(mark.get("zero_point", 0))) if "scale" in mark else None


def payload(value: Any) -> Any:
    """Protocol 2 has no bytes, so it spells them as a call on latin-1 text."""
    for _ in range(2):
        if type(value) is Call and value.path in ("_codecs.encode", "builtins.bytes", "builtins.bytearray"):
            value = value.args[0] if value.args else b""
    return value.encode("latin-1") if type(value) is str else value


def bytes_record(value: Any, file: Context) -> Record:
    data = payload(value)
    if type(data) is Stored:
        data = latin1(file.read(data.record.offset, data.record.size)) if data.text else data.record
    if type(data) not in (bytes, Record):
        raise ValueError("an array has no bytes")
    return data if isinstance(data, Record) else inline(data, file.name, file.blob.has_checksum)


def latin1(text: Any) -> bytes:
    return str(text, "utf-8").encode("latin-1")


def array_parts(call: Call) -> tuple[Call, Shape, Shape | None, Any]:
    """An array's dtype, shape, order of axes and data."""
    if numpy_function(call) == "_reconstruct":
        shape, dtype, is_fortran, data = call.state[-4:]
        return dtype, as_shape(shape), fortran_order(as_shape(shape)) if is_fortran else None, data
    if numpy_function(call) == "scalar":
        return call.args[0], (), None, call.args[1]
    data, dtype, stored_shape, order, *more = call.args
    shape = as_shape(stored_shape)
    if order == "K":
        axes = as_shape(more[0])
        if sorted(axes) != list(range(len(shape))):
            raise ValueError("an array's axis order is no permutation")
        return dtype, tuple(shape[axis] for axis in axes), axes, data
    return dtype, shape, fortran_order(shape) if order == "F" else None, data


def array_of(shape: Any, dtype: Any, is_fortran: Any, data: Any) -> Call:
    """As numpy itself would have pickled it."""
    return Call(Global("numpy.core.multiarray._reconstruct"), (), (shape, dtype, is_fortran, data))


def masked_parts(call: Call) -> list[tuple[str, Call]]:
    _, shape, dtype, is_fortran, data, mask, _ = call.state
    # A structure has a flag for each field, so its mask is refused along with it.
    flags = Call(Global("numpy.dtype"), ("b1",)) if dtype.state[3] is None else dtype
    return [("data", array_of(shape, dtype, is_fortran, data)), ("mask", array_of(shape, flags, is_fortran, mask))]


def array_location(call: Call, file: Context, uint16_as: str = "uint16") -> Location:
    dtype, shape, order, data = array_parts(call)
    code = _type_code(dtype)
    code = code[0] + uint16_as if code[1:] == "u2" else code
    text = payload(data)
    if type(text) is not Stored or not text.text or code[1:2] in "SUV":
        return numpy_tensor(code, shape, order, bytes_record(data, file))
    # Until it is decoded, the text's length says little about the array's.
    width = ITEMSIZE[numpy_tensor(code, (0,), None, Record(file.blob, 0, 0)).dtype]
    layout = numpy_tensor(code, shape, order, Record(file.blob, 0, prod(shape) * width))
    assert isinstance(layout, Strided)

    def decode(encoded: Array) -> Array:
        import numpy as np

        from checkpoint_hub.engine.buffers import copied

        raw = latin1(encoded.data)
        if len(raw) != layout.nbytes:
            raise ValueError("its bytes do not fit its shape")
        strides = layout.strides and [stride * width for stride in layout.strides]
        array = copied(np.ndarray(shape, numpy_dtype(layout.dtype), raw, 0, strides))
        return array.byteswap(inplace=True) if layout.big_endian else array

    return Decoded(layout.dtype, shape, (raw_bytes(text.record),), decode)
