"""What plain numpy arrays can hold, with MegEngine's marks for scales."""

import numpy as np

from checkpoint_hub.model.dtypes import ITEMSIZE
from checkpoint_hub.model.info import TensorInfo

#: The dtypes that need no other package. Importing ml_dtypes adds to numpy's names, so they go by their classes.
NUMPY_DTYPES = frozenset(np.dtype(code).name for code in np.typecodes["All"]) & ITEMSIZE.keys() - {"bytes"}
#: There is a QuantizedS16 too, which MegEngine's Python side cannot hand out.
_SCALE_TYPES = {"uint8": "Quantized8Asymm", "int8": "QuantizedS8", "int32": "QuantizedS32"}


def megengine_scale_type(info: TensorInfo) -> str | None:
    """MegEngine's type for a quantised tensor: one scale for all of it, and a zero point only for uint8."""
    how = info.quantization
    if how is None or how.scale is None or how.axis is not None:
        return None
    return _SCALE_TYPES.get(info.dtype) if how.zero_point in range(256 if info.dtype == "uint8" else 1) else None
