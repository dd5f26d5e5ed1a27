"""A lazy view with every floating-point tensor in one dtype."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from checkpoint_hub.engine.buffers import empty
from checkpoint_hub.engine.source import Chunk, TensorSource
from checkpoint_hub.engine.views import View
from checkpoint_hub.model.dtypes import ITEMSIZE, Array, is_floating, numpy_dtype
from checkpoint_hub.model.errors import OptionError, UnsupportedTensorError
from checkpoint_hub.model.info import TensorInfo
from checkpoint_hub.storage.parallel import CORES, run_all

_BLOCK = 1 << 17
_ALIASES = {"half": "float16", "fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "double": "float64"}


def floating_dtype(dtype: Any) -> str:
    """The name of a floating-point dtype, given by name or as any framework's object."""
    name = dtype.__name__ if isinstance(dtype, type) else str(getattr(dtype, "name", dtype)).removeprefix("torch.")
    name = "float64" if dtype is float else _ALIASES.get(name, name)
    if name not in ITEMSIZE or not is_floating(name):
        raise OptionError(
            f"dtype={name!r} is no floating-point type's full name. Use float32, float16, bfloat16 or the like."
        )
    return name


def _limits(name: str) -> Any:
    if numpy_dtype(name).kind == "f" and numpy_dtype(name).isbuiltin == 1:
        return np.finfo(name)
    import ml_dtypes

    return ml_dtypes.finfo(numpy_dtype(name))  # type: ignore[no-untyped-call]


def _first_misfit(source: Array, target: Array, least: float, largest: float) -> float | None:
    wide = source if source.dtype.isbuiltin == 1 and source.itemsize > 2 else source.astype(np.float32)
    if least <= float(wide.min()) and float(wide.max()) <= largest:
        return None
    # Some types turn what they lack into NaN, or clamp it. Only rounding into their range is fine.
    outside = ~((least <= wide) & (wide <= largest))
    given, kept = wide[outside].astype(np.float64), target[outside].astype(np.float64)
    rounded = np.isfinite(kept) & (np.abs(given) <= 1.25 * np.abs(kept))
    misfits = given[~(rounded | (given == kept) | (np.isnan(given) & np.isnan(kept)))]
    return float(misfits[0]) if misfits.size else None


def cast(array: Array, dtype: str, what: str, out: Array | None = None) -> Array:
    """`array` as the floating-point `dtype`. A value that does not fit is an error that names `what`."""
    target = empty(array.shape, numpy_dtype(dtype)) if out is None else out
    least, largest = float(_limits(dtype).min), float(_limits(dtype).max)
    # The types of one byte may lack infinities, NaN, or even a sign.
    is_safe = is_floating(array.dtype.name) and largest >= float(_limits(array.dtype.name).max) and target.itemsize > 1
    source, flat = array.reshape(-1), target.reshape(-1)

    def convert(start: int) -> None:
        block, into = source[start : start + _BLOCK], flat[start : start + _BLOCK]
        with np.errstate(all="ignore"):
            # Not every pair of narrow types has a direct cast.
            direct = block.dtype.isbuiltin == 1 or into.dtype == np.float32
            np.copyto(into, block if direct else block.astype(np.float32), casting="unsafe")
            if not is_safe and (misfit := _first_misfit(block, into, least, largest)) is not None:
                cause = f"{what} has the value {misfit:g}, outside the range of {dtype} ({least:g} to {largest:g})"
                raise UnsupportedTensorError(f"{cause}. Choose a wider dtype.")

    run_all(convert, range(0, source.size, _BLOCK), CORES)
    return target


class Cast(View):
    def __init__(self, source: TensorSource, dtype: Any) -> None:
        super().__init__(source)
        self._dtype = floating_dtype(dtype)

    def _changes(self, dtype: str) -> bool:
        return is_floating(dtype) and dtype != self._dtype

    def _cast(self, name: str, array: Array, out: Array | None = None) -> Array:
        if not self._changes(array.dtype.name):
            return array
        return cast(array, self._dtype, f"{self.details.name}: tensor {name!r}", out)

    def info(self, name: str) -> TensorInfo:
        info = self.source.info(name)
        return replace(info, dtype=self._dtype) if self._changes(info.dtype) else info

    def read_many(self, names: Sequence[str]) -> dict[str, Array]:
        # In pieces, so that the model is never held in both dtypes.
        infos = [info for info in map(self.source.info, names) if self._changes(info.dtype)]
        arrays = {info.name: empty(info.shape, numpy_dtype(self._dtype)) for info in infos}
        for name, values, start in self.source.chunks(list(arrays)):
            self._cast(name, values, arrays[name].reshape(-1)[start : start + values.size])
        arrays |= self.source.read_many([name for name in names if name not in arrays])
        return {name: arrays[name] for name in names}

    def read_slice(self, name: str, index: Any) -> Array:
        return self._cast(name, self.source.read_slice(name, index))

    def stream(self, names: Sequence[str]) -> Generator[tuple[str, Array]]:
        return ((name, self._cast(name, array)) for name, array in self.source.stream(names))

    def chunks(self, names: Sequence[str]) -> Generator[Chunk]:
        return (Chunk(name, self._cast(name, values), start) for name, values, start in self.source.chunks(names))
