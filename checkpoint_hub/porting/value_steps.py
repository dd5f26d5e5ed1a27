"""The steps that change values, and not just their places."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from checkpoint_hub.engine.casting import cast
from checkpoint_hub.model.dtypes import Array, dtype_name, is_floating, numpy_dtype
from checkpoint_hub.porting.errors import Misfit
from checkpoint_hub.porting.steps import NEEDS_SOURCE, Spec, Step, words


@dataclass(frozen=True)
class Add(Step):
    """Adds one number to everything, or one to each equal block of the last axis."""

    amounts: tuple[float, ...]

    def __str__(self) -> str:
        return words("add", *self.amounts)

    def spec(self, spec: Spec) -> Spec:
        if not is_floating(spec.dtype):
            raise Misfit(f"it needs floating-point values, not {spec.dtype}")
        if len(self.amounts) > 1:
            spec.block(-1, len(self.amounts))
        return spec

    def apply(self, array: Array) -> Array:
        result = array.copy()
        blocks = np.split(result, len(self.amounts), -1) if len(self.amounts) > 1 else [result]
        for block, amount in zip(blocks, self.amounts, strict=True):
            if amount:
                block += np.asarray(amount, array.dtype)
        return result


@dataclass(frozen=True)
class Cast(Step):
    dtype: str

    def __str__(self) -> str:
        return words("cast", self.dtype)

    def spec(self, spec: Spec) -> Spec:
        if spec.dtype != self.dtype and any(one.startswith(("bytes", "complex")) for one in (spec.dtype, self.dtype)):
            raise Misfit(f"{spec.dtype} cannot become {self.dtype}")
        return Spec(spec.shape, self.dtype)

    def apply(self, array: Array) -> Array:
        if dtype_name(array.dtype) == self.dtype:
            return array
        if is_floating(self.dtype):
            return cast(array, self.dtype, "it")
        with np.errstate(all="ignore"):
            result = array.astype(numpy_dtype(self.dtype))
        if not np.array_equal(result, array):
            raise Misfit(f"it has values that {self.dtype} cannot hold. Choose another dtype.")
        return result

    def undo(self, before: list[Spec] | None) -> Step:
        if before is None:
            raise Misfit(f"`{self}` forgets the old dtype. Leave it out, {NEEDS_SOURCE}")
        if not np.can_cast(numpy_dtype(before[0].dtype), numpy_dtype(self.dtype)):
            return super().undo(before)
        return Cast(before[0].dtype)


@dataclass(frozen=True)
class Call(Step):
    """The caller's own function. What it returns is learned by showing it zeros, once for each shape."""

    function: Callable[[Array], Any]
    _results: dict[Spec, Spec] = field(default_factory=dict, compare=False)

    def __str__(self) -> str:
        return f"<{getattr(self.function, '__name__', 'function')}>"

    def spec(self, spec: Spec) -> Spec:
        if spec not in self._results:
            try:
                with np.errstate(all="ignore"):
                    self._results[spec] = Spec.of(self.apply(np.zeros(spec.shape, numpy_dtype(spec.dtype))))
            except Exception as error:
                raise Misfit(f"it raised {error!r} on zeros of shape {spec.shape}") from error
        return self._results[spec]

    def apply(self, array: Array) -> Array:
        # It may write to its argument, or keep its result.
        return np.array(self.function(array.copy()))
