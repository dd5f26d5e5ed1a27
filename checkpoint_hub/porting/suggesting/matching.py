"""Pairing the layers of two models.

Layers of one shape form a pool. A pool is split by whatever marks equally many of its layers on both sides, such as
"query" in a name, and what cannot be split is paired in running order. A pair is sure only if each step to it was.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable

from checkpoint_hub.porting.folding import grouped
from checkpoint_hub.porting.suggesting.layers import Layer
from checkpoint_hub.porting.suggesting.order import in_order, is_in_block
from checkpoint_hub.porting.suggesting.pairs import (
    CONFLICT,
    TIE,
    UNEVEN,
    Pair,
    Pool,
    cross_check,
    loose_form,
    strict_form,
)
from checkpoint_hub.porting.suggesting.words import CONCEPTS, GENERIC, Path

Marks = Callable[[Layer], Iterable[Hashable]]

_TRUST = {concept: at for at, concept in enumerate(CONCEPTS)}
_TABLES = {"word", "position", "segment", "relative"}
_DEEPEST = 100


def _by_values(layer: Layer) -> Iterable[Hashable]:
    return [] if layer.twin is None else [layer.twin]


def _by_meaning(layer: Layer) -> Iterable[Hashable]:
    widens = layer.axes and layer.outputs > layer.inputs and not layer.is_table
    narrows = layer.axes and layer.outputs < layer.inputs and not layer.is_table
    marks = {"widens": widens, "narrows": narrows, "table": layer.axes and layer.is_table}
    return [*layer.concepts - {"output", "before", "after"}, *(mark for mark, holds in marks.items() if holds)]


def _by_words(layer: Layer) -> Iterable[Hashable]:
    return [*layer.words - GENERIC, *(f"is {one}" for one in layer.concepts & {"output", "before", "after"})]


def _by_build(layer: Layer) -> Iterable[Hashable]:
    return [
        mark
        for mark, holds in {
            "convolution": len(layer.axes) > 3,
            "bare": not layer.main.leaf,
            "biased": "bias" in layer.tensors,
        }.items()
        if holds
    ]


def _by_nesting(layer: Layer) -> Iterable[Hashable]:
    return ["in block"] if is_in_block(layer) else []


def _cells(pool: Pool, key: Callable[[Layer], Hashable]) -> list[Pool]:
    sources, targets = (grouped(side, key) for side in pool)
    return [(sources.get(one, []), targets.get(one, [])) for one in sources | targets]


def _counts(pool: Pool, marks: Marks) -> tuple[Counter[Hashable], Counter[Hashable]]:
    sources, targets = (Counter(mark for layer in side for mark in marks(layer)) for side in pool)
    return sources, targets


def _most_trusted(marks: Iterable[Hashable]) -> Hashable:
    return min(
        marks, key=lambda mark: (_TRUST.get(str(mark), -1 if mark in ("widens", "narrows") else len(_TRUST)), str(mark))
    )


class _Matcher:
    def __init__(self, sources: list[Layer], targets: list[Layer]) -> None:
        self.sides = sources, targets
        self.pairs: list[Pair] = []
        self.paired: set[Layer] = set()
        self.doubts: dict[Layer, str] = {}
        #: The number of each layer's pair, if that is sure.
        self.sure: dict[Layer, int] = {}
        #: For each side, the sure pairs under each prefix of a path.
        self.under: dict[tuple[bool, Path], set[int]] = defaultdict(set)
        self.is_target = dict.fromkeys(sources, False) | dict.fromkeys(targets, True)

    def left(self) -> Pool:
        sources, targets = ([layer for layer in side if layer not in self.paired] for side in self.sides)
        return sources, targets

    def pair(self, source: Layer, target: Layer, doubt: str = "") -> None:
        doubt = doubt or self.doubts.get(source) or self.doubts.get(target) or ""
        for layer in (source, target) if not doubt else ():
            self.sure[layer] = len(self.pairs)
            for depth in range(1, len(layer.path) + 1):
                self.under[self.is_target[layer], layer.path[:depth]].add(len(self.pairs))
        self.pairs.append(Pair(source, target, doubt))
        self.paired |= {source, target}

    def by_neighbours(self, layer: Layer) -> Iterable[Hashable]:
        """The paired layers that share a module with this one, nearest module first."""
        modules = (
            self.under.get((self.is_target[layer], layer.path[:depth])) for depth in range(len(layer.path), 0, -1)
        )
        return list({frozenset(pairs) for pairs in modules if pairs and len(pairs) <= 200})

    def split(self, pool: Pool, marks: Marks) -> list[Pool]:
        here, there = _counts(pool, marks)
        even = {mark for mark, count in here.items() if count == there[mark] and count < max(map(len, pool))}
        if not even:
            return []
        cells = _cells(pool, lambda layer: frozenset(even.intersection(marks(layer))))
        odd = [cell for cell in cells if len(cell[0]) != len(cell[1])]
        disputed = [layer for cell in odd for side in cell for layer in side if even.intersection(marks(layer))]
        if not disputed:
            return cells
        self.doubts |= {layer: CONFLICT for layer in disputed if self.is_target[layer]}
        best = _most_trusted(even)
        return _cells(pool, lambda layer: best in marks(layer))

    def by_producer(self, layer: Layer) -> Iterable[Hashable]:
        """Each batch norm goes where its convolution went."""
        return [self.sure[layer.follows]] if layer.follows and layer.follows in self.sure else []

    def divided(self, pool: Pool, kinds: Iterable[Marks], final: bool, depth: int) -> bool:
        """Settle the parts into which the first telling kind of mark splits the pool."""
        cells = next(filter(None, (self.split(pool, marks) for marks in kinds)), []) if depth < _DEEPEST else []
        for cell in cells:
            self.settle(cell, final, depth + 1)
        return bool(cells)

    def settle(self, pool: Pool, final: bool, depth: int = 0) -> None:
        """Unless `final`, what cannot be settled surely waits."""
        sources, targets = pool
        if len(sources) == len(targets) == 1:
            self.pair(sources[0], targets[0])
            return
        by_names = (_by_values, _by_meaning, _by_words)
        if not sources or not targets or self.divided(pool, by_names, final, depth):
            return
        ordered = list(zip(in_order(sources), in_order(targets), strict=False)) if len(sources) == len(targets) else []
        is_sure = ordered and all(sure and also for (_, sure), (_, also) in ordered)
        # Two orders that put a lone layer at different ends of the blocks cannot both be right.
        if is_sure and all(is_in_block(source) == is_in_block(target) for (source, _), (target, _) in ordered):
            by_place: tuple[Marks, ...] = ()
        else:
            by_place = (self.by_producer, _by_nesting, *(() if is_sure else (_by_build, self.by_neighbours)))
        if self.divided(pool, by_place, final, depth) or not (is_sure or final):
            return
        for (source, sure), (target, also) in ordered:
            self.pair(source, target, "" if sure and also else TIE)
        if not ordered:
            self.settle_uneven(pool, depth)

    def settle_uneven(self, pool: Pool, depth: int) -> None:
        namesakes = [cell for cell in _cells(pool, lambda layer: layer.path) if len(cell[0]) == len(cell[1]) == 1]
        if len(namesakes) == min(map(len, pool)):
            for (source,), (target,) in namesakes:
                self.pair(source, target)
            return
        tables = [[layer for layer in side if layer.is_table] for side in pool]
        if (
            all(tables)
            and "relative" not in tables[0][0].concepts
            and len({layer.main.tied_to or layer.main.name for layer in pool[0]}) == 1
        ):
            # There is only one table to be had. The other targets are tied to it later.
            self.pair(
                tables[0][0],
                tables[1][0],
                "" if len({frozenset(one.concepts & _TABLES) for one in tables[1]} - {frozenset()}) < 2 else UNEVEN,
            )
            return
        larger = len(pool[1]) > len(pool[0])
        surplus = abs(len(pool[0]) - len(pool[1]))
        for marks in (_by_meaning, _by_words) if depth < _DEEPEST else ():
            counts = _counts(pool, marks)
            # One side has some layers more, such as a pooler, and a word of their own shows which.
            own = [mark for mark, count in counts[larger].items() if count == surplus and not counts[not larger][mark]]
            extras = {frozenset(layer for layer in pool[larger] if mark in marks(layer)) for mark in own}
            if len(extras) == 1 and surplus < min(map(len, pool)):
                extra = extras.pop()
                sources, targets = ([layer for layer in side if layer not in extra] for side in pool)
                self.settle((sources, targets), True, depth + 1)
                return
            if shared := [m for m in counts[0] if counts[1][m] and counts[0][m] + counts[1][m] < sum(map(len, pool))]:
                best = _most_trusted(shared)
                self.doubts = dict.fromkeys(pool[1], UNEVEN) | self.doubts
                for cell in _cells(pool, lambda layer: best in marks(layer)):  # noqa: B023
                    self.settle(cell, True, depth + 1)
                return
        for (source, _), (target, _) in zip(in_order(pool[0]), in_order(pool[1]), strict=False):
            self.pair(source, target, UNEVEN)


def match(sources: list[Layer], targets: list[Layer]) -> list[Pair]:
    matcher = _Matcher(sources, targets)
    # Sure pairs first, since they help to settle their neighbours. A bias may be missing on one side.
    for key, final in ((strict_form, False), (strict_form, False), (loose_form, False), (loose_form, True)):
        for pool in sorted(_cells(matcher.left(), key), key=lambda pool: any(layer.is_norm for layer in pool[0])):
            if key is loose_form or len(pool[0]) == len(pool[1]):
                matcher.settle(pool, final)
    cross_check(matcher.pairs, matcher.left())
    return matcher.pairs
