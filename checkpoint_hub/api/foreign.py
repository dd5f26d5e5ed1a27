"""Other frameworks' tensors, seen as numpy arrays. A framework is never imported: whoever has its tensors did that."""

import sys
from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from typing import Any

import numpy as np
from msgspec import Struct

from checkpoint_hub.model.dtypes import ITEMSIZE, Array, dtype_name, numpy_dtype
from checkpoint_hub.model.errors import UnsupportedTensorError
from checkpoint_hub.model.info import Quantization
from checkpoint_hub.model.locations import Shape

_NO_TENSORS = (np.generic, type)
_TORCH_QUANTIZED = {"qint8": "int8", "quint8": "uint8", "qint32": "int32"}


class Foreign(Struct):
    dtype: str
    shape: Shape
    #: Equal for tensors that are the very same elements.
    identity: Hashable
    #: The values on the host, with any strides and byte order, and where possible without a copy.
    fetch: Callable[[], Array]
    quantization: Quantization | None = None


def is_torch(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_tensor(value: Any) -> bool:
    return hasattr(value, "__array__") and not isinstance(value, _NO_TENSORS)


def foreign(name: str, value: Any) -> Foreign:
    found = _of_torch(name, value) if is_torch(value) else _of_array(name, value)
    if found.dtype not in ITEMSIZE:
        raise UnsupportedTensorError(f"Tensor {name!r} has the dtype {found.dtype}, which no format holds. Cast it.")
    return found


def _of_torch(name: str, tensor: Any) -> Foreign:
    torch, dtype = sys.modules["torch"], any_dtype_name(tensor.dtype)
    if tensor.is_meta or tensor.is_nested or torch.nn.parameter.is_lazy(tensor) or hasattr(tensor, "full_tensor"):
        cause = "it is a meta, nested, distributed or uninitialised tensor"
        raise UnsupportedTensorError(f"Tensor {name!r} has no plain values: {cause}. Make it an ordinary tensor first.")
    dtype, shape = _TORCH_QUANTIZED.get(dtype, dtype), tuple(tensor.shape)

    def fetch() -> Array:
        plain = tensor.int_repr() if tensor.is_quantized else tensor.detach()
        plain = (plain if plain.layout == torch.strided else plain.to_dense()).cpu().resolve_conj().resolve_neg()
        if numpy_dtype(dtype).isbuiltin != 1:
            plain = plain.view(torch.int16 if ITEMSIZE[dtype] == 2 else torch.uint8)
        return np.asarray(plain.numpy()).view(numpy_dtype(dtype))

    if tensor.is_quantized or tensor.layout != torch.strided or not tensor.data_ptr():
        return Foreign(dtype, shape, id(tensor), fetch, _torch_scale(tensor) if tensor.is_quantized else None)
    place = tensor.device, tensor.data_ptr(), tensor.stride(), tensor.is_conj(), tensor.is_neg()
    return Foreign(dtype, shape, (place, dtype, shape), fetch)


def _torch_scale(tensor: Any) -> Quantization:
    if "per_tensor" in str(tensor.qscheme()):
        return Quantization(tensor.q_scale(), tensor.q_zero_point())
    scales, zeros = tensor.q_per_channel_scales().tolist(), tensor.q_per_channel_zero_points().tolist()
    return Quantization(tuple(scales), tuple(zeros), tensor.q_per_channel_axis())


@lru_cache(maxsize=256)
def any_dtype_name(given: Any) -> str:
    """TensorFlow and torch have dtypes of their own, and Keras gives names."""
    try:
        dtype = numpy_dtype(given) if isinstance(given, str) else np.dtype(getattr(given, "as_numpy_dtype", given))
    except TypeError:
        return str(given).removeprefix("torch.")
    return "bytes" if dtype.kind in "SUT" else str(dtype) if dtype.names else dtype_name(dtype)


def _of_array(name: str, value: Any) -> Foreign:
    if isinstance(value, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
        raise UnsupportedTensorError(f"Tensor {name!r} has a mask, which no format holds. Pass its filled() values.")
    if not (hasattr(value, "dtype") and hasattr(value, "shape")):
        value = np.asarray(value)
    dtype = any_dtype_name(value.dtype)
    fetch = partial(_strings, name, value) if dtype == "bytes" else partial(_values, value)
    if not isinstance(value, np.ndarray):
        return Foreign(dtype, tuple(map(int, value.shape)), id(value), fetch)
    return Foreign(dtype, value.shape, (value.ctypes.data, value.strides, value.shape, value.dtype), fetch)


def _values(value: Any) -> Array:
    return np.asarray(value.numpy() if hasattr(value, "numpy") else value)


def _strings(name: str, value: Any) -> Array:
    # A lone string would go through numpy's own text type, which drops zero bytes at its end.
    array = np.asarray(value.numpy() if hasattr(value, "numpy") else value, object)
    return np.fromiter((_as_bytes(name, item) for item in array.flat), object).reshape(array.shape)


def _as_bytes(name: str, item: Any) -> bytes:
    if not isinstance(item, str | bytes):
        raise UnsupportedTensorError(f"Tensor {name!r} holds a {type(item).__name__}. Give it a numeric dtype.")
    return item.encode(errors="surrogatepass") if isinstance(item, str) else item
