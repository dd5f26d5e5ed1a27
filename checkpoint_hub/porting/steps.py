"""What a rule can do to its tensors. Each step knows its result's shape, how to run, and how to be undone."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import prod
from typing import ClassVar, NamedTuple

import numpy as np

from checkpoint_hub.engine.buffers import copy_into, empty
from checkpoint_hub.model.dtypes import Array, dtype_name, numpy_dtype
from checkpoint_hub.model.locations import Shape
from checkpoint_hub.porting.errors import Misfit

_MOST_GROWTH, _FREE_ELEMENTS = 16, 1 << 20
NEEDS_SOURCE = "or pass the source to inverse()"


class Spec(NamedTuple):
    shape: Shape
    dtype: str

    @classmethod
    def of(cls, array: Array) -> Spec:
        return cls(array.shape, dtype_name(array.dtype))

    def length(self, axis: int) -> int:
        if not -len(self.shape) <= axis < len(self.shape):
            raise Misfit(f"shape {self.shape} has no axis {axis}")
        return self.shape[axis]

    def block(self, axis: int, count: int) -> int:
        if self.length(axis) % count:
            raise Misfit(f"axis {axis} of shape {self.shape} does not divide into {count} equal parts")
        return self.length(axis) // count

    def resized(self, axis: int, length: int) -> Spec:
        shape = list(self.shape)
        shape[axis] = length
        return Spec(tuple(shape), self.dtype)

    def zeros(self) -> Array:
        return (
            np.full(self.shape, b"", object) if self.dtype == "bytes" else np.zeros(self.shape, numpy_dtype(self.dtype))
        )


def words(*parts: object) -> str:
    return " ".join(map(str, parts))


def along(array: Array, axis: int, span: slice) -> Array:
    return array[(*[slice(None)] * (axis % array.ndim), span)]


def joined(arrays: Sequence[Array], axis: int) -> Array:
    """Like `np.concatenate`, which is slow for transposed inputs."""
    ends = list(accumulate(array.shape[axis] for array in arrays))
    result = empty(Spec.of(arrays[0]).resized(axis, ends[-1]).shape, arrays[0].dtype)
    for array, end in zip(arrays, ends, strict=True):
        copy_into(along(result, axis, slice(end - array.shape[axis], end)), array)
    return result


class Step:
    """Works on each of a rule's tensors in turn, unless it overrides `specs` and `run`. Inputs are never written."""

    #: Whether it is the caller's own code, which no limit on a rule file binds.
    is_trusted: ClassVar[bool] = False

    def spec(self, spec: Spec) -> Spec:
        return spec

    def apply(self, array: Array) -> Array:
        return array

    def specs(self, specs: list[Spec]) -> list[Spec]:
        return [self.spec(spec) for spec in specs]

    def run(self, arrays: list[Array]) -> list[Array]:
        return [self.apply(array) for array in arrays]

    def undo(self, before: list[Spec] | None) -> Step:
        """The step that reverses this one. `before` describes this one's inputs, if they are known."""
        raise Misfit(f"`{self}` loses information")


@dataclass(frozen=True)
class Transpose(Step):
    def __str__(self) -> str:
        return "T"

    def spec(self, spec: Spec) -> Spec:
        if len(spec.shape) > 2:
            raise Misfit(f"T is for matrices, and would also swap the kernel axes of {spec.shape}; name the axes")
        return Spec(spec.shape[::-1], spec.dtype)

    def apply(self, array: Array) -> Array:
        return array.T

    def undo(self, before: list[Spec] | None) -> Step:
        return self


