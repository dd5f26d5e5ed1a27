"""A lazy view with real values in place of quantised ones."""

from collections.abc import Generator, Sequence
from typing import Any

import numpy as np

from checkpoint_hub.engine.source import Chunk, TensorSource
from checkpoint_hub.engine.views import View
from checkpoint_hub.model.dtypes import Array
from checkpoint_hub.model.errors import UnsupportedTensorError, require
from checkpoint_hub.model.info import Quantization, TensorInfo


def _affine(stored: Array, how: Quantization) -> Array:
    along = [-1 if axis == how.axis else 1 for axis in range(stored.ndim)]
    real = stored.astype(np.float32)
    real -= np.asarray(how.zero_point, np.float32).reshape(along)
    real *= np.asarray(how.scale, np.float32).reshape(along)
    return real


class Dequantized(View):
    def info(self, name: str) -> TensorInfo:
        info = self.source.info(name)
        if info.quantization is None:
            return info
        return TensorInfo(name, "float32", info.quantization.shape or info.shape, None, info.tied_to)

    def _real(self, name: str, stored: Array) -> Array:
        how = self.source.info(name).quantization
        if how is None:
            return stored
        if how.scale is not None:
            return _affine(stored, how)
        if not stored.size:  # gguf raises for these.
            return np.empty(self.info(name).shape, np.float32)
        gguf = require("gguf", "gguf", f"Dequantising {how.type} blocks")
        try:
            real = gguf.quants.dequantize(stored, gguf.GGMLQuantizationType[how.type])
        except KeyError, RuntimeError:
            advice = "Upgrade it, or read the raw blocks without dequantize()."
            raise UnsupportedTensorError(
                f"{self.details.name}: gguf cannot decode {name!r}, of type {how.type}. {advice}"
            ) from None
        return np.ascontiguousarray(real, np.float32).reshape(self.info(name).shape)

    def stream(self, names: Sequence[str]) -> Generator[tuple[str, Array]]:
        return ((name, self._real(name, stored)) for name, stored in self.source.stream(names))

    def read_many(self, names: Sequence[str]) -> dict[str, Array]:
        return dict(self.stream(names))

    def read_slice(self, name: str, index: Any) -> Array:
        if self.source.info(name).quantization is None:
            return self.source.read_slice(name, index)
        return TensorSource.read_slice(self, name, index)

    def chunks(self, names: Sequence[str]) -> Generator[Chunk]:
        return TensorSource.chunks(self, names)
