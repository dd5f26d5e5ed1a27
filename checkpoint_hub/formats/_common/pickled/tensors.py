"""What torch's `_rebuild_*` functions would build."""

from collections.abc import Callable
from functools import lru_cache
from math import prod
from operator import index
from typing import Any

from msgspec import Struct

from checkpoint_hub.formats._common.decoding import packed
from checkpoint_hub.formats._common.flatten import Children
from checkpoint_hub.formats._common.numpy_layout import NoArray
from checkpoint_hub.formats._common.pickled import sparse
from checkpoint_hub.formats._common.pickled.machine import Call
from checkpoint_hub.formats._common.pickled.values import as_dict, as_shape, attributes, short_name, unwrapped
from checkpoint_hub.formats.backend import Context
from checkpoint_hub.model.dtypes import ITEMSIZE, Array, numpy_dtype
from checkpoint_hub.model.locations import Decoded, Location, Record, Shape, Strided, checked_strides

STORAGE_DTYPES = {
    "Double": "float64", "Float": "float32", "Half": "float16", "Long": "int64", "Int": "int32", "Short": "int16",
    "Char": "int8", "Byte": "uint8", "Untyped": "uint8", "ComplexFloat": "complex64", "ComplexDouble": "complex128",
    "QInt8": "int8", "QUInt8": "uint8", "QInt32": "int32", "QUInt4x2": "uint8", "QUInt2x4": "uint8",
}  # fmt: skip
_PACKED_BITS = {"QUInt4x2": 4, "QUInt2x4": 2}


class Storage(Struct):
    #: Its class, less "Storage".
    kind: str
    #: None where there is no such numpy type.
    dtype: str | None
    record: Record
    big_endian: bool = False
    #: In bytes. Very old files have storages that are windows on others.
    offset: int = 0


class Affine(Struct):
    """A quantised tensor's parameters: numbers, lists, or tensors that are yet to be read."""

    scale: Any
    zero_point: Any
    axis: int | None = None


def storage_type(storage_class: Any) -> tuple[str, str | None]:
    """A storage class's kind and dtype."""
    kind = short_name(storage_class).removesuffix("Storage")
    dtype = STORAGE_DTYPES.get(kind, kind.lower())
    return kind, dtype if dtype in ITEMSIZE and dtype != "bytes" else None


def dtype_named(dtype: Any) -> str:
    name = short_name(dtype)
    if name not in ITEMSIZE or name == "bytes":
        raise NoArray(f"numpy has no dtype like torch.{name}")
    return name


@lru_cache(maxsize=4096)
def _layout(size: Shape, stride: Shape) -> tuple[Shape, Shape | None]:
    return as_shape(size), checked_strides(size, as_shape(stride))


def view(storage: Storage, offset: int, shape: Shape, strides: Shape) -> Strided:
    return _view(storage, offset, *_layout(shape, strides), None)


def _view(storage: Storage, offset: int, shape: Shape, strides: Shape | None, dtype: str | None) -> Strided:
    dtype = dtype or storage.dtype
    if dtype is None:
        raise NoArray(f"numpy has no dtype for a torch.{storage.kind}Storage")
    start = storage.offset + index(offset) * ITEMSIZE[dtype]
    return Strided(dtype, shape, storage.record, start, strides, storage.big_endian)


def _signs(stored: Location, flags: dict[Any, Any]) -> Location:
    """A lazily conjugated or negated tensor is saved as it was before."""
    conjugate, negate = flags.get("conj"), flags.get("neg")

    def decode(values: Array) -> Array:
        import numpy as np

        result = values.copy()
        if conjugate:
            np.conjugate(result, out=result)
        return np.negative(result, out=result) if negate else result

    return Decoded(stored.dtype, stored.shape, (stored,), decode) if conjugate or negate else stored


