"""einops-style axis patterns. einops itself cannot give a result's shape without an array, or copy in blocks."""

import re
from dataclasses import dataclass
from itertools import starmap
from math import prod

from checkpoint_hub.engine.buffers import copied
from checkpoint_hub.model.dtypes import Array
from checkpoint_hub.porting.errors import Misfit
from checkpoint_hub.porting.steps import NEEDS_SOURCE, Spec, Step

Side = tuple[tuple[str, ...], ...]

MOST_AXES = 32
_REST = "..."
#: `(...)`, which makes one axis of the rest. The 1 tells it from a bare `...`.
_MERGED = (_REST, "1")
_GROUP = re.compile(r"\(([^()]*)\)|([^\s()]+|\S)")
_AXIS = re.compile(r"([A-Za-z]\w*)(?:=([1-9]\d{0,11}))?|[1-9]\d{0,11}|\.\.\.", re.ASCII)


def _flat(side: Side) -> list[str]:
    return [axis for group in side for axis in group if axis != "1"]


def _read_side(text: str, sizes: dict[str, int]) -> Side:
    def name(word: str) -> str:
        if not (found := _AXIS.fullmatch(word)):
            raise Misfit(f"{word[:40]!r} is no axis. Write a name, name=SIZE, a number, ... or a group in brackets")
        axis, size = found[1] or word, word if word.isdigit() else found[2]
        if size and sizes.setdefault(axis, int(size)) != int(size):
            raise Misfit(f"axis {axis} is given two sizes")
        return axis

    def group(inner: str, single: str) -> tuple[str, ...]:
        axes = tuple(name(word) for word in (inner or single).split() if word != "1")
        return _MERGED if inner and axes == (_REST,) else axes

    return tuple(starmap(group, _GROUP.findall(text)))


@dataclass(frozen=True)
class Rearrange(Step):
    left: Side
    right: Side
    sizes: tuple[tuple[str, int], ...] = ()

    @classmethod
    def parse(cls, text: str) -> Rearrange:
        sizes: dict[str, int] = {}
        left, right = (_read_side(side, sizes) for side in text.split("->", 1))
        axes = _flat(left)
        if sorted(axes) != sorted(_flat(right)) or len(set(axes)) < len(axes):
            raise Misfit("each axis must stand once on each side of ->")
        if max(len(axes), len(left), len(right)) > MOST_AXES:
            raise Misfit(f"there are more than {MOST_AXES} axes")
        step = cls(left, right, tuple(sizes.items()))
        if any(_REST in group and group[1:] for group in left):
            raise Misfit("... cannot stand in brackets before ->. Name those axes")
        if group := step._undetermined():
            raise Misfit(f"the sizes in ({' '.join(group)}) are unknown. Give all but one, as in {group[0]}=4")
        return step

    def __str__(self) -> str:
        def side(groups: Side, sizes: dict[str, int]) -> str:
            spelled = [[f"{a}={sizes[a]}" if a in sizes and not a.isdigit() else a for a in group] for group in groups]
            return " ".join(f"({' '.join(group)})" if group[1:] else "".join(group) or "1" for group in spelled)

        return f"{side(self.left, dict(self.sizes))} -> {side(self.right, {})}".strip()

    def _undetermined(self) -> tuple[str, ...]:
        known = dict(self.sizes)
        for group in self.left:
            if sum(axis not in known for axis in group) > 1 or (_REST in group and group[1:]):
                return group
        return ()

    def _resolved(self, spec: Spec) -> tuple[Side, Side, dict[str, int]]:
        """Both sides with `...` spelled out, and the size of every axis."""
        rest = tuple(f".{at}" for at in range(len(spec.shape) - len(self.left) + 1))

        def spelled(side: Side) -> Side:
            groups: list[tuple[str, ...]] = []
            for group in side:
                axes = tuple(one for axis in _flat((group,)) for one in (rest if axis == _REST else [axis]))
                groups += [(axis,) for axis in axes] if group == (_REST,) else [axes]
            return tuple(groups)

        left, sizes = spelled(self.left), dict(self.sizes)
        if len(left) != len(spec.shape):
            raise Misfit(f"shape {spec.shape} does not have {len(left)} axes")
        for group, length in zip(left, spec.shape, strict=True):
            known = prod(sizes.get(axis, 1) for axis in group)
            sizes |= {axis: length // known for axis in group if axis not in sizes}
            if prod(sizes[axis] for axis in group) != length:
                raise Misfit(f"({' '.join(group) or 1}) cannot be {length} long, as it is in shape {spec.shape}")
        if max(len(sizes), len(spelled(self.right))) > MOST_AXES:
            raise Misfit(f"there are more than {MOST_AXES} axes")
        return left, spelled(self.right), sizes

    def spec(self, spec: Spec) -> Spec:
        _, right, sizes = self._resolved(spec)
        return Spec(tuple(prod(sizes[axis] for axis in group) for group in right), spec.dtype)

    def apply(self, array: Array) -> Array:
        left, right, sizes = self._resolved(Spec.of(array))
        shape, axes = self.spec(Spec.of(array)).shape, _flat(left)
        if not array.size:  # Its factors can be any size, even more than numpy can count.
            return array.reshape(shape)
        moved = array.reshape([sizes[axis] for axis in axes]).transpose([axes.index(axis) for axis in _flat(right)])
        if not moved.flags.c_contiguous:
            moved = copied(moved.squeeze())
        return moved.reshape(shape)

    def undo(self, before: list[Spec] | None) -> Step:
        sizes = dict(self.sizes)
        if before:
            found = [self._resolved(spec)[2] for spec in before]
            inner = [axis for group in self.right for axis in group[1:] if axis not in _MERGED]
            shared = {axis: found[0][axis] for axis in inner if len({one[axis] for one in found}) == 1}
            sizes |= {axis: size for axis, size in shared.items() if size}
        step = Rearrange(self.right, self.left, tuple(sizes.items()))
        if group := step._undetermined():
            raise Misfit(f"`{self}` forgets the sizes in ({' '.join(group)}). Give all but one, {NEEDS_SOURCE}")
        return step
