"""numpy's type codes, such as `<f4`, as .npy files and pickles give them."""

import re
from functools import lru_cache
from math import prod

from checkpoint_hub.formats._common.decoding import dense, strings
from checkpoint_hub.model.dtypes import ITEMSIZE, Array
from checkpoint_hub.model.locations import Decoded, Location, Record, Shape, c_strides, checked_strides

_CODE = re.compile(r"([<>|=]?)([A-Za-z])(\d{1,9})")
_KINDS = {"f": "float", "i": "int", "u": "uint", "c": "complex"}
_UNITS = {"S": "uint8", "U": "uint32", "V": "uint8"}


class NoArray(Exception):
    """One entry cannot be an array. The text says why, and goes into `skipped`."""


@lru_cache(maxsize=64)
def _element(code: str) -> tuple[str, str, int]:
    """A code's dtype, kind and width. Text, and types that numpy saved as opaque bytes, give the dtype of a unit."""
    found = _CODE.fullmatch(code)
    kind, width = (found[2], int(found[3])) if found else ("", 0)
    dtype = f"{_KINDS[kind]}{8 * width}" if kind in _KINDS else _UNITS.get(kind) or code.lstrip("<>|=")
    dtype = "bool" if (kind, width) == ("b", 1) else dtype
    if dtype not in ITEMSIZE or dtype == "bytes":
        raise NoArray(f"numpy's dtype {code[:60]!r} is not supported")
    return dtype, kind, width


def stored_size(code: str, shape: Shape) -> int:
    dtype, kind, width = _element(code)
    return prod(shape) * ITEMSIZE[dtype] * (width if kind in _UNITS else 1)


def _strides(shape: Shape, order: Shape) -> Shape | None:
    stored = c_strides(tuple(shape[axis] for axis in sorted(range(len(shape)), key=order.__getitem__)))
    return checked_strides(shape, tuple(stored[place] for place in order))


def numpy_tensor(code: str, shape: Shape, axis_order: Shape | None, record: Record) -> Location:
    """A tensor that fills `record`. `code` may also be a dtype's name, after a byte order.

    `axis_order` gives each axis's place in the stored order, outermost first; None is C order.
    """
    dtype, kind, width = _element(code)
    if kind in _UNITS:
        shape, axis_order = (*shape, width), axis_order and (*axis_order, len(shape))
    view = dense(dtype, shape, record, _strides(shape, axis_order) if axis_order else None, code.startswith(">"))
    if kind not in ("S", "U"):
        return view

    def text(units: Array) -> Array:
        if not width:
            return strings(b"" for _ in range(prod(shape[:-1])))
        items = units.view(f"{kind}{width}").reshape(-1).tolist()
        return strings(items if kind == "S" else (item.encode(errors="surrogatepass") for item in items))

    return Decoded("bytes", shape[:-1], (view,), text)


def fortran_order(shape: Shape) -> Shape:
    return tuple(reversed(range(len(shape))))