class Rebuilder:
    """`interpret` gives the meaning of any inner object, and `storage` that of a storage.

    `attach` is given a tensor and its attributes.
    """

    def __init__(
        self,
        file: Context,
        interpret: Callable[[Any], Any],
        storage: Callable[[Any], Storage],
        attach: Callable[[Location, dict[Any, Any]], None],
    ) -> None:
        self._file, self._interpret, self._storage, self._attach = file, interpret, storage, attach
        self.quantized: dict[Location, Affine] = {}
        from_host = (
            "_rebuild_device_tensor_from_numpy",
            "_rebuild_xla_tensor",
            "_rebuild_device_tensor_from_cpu_tensor",
        )
        in_utils: dict[str, Callable[..., Any]] = {
            "_rebuild_tensor": self._plain,
            "_rebuild_tensor_v2": self._plain,
            "_rebuild_tensor_v3": self._untyped,
            "_rebuild_qtensor": self._quantized,
            "_rebuild_sparse_tensor": self._sparse,
            "_rebuild_sparse_csr_tensor": self._sparse,
            "_rebuild_meta_tensor_no_storage": self._meta,
            "_rebuild_nested_tensor": self._nested,
            "_rebuild_parameter": lambda tensor, *_: interpret(tensor),
            "_rebuild_parameter_with_state": lambda tensor, *rest: self._with_attributes(tensor, rest[-1]),
            **dict.fromkeys(from_host, self._cast),
        }
        #: By the path of torch's function; each takes that function's arguments.
        self.functions: dict[str, Callable[..., Any]] = {
            f"torch._utils.{name}": function for name, function in in_utils.items()
        } | {
            "torch._tensor._rebuild_from_type_v2": self._subclass,
            "torch._tensor._rebuild_from_type": self._subclass,
            "torch.tensor._rebuild_from_type": self._subclass,
            "torch.nested._internal.nested_tensor._rebuild_njt": self._jagged,
            "torch.nn.parameter.Parameter": lambda tensor, *_: interpret(tensor),
            "torch.nn.parameter.UninitializedParameter": self._uninitialized,
            "torch.nn.parameter.UninitializedBuffer": self._uninitialized,
        }

    def _tensor(self, value: Any) -> Location:
        found = self._interpret(value)
        if not isinstance(found, Location):
            raise ValueError("part of a tensor is no tensor")
        return found

    def _plain(
        self, storage: Any, offset: int, size: Any, stride: Any, *rest: Any, dtype: str | None = None
    ) -> Location:
        # Hashing a tuple is safe only once it is known to be flat; its sum raises if it is not.
        if type(size) is tuple is type(stride) and len(size) == len(stride) <= 64 and type(sum(size + stride)) is int:
            shape, strides = _layout(size, stride)
        else:
            shape, strides = _layout(as_shape(size), as_shape(stride))
        stored = _view(self._storage(storage), offset, shape, strides, dtype)
        return _signs(stored, as_dict(rest[2])) if len(rest) > 2 else stored

    def _untyped(self, *args: Any) -> Location:
        if short_name(args[6]) != "float4_e2m1fn_x2":
            return self._plain(*args[:6], *args[7:], dtype=dtype_named(args[6]))
        # Two to a byte, so the last axis doubles, as it does when safetensors saves such a tensor.
        pairs = self._plain(*args[:6], dtype="uint8")
        return packed("float4_e2m1fn", (*pairs.shape[:-1], 2 * prod(pairs.shape[-1:])), pairs, 4)

    def _quantized(self, storage: Any, offset: int, size: Any, stride: Any, parameters: Any, *_: Any) -> Location:
        source, shape = self._storage(storage), as_shape(size)
        location: Location = view(source, offset, shape, as_shape(stride))
        if bits := _PACKED_BITS.get(source.kind):
            if offset or checked_strides(shape, as_shape(stride)):
                raise NoArray("it is a view of packed low-bit values")
            location = packed("uint8", shape, view(source, 0, (-(-prod(shape) * bits // 8),), (1,)), bits)
        _, scale, zero_point, *axis = parameters
        numbers = [self._tensor(part) if type(part) is Call else part for part in map(unwrapped, (scale, zero_point))]
        self.quantized[location] = Affine(numbers[0], numbers[1], range(len(shape))[axis[0]] if axis else None)
        return location

    def _sparse(self, layout: Any, *rest: Any) -> Location:
        # TorchScript calls the same function with a number for the layout, and the parts in another order.
        if type(layout) is int:
            name, size, parts = "sparse_coo" if layout == 1 else "sparse_csr", rest[0], rest[2:]
        else:
            name, parts = (layout.args[0] if type(layout) is Call else layout.path).removeprefix("torch."), rest[0]
            size = parts[2 if name == "sparse_coo" else 3]
        if name == "sparse_coo":
            return sparse.coo(as_shape(size), *map(self._tensor, parts[:2]))
        if name not in ("sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc"):
            raise NoArray(f"its layout {name[:40]!r} is unknown")
        return sparse.compressed(name, as_shape(size), *map(self._tensor, parts[:3]))

    def _meta(self, dtype: Any, size: Any, *_: Any) -> Location:
        raise NoArray(f"it is a meta tensor ({short_name(dtype)}, shape {as_shape(size)}), saved without values")

    def _uninitialized(self, *_: Any) -> Location:
        raise NoArray("it belongs to a lazy module that was never run")

    def _nested(self, buffer: Any, *layout: Any) -> Children:
        flat = self._tensor(buffer)
        assert isinstance(flat, Strided)
        storage = Storage("", flat.dtype, flat.record, flat.big_endian, flat.offset)
        sizes, strides, offsets = (array.tolist() for array in self._file.read_arrays(list(map(self._tensor, layout))))
        parts = zip(offsets, map(as_shape, sizes), map(as_shape, strides), strict=True)
        return Children([(position, view(storage, *part)) for position, part in enumerate(parts)])

    def _jagged(self, fields: Any) -> Children:
        from checkpoint_hub.engine.slicing import narrow

        given = as_dict(fields)
        values, axis = self._tensor(given["values"]), given.get("_ragged_idx", 1) - 1
        bounds = [self._tensor(given[key]) for key in ("offsets", "lengths") if given.get(key) is not None]
        offsets, *lengths = (array.tolist() for array in self._file.read_arrays(bounds))
        stops = [start + length for start, length in zip(offsets, lengths[0], strict=False)] if lengths else offsets[1:]
        parts = []
        for start, stop in zip(offsets, stops, strict=False):
            if not 0 <= start <= stop <= values.shape[axis]:
                raise ValueError("a nested tensor's offsets do not fit its values")
            part = narrow(
                values, tuple(range(start, stop) if at == axis else range(size) for at, size in enumerate(values.shape))
            )
            if isinstance(part, Strided):
                part.partial = False
            parts.append(part)
        return Children(list(enumerate(parts)))

    def _cast(self, data: Any, dtype: Any, *_: Any) -> Location:
        stored, name = self._tensor(data), dtype_named(dtype)
        return (
            stored
            if stored.dtype == name
            else Decoded(name, stored.shape, (stored,), lambda values: values.astype(numpy_dtype(name)))
        )

    def _with_attributes(self, tensor: Any, state: Any) -> Any:
        found = self._interpret(tensor)
        if isinstance(found, Location) and state:
            self._attach(found, attributes(Call(None, (), state)) or {"state": state})
        return found

    def _subclass(self, function: Any, kind: Any, args: Any, state: Any) -> Any:
        if short_name(function) != "_rebuild_wrapper_subclass":
            return self._with_attributes(Call(function, args), state)
        # It has no storage of its own: its values are the tensors in its state.
        if not state:
            raise NoArray(f"it is a {short_name(kind)[:60]}, saved without values")
        return Children(list(attributes(Call(None, (), state)).items()) or [(..., state)])