@dataclass(frozen=True)
class Reshape(Step):
    shape: Shape

    def __str__(self) -> str:
        return words("reshape", *self.shape)

    def spec(self, spec: Spec) -> Spec:
        known = prod(size for size in self.shape if size != -1)
        shape = tuple(prod(spec.shape) // (known or 1) if size == -1 else size for size in self.shape)
        if prod(shape) != prod(spec.shape) or min(shape, default=0) < 0 or self.shape.count(-1) > 1:
            raise Misfit(f"shape {spec.shape} cannot become {self.shape}")
        return Spec(shape, spec.dtype)

    def apply(self, array: Array) -> Array:
        return array.reshape(self.spec(Spec.of(array)).shape)

    def undo(self, before: list[Spec] | None) -> Step:
        if before is None or len({spec.shape for spec in before}) > 1:
            raise Misfit(f"`{self}` forgets the old shape. Use an axis pattern, {NEEDS_SOURCE}")
        return Reshape(before[0].shape)


@dataclass(frozen=True)
class Take(Step):
    axis: int
    order: tuple[int, ...]

    def __str__(self) -> str:
        return words("take", self.axis, *self.order)

    def spec(self, spec: Spec) -> Spec:
        if max(self.order) >= spec.length(self.axis):
            raise Misfit(f"axis {self.axis} of shape {spec.shape} has no index {max(self.order)}")
        return spec.resized(self.axis, len(self.order))

    def apply(self, array: Array) -> Array:
        return array.take(self.order, self.axis)

    def undo(self, before: list[Spec] | None) -> Step:
        if before is None:
            raise Misfit(f"`{self}` may leave entries out. Use `gates`, {NEEDS_SOURCE}")
        if any(spec.length(self.axis) != len(self.order) for spec in before):
            return super().undo(before)
        return Take(self.axis, tuple(map(int, np.argsort(self.order))))


@dataclass(frozen=True)
class Gates(Step):
    """Reorders equal blocks, each of which has a letter."""

    axis: int
    old: str
    new: str

    def __str__(self) -> str:
        return words("gates", self.axis, self.old, self.new)

    def spec(self, spec: Spec) -> Spec:
        spec.block(self.axis, len(self.old))
        return spec

    def apply(self, array: Array) -> Array:
        blocks = np.split(array, len(self.old), self.axis)
        return joined([blocks[self.old.index(gate)] for gate in self.new], self.axis)

    def undo(self, before: list[Spec] | None) -> Step:
        return Gates(self.axis, self.new, self.old)


@dataclass(frozen=True)
class Flip(Step):
    """Reverses every axis from `first` on."""

    first: int

    def __str__(self) -> str:
        return words("flip", self.first)

    def spec(self, spec: Spec) -> Spec:
        spec.length(self.first)
        return spec

    def apply(self, array: Array) -> Array:
        return np.flip(array, tuple(range(array.ndim)[self.first :]))

    def undo(self, before: list[Spec] | None) -> Step:
        return self


@dataclass(frozen=True)
class Slice(Step):
    axis: int
    start: int | None
    stop: int | None

    def __str__(self) -> str:
        return words("slice", self.axis, ":".join("" if end is None else str(end) for end in (self.start, self.stop)))

    def spec(self, spec: Spec) -> Spec:
        length = spec.length(self.axis)
        kept = len(range(length)[self.start : self.stop])
        if not kept or any(abs(end or 0) > length for end in (self.start, self.stop)):
            raise Misfit(f"it is empty, or lies outside shape {spec.shape}")
        return spec.resized(self.axis, kept)

    def apply(self, array: Array) -> Array:
        return along(array, self.axis, slice(self.start, self.stop))


@dataclass(frozen=True)
class Pad(Step):
    axis: int
    before: int
    after: int

    def __str__(self) -> str:
        return words("pad", self.axis, self.before, self.after)

    def spec(self, spec: Spec) -> Spec:
        return spec.resized(self.axis, self.before + spec.length(self.axis) + self.after)

    def apply(self, array: Array) -> Array:
        result = self.spec(Spec.of(array)).zeros()
        copy_into(self.undo(None).apply(result), array)
        return result

    def undo(self, before: list[Spec] | None) -> Step:
        return Slice(self.axis, self.before, -self.after or None)


def _extent(specs: list[Spec]) -> int:
    """An empty axis counts as 1, since numpy limits the other axes all the same."""
    return sum(prod(size or 1 for size in spec.shape) for spec in specs)


def results(steps: Sequence[Step], specs: list[Spec]) -> list[Spec]:
    start = _extent(specs)
    for step in steps:
        try:
            specs = step.specs(specs)
            if step.is_trusted:
                start = _extent(specs)
            elif _extent(specs) > _MOST_GROWTH * start + _FREE_ELEMENTS:
                raise Misfit(f"it would make the tensor more than {_MOST_GROWTH} times as large")
        except Misfit as misfit:
            raise Misfit(f"`{step}` does not apply: {misfit}") from None
    return specs


def run(steps: Sequence[Step], arrays: list[Array]) -> list[Array]:
    for step in steps:
        arrays = step.run(arrays)
    return arrays
