"""numpy's type codes, such as `<f4`, as .npy files and pickles give them."""

import re
from math import prod

from checkpoint_hub.formats._common.decoding import strings
from checkpoint_hub.model.dtypes import ITEMSIZE, Array
from checkpoint_hub.model.locations import Decoded, Location, Record, Shape, Strided, c_strides, checked_strides

_CODE = re.compile(r"([<>|=]?)([A-Za-z])(\d{1,9})")
_KINDS = {"f": "float", "i": "int", "u": "uint", "c": "complex"}


class NoArray(Exception):
    """One entry cannot be an array. The text says why, and goes into `skipped`."""


def numpy_tensor(code: str, shape: Shape, axis_order: Shape | None, record: Record, offset: int = 0) -> Location:
    """A tensor that fills `record` from `offset` on. `code` may also be a dtype's name, after a byte order.

    `axis_order` gives each axis's place in the stored order, outermost first; None is C order.
    """
    big, name = code.startswith(">"), code.lstrip("<>|=")
    found = _CODE.fullmatch(code)
    kind, width = (found[2], int(found[3])) if found else ("", 0)
    dtype = "bool" if (kind, width) == ("b", 1) else f"{_KINDS[kind]}{8 * width}" if kind in _KINDS else name
    if kind in ("S", "U", "V"):
        # Text, and types that numpy saved as opaque bytes, get a last axis for an element's units.
        dtype, axis_order = "uint32" if kind == "U" else "uint8", axis_order and (*axis_order, len(shape))
        shape = (*shape, width)
    if dtype not in ITEMSIZE or dtype == "bytes":
        raise NoArray(f"numpy's dtype {code[:60]!r} is not supported")
    order = axis_order or range(len(shape))
    stored = c_strides(tuple(shape[axis] for axis in sorted(range(len(shape)), key=order.__getitem__)))
    view = Strided(dtype, shape, record, offset, checked_strides(shape, tuple(stored[place] for place in order)), big)
    if offset + view.nbytes != record.size:
        raise ValueError(f"{record.size - offset:,} bytes are stored for a {code[:60]} array of shape {shape[:32]}")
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
