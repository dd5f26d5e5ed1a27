"""A tensor as a lazy Dask array."""

from typing import Any
from uuid import uuid4

import numpy as np

from checkpoint_hub.engine.source import TensorSource
from checkpoint_hub.model.dtypes import Array, numpy_dtype
from checkpoint_hub.model.errors import require


class _Sliceable:
    """What Dask needs of an array. It pickles as its source does: as a URL, not as values."""

    def __init__(self, source: TensorSource, name: str) -> None:
        info = source.info(name)
        self._source, self._name = source, name
        self.shape, self.ndim, self.dtype = info.shape, len(info.shape), numpy_dtype(info.dtype)

    def __getitem__(self, index: Any) -> Array:
        return self._source.read_slice(self._name, index)


def dask_array(source: TensorSource, name: str, chunks: Any) -> Any:
    require("dask", "dask", "to_dask")
    from_array = require("dask.array", "dask", "to_dask").from_array
    tensor = _Sliceable(source, name)
    if chunks is None:
        # Whole rows lie together in the file. Dask cannot size chunks of strings, or of nothing.
        by_rows = tensor.ndim and not tensor.dtype.hasobject and 0 not in tensor.shape
        chunks = ("auto", *tensor.shape[1:]) if by_rows else tensor.shape
    # With a name and a sample given, Dask reads nothing to make them up.
    sample = np.empty((0,) * tensor.ndim, tensor.dtype)
    return from_array(tensor, chunks, name=f"checkpoint-{uuid4().hex}", fancy=False, meta=sample)
