"""The steps that change values, and not just their places."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from checkpoint_hub.engine.casting import cast
from checkpoint_hub.model.dtypes import ITEMSIZE, Array, dtype_name, is_floating, numpy_dtype
from checkpoint_hub.porting.errors import Misfit
from checkpoint_hub.porting.steps import NEEDS_SOURCE, Spec, Step, words


def holds(wide: str, narrow: str) -> bool:
    """Whether every value of dtype `narrow` is one of dtype `wide`."""
    if wide == narrow or "bytes" in (wide, narrow):
        return wide == narrow
    # numpy calls int64 to float64 safe, and ml_dtypes int8 to float8.
    has_digits = "int" in wide or ITEMSIZE[wide] // (2 if "complex" in wide else 1) > ITEMSIZE[narrow]
    return np.can_cast(numpy_dtype(narrow), numpy_dtype(wide)) and (has_digits or "int" not in narrow)


def summed(first: Array, others: Sequence[Array | float]) -> Array:
    """In the dtype of `first`, rounded once. A sum that does not fit is an error."""
    dtype = dtype_name(first.dtype)
    total: Array = first.astype(np.float64 if dtype == "float64" else np.float32, order="C")
    try:
        with np.errstate(over="raise", invalid="ignore"):
            for other in others:
                total += np.asarray(other, total.dtype)
    except FloatingPointError:
        raise Misfit(f"the sum is beyond the range of {dtype}. Cast to a wider dtype first.") from None
    return total if total.dtype == first.dtype else cast(total, dtype, "the sum")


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
                block[...] = summed(block, [amount])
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
        if len({spec.dtype for spec in before}) > 1:
            raise Misfit(f"`{self}` forgets which part had which dtype. Cast them in a port of their own")
        if not holds(self.dtype, before[0].dtype):
            return super().undo(before)
        return Cast(before[0].dtype)


@dataclass(frozen=True)
class Call(Step):
    """The caller's own function. What it returns is learned by showing it zeros, once for each shape."""

    is_trusted = True
    function: Callable[[Array], Any]
    _results: dict[Spec, Spec] = field(default_factory=dict, compare=False)

    def __str__(self) -> str:
        return f"<{getattr(self.function, '__name__', 'function')}>"

    def spec(self, spec: Spec) -> Spec:
        if spec not in self._results:
            try:
                with np.errstate(all="ignore"):
                    self._results[spec] = Spec.of(self.apply(spec.zeros()))
            except Exception as error:
                raise Misfit(f"it raised {error!r} on zeros of shape {spec.shape}") from error
        return self._results[spec]

    def apply(self, array: Array) -> Array:
        # It may write to its argument, or keep its result.
        return np.array(self.function(array.copy()))
