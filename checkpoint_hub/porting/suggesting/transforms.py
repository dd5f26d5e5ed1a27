"""The steps that turn one layout into another."""

from functools import lru_cache
from math import prod

from checkpoint_hub.model.locations import Shape
from checkpoint_hub.porting.errors import Misfit, RuleError
from checkpoint_hub.porting.rule import Rule
from checkpoint_hub.porting.steps import Spec, Step, results

_CANONICAL = "gopqijdhw1"
_SPARE_LETTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGH"

#: A shape, and a letter for each axis. With no letters, the elements are in canonical order already.
Layout = tuple[Shape, str]


@lru_cache(maxsize=1024)
def fitting_steps(steps: tuple[str, ...], inputs: tuple[Spec, ...], shapes: tuple[Shape, ...]) -> list[Step] | None:
    """The steps ready to run, if they turn `inputs` into tensors of these shapes."""
    source, target = (f"{{1..{len(side)}}}" if side[1:] else "x" for side in (inputs, shapes))
    try:
        compiled = Rule(source, target, *steps).steps
        return compiled if tuple(spec.shape for spec in results(compiled, list(inputs))) == shapes else None
    except Misfit, RuleError:
        return None


def permutation(axes: str, order: str) -> tuple[str, ...]:
    if axes == order:
        return ()
    return ("T",) if len(axes) == 2 else (f"{' '.join(axes)} -> {' '.join(order)}",)


def _canonical(layout: Layout) -> list[int]:
    shape, axes = layout
    return sorted((at for at, size in enumerate(shape) if size != 1), key=lambda at: _CANONICAL.find(axes[at : at + 1]))


def relayout(source: Layout, target: Layout) -> tuple[str, ...] | None:
    """None if no rearrangement fits."""
    (shape, axes), (wanted, wanted_axes) = source, target
    if prod(shape) != prod(wanted):
        return None
    if axes and "1" not in axes and dict(zip(axes, shape, strict=True)) == dict(zip(wanted_axes, wanted, strict=False)):
        return permutation(axes, wanted_axes)
    if (sum(size != 1 for size in wanted) <= 1 and not (axes and wanted_axes)) or not prod(shape):
        return () if shape == wanted else (" ".join(["reshape", *(str(n if n < 2 else -1) for n in wanted)]),)
    # Both sides' axes, laid end to end in canonical order, are cut into the factors that they have in common.
    left: list[list[str]] = [[] for _ in shape]
    right: list[list[str]] = [[] for _ in wanted]
    here = [[at, shape[at]] for at in _canonical(source)]
    there = [[at, wanted[at]] for at in _canonical(target)]
    sizes: dict[str, int] = {}
    while here:
        size = min(here[0][1], there[0][1])
        if here[0][1] % size or there[0][1] % size:
            return None
        names = axes[here[0][0] :][:1] + wanted_axes[there[0][0] :][:1] + _SPARE_LETTERS
        sizes[name := next(letter for letter in names if letter not in sizes)] = size
        for groups, queue in ((left, here), (right, there)):
            groups[queue[0][0]].append(name)
            queue[0][1] //= size
            if queue[0][1] == 1:
                del queue[0]
    if left == right:
        return ()
    if len(shape) == 2 and left == right[::-1]:
        return ("T",)

    def spelled(group: list[str], sized: bool) -> str:
        rest = [f"{name}={sizes[name]}" if sized else name for name in group[1:]]
        return f"({' '.join(group[:1] + rest)})" if rest else "".join(group) or "1"

    return (f"{' '.join(spelled(one, True) for one in left)} -> {' '.join(spelled(one, False) for one in right)}",)
