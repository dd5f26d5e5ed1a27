"""Where the values of an ONNX tensor are: raw, in one of the typed fields, or in another file."""

from math import prod

from checkpoint_hub.formats._common.decoding import dense, inline, packed, scattered, strings, varints
from checkpoint_hub.formats._common.numpy_layout import NoArray
from checkpoint_hub.formats._common.wire import text
from checkpoint_hub.formats._messages.onnx_pb2 import Numbers, SparseTensor, Tensor
from checkpoint_hub.formats.backend import Context
from checkpoint_hub.model.dtypes import ITEMSIZE, Array
from checkpoint_hub.model.locations import Decoded, Location, Record, raw_bytes

DTYPES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 8: "bytes", 9: "bool",
    10: "float16", 11: "float64", 12: "uint32", 13: "uint64", 14: "complex64", 15: "complex128", 16: "bfloat16",
    17: "float8_e4m3fn", 18: "float8_e4m3fnuz", 19: "float8_e5m2", 20: "float8_e5m2fnuz", 21: "uint4", 22: "int4",
    23: "float4_e2m1fn", 24: "float8_e8m0fnu", 25: "uint2", 26: "int2",
}  # fmt: skip
_PACKED_BITS = {"uint4": 4, "int4": 4, "float4_e2m1fn": 4, "uint2": 2, "int2": 2}
#: By field number. Packed floats are laid out just like raw data.
_FIELDS = {9: "raw_data", 4: "float_data", 10: "double_data", 5: "int32_data", 7: "int64_data", 11: "uint64_data"}
_VARINT_FIELDS = (5, 7, 11)
_EXTERNAL = 1


def _inline(file: Context, tensor: Tensor) -> list[tuple[int, Record]]:
    fields = ((number, data) for number, name in _FIELDS.items() for data in getattr(tensor, name))
    return [(number, inline(data, file.name)) for number, data in fields if data]


def _stored(file: Context, tensor: Tensor, size: int) -> tuple[int, Record]:
    """The field that holds the values, and their bytes."""
    if tensor.data_location == _EXTERNAL:
        where = {text(entry.key): text(entry.value) for entry in tensor.external_data}
        return 9, Record(
            file.sibling(where["location"]).blob, int(where.get("offset", 0)), int(where.get("length", size))
        )
    found = [(place.field, file.record(place.offset, place.size)) for place in tensor.place]
    found += _inline(file, tensor)
    if size and not found:
        found = _inline(file, Tensor.FromString(Numbers.FromString(tensor.SerializeToString()).SerializeToString()))
    if len(found) > 1:
        raise NoArray("its values are stored in several pieces")
    return found[0] if found else (9, inline(b"", file.name))


def location_of(file: Context, tensor: Tensor) -> Location:
    dtype, shape = DTYPES.get(tensor.data_type), tuple(tensor.dims)
    file.limits.check("max_rank", len(shape), file.name, "the rank of a tensor")
    if dtype is None:
        raise NoArray(f"its data type number {tensor.data_type} is unknown")
    if dtype == "bytes":
        return Decoded(dtype, shape, (), lambda: strings(tensor.string_data))
    bits = _PACKED_BITS.get(dtype)
    stored_dtype, stored_shape = ("uint8", (-(-prod(shape) * bits // 8),)) if bits else (dtype, shape)
    field, record = _stored(file, tensor, prod(stored_shape) * ITEMSIZE[stored_dtype])
    if field in _VARINT_FIELDS:
        location: Location = Decoded(
            stored_dtype, stored_shape, (raw_bytes(record),), lambda data: varints(data, stored_dtype)
        )
    else:
        location = dense(stored_dtype, stored_shape, record)
    return packed(dtype, shape, location, bits) if bits else location


def sparse_location(file: Context, tensor: SparseTensor) -> Location:
    shape, values = tuple(tensor.dims), location_of(file, tensor.values)

    def decode(indices: Array, entries: Array) -> Array:
        # Indices are either flat or one row for each entry.
        return (
            scattered((prod(shape),), [indices], entries)
            if indices.ndim == 1
            else scattered(shape, list(indices.T), entries)
        )

    return Decoded(values.dtype, shape, (location_of(file, tensor.indices), values), decode)
