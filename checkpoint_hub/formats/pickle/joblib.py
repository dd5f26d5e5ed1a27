"""joblib breaks off its pickle after each array's description, and puts the array's bytes there."""

from math import prod

from checkpoint_hub.formats._common.cursor import Cursor
from checkpoint_hub.formats._common.pickled.arrays import array_of
from checkpoint_hub.formats._common.pickled.machine import Call, Global, Stored, Unpickler
from checkpoint_hub.formats._common.pickled.values import as_shape, attributes, short_name
from checkpoint_hub.model.dtypes import ITEMSIZE

_HOLDS_OBJECTS = 1


def _itemsize(dtype: Call) -> int:
    code, stated = dtype.args[0], dtype.state[5]
    if type(stated) is int and stated >= 0:
        return stated
    return ITEMSIZE[short_name(code)] if type(code) is Global else int(code[1:9])


def _take_array(wrapper: Call, cursor: Cursor) -> int:
    """Turn the wrapper into its array."""
    about, size = attributes(wrapper), 0
    shape, dtype = as_shape(about["shape"]), about["dtype"]
    if dtype.state is None or dtype.state[7] & _HOLDS_OBJECTS:
        array = Unpickler(cursor).load()
    else:
        if about.get("numpy_array_alignment_bytes") is not None:
            cursor.take(cursor.take(1)[0])
        size = prod(shape) * _itemsize(dtype)
        array = array_of(shape, dtype, about["order"] == "F", Stored(cursor.file.record(cursor.skip(size), size)))
    wrapper.function, wrapper.args, wrapper.state = array.function, array.args, array.state
    return size


TRAILERS = {f"{package}joblib.numpy_pickle.NumpyArrayWrapper": _take_array for package in ("", "sklearn.externals.")}
