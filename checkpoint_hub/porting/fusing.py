"""The steps that make one tensor of several, or several of one."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from checkpoint_hub.model.dtypes import Array
from checkpoint_hub.porting.errors import Misfit
from checkpoint_hub.porting.steps import NEEDS_SOURCE, Spec, Step, joined, words
from checkpoint_hub.porting.value_steps import Add, summed


def _alike(specs: list[Spec], advice: str) -> Spec:
    if len(set(specs)) > 1:
        raise Misfit(f"the sources differ: {', '.join(f'{dtype} {shape}' for shape, dtype in specs[:8])}; {advice}")
    return specs[0]


class Join(Step):
    """Makes one tensor of several."""


@dataclass(frozen=True)
class Stack(Join):
    def __str__(self) -> str:
        return "stack"

    def specs(self, specs: list[Spec]) -> list[Spec]:
        shape, dtype = _alike(specs, "join unequal ones with `concat AXIS`")
        return [Spec((len(specs), *shape), dtype)]

    def run(self, arrays: list[Array]) -> list[Array]:
        return [joined([array[None] for array in arrays], 0)]

    def undo(self, before: list[Spec] | None) -> Step:
        return Unstack()


@dataclass(frozen=True)
class Sum(Join):
    def __str__(self) -> str:
        return "sum"

    def specs(self, specs: list[Spec]) -> list[Spec]:
        return [Add(()).spec(_alike(specs, "only equal shapes can be summed"))]

    def run(self, arrays: list[Array]) -> list[Array]:
        return [summed(arrays[0], arrays[1:])]


@dataclass(frozen=True)
class Concat(Join):
    axis: int
    shares: tuple[int, ...] = ()

    def __str__(self) -> str:
        return words("concat", self.axis, *self.shares)

    def specs(self, specs: list[Spec]) -> list[Spec]:
        total = sum(spec.length(self.axis) for spec in specs)
        whole = _alike([spec.resized(self.axis, total) for spec in specs], "the other axes must agree")
        if self.shares and Split(self.axis, self.shares).specs([whole]) != specs:
            raise Misfit(f"the sources' lengths are not in the proportions {self.shares}")
        return [whole]

    def run(self, arrays: list[Array]) -> list[Array]:
        return [joined(arrays, self.axis)]

    def undo(self, before: list[Spec] | None) -> Step:
        if not self.shares and before is None:
            raise Misfit(f"`{self}` forgets where it joined. Give proportions, as in `{self} 1 1 1`, {NEEDS_SOURCE}")
        shares = self.shares or tuple(spec.length(self.axis) for spec in before or ())
        if 0 in shares and any(shares):
            raise Misfit(f"`{self}` joins an empty tensor, which no split gives back. Leave it out")
        return Split(self.axis, shares)


class Divide(Step):
    """Makes several tensors of one."""


@dataclass(frozen=True)
class Unstack(Divide):
    #: How many targets the rule has.
    count: int = 0

    def __str__(self) -> str:
        return "unstack"

    def specs(self, specs: list[Spec]) -> list[Spec]:
        if specs[0].length(0) != self.count:
            raise Misfit(f"the first axis of {specs[0].shape} is not {self.count} long; cut it with `split AXIS`")
        return [Spec(specs[0].shape[1:], specs[0].dtype)] * self.count

    def run(self, arrays: list[Array]) -> list[Array]:
        return [arrays[0][at, ...] for at in range(self.count)]

    def undo(self, before: list[Spec] | None) -> Step:
        return Stack()


@dataclass(frozen=True)
class Split(Divide):
    axis: int
    shares: tuple[int, ...] = ()

    def __str__(self) -> str:
        return words("split", self.axis, *(self.shares if len(set(self.shares)) > 1 else ()))

    def specs(self, specs: list[Spec]) -> list[Spec]:
        unit = specs[0].block(self.axis, sum(self.shares))
        return [specs[0].resized(self.axis, unit * share) for share in self.shares]

    def run(self, arrays: list[Array]) -> list[Array]:
        unit = arrays[0].shape[self.axis] // sum(self.shares)
        return list(np.split(arrays[0], [unit * end for end in accumulate(self.shares[:-1])], self.axis))

    def undo(self, before: list[Spec] | None) -> Step:
        return Concat(self.axis, self.shares)
