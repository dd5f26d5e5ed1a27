"""Element types by name. Listing needs only their sizes, so numpy and ml_dtypes load on first use."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np

type Array = np.ndarray[Any, np.dtype[Any]]

_NUMPY = {
    "bool": 1, "int8": 1, "int16": 2, "int32": 4, "int64": 8, "uint8": 1, "uint16": 2, "uint32": 4, "uint64": 8,
    "float16": 2, "float32": 4, "float64": 8, "complex64": 8, "complex128": 16,
}  # fmt: skip
_ML_DTYPES = {"bfloat16": 2} | dict.fromkeys(
    (
        "float8_e3m4", "float8_e4m3", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e4m3b11fnuz", "float8_e5m2",
        "float8_e5m2fnuz", "float8_e8m0fnu", "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn",
        "int2", "int4", "uint2", "uint4",
    ),
    1,
)  # fmt: skip

#: Bytes an element takes in an array. A "bytes" tensor is an object array of pointers.
ITEMSIZE = _NUMPY | _ML_DTYPES | {"bytes": 8}


@cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    import numpy as np

    if name in _ML_DTYPES:
        import ml_dtypes

        narrow: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
        return narrow
    return np.dtype(object if name == "bytes" else name)


def dtype_name(dtype: np.dtype[Any]) -> str:
    return "bytes" if dtype.hasobject else dtype.name


def is_floating(name: str) -> bool:
    return "float" in name
