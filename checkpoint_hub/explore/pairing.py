"""Comparing tensors in pairs, and finding those that were transposed or renamed."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cache
from itertools import permutations
from math import inf, isnan, sqrt
from typing import NamedTuple

import numpy as np

from checkpoint_hub.engine.buffers import copied
from checkpoint_hub.engine.dequantizing import Dequantized
from checkpoint_hub.engine.source import STREAM_BATCH, Chunk, TensorSource, batched
from checkpoint_hub.explore.blocks import BLOCK, Scratch, real_blocks, square_root
from checkpoint_hub.explore.gap import Gap, Tolerance, block_gap, gaps
from checkpoint_hub.explore.names import natural_key
from checkpoint_hub.explore.statistics import Stats, many_stats
from checkpoint_hub.model.dtypes import Array
from checkpoint_hub.model.locations import Shape

_HIGHEST_RANK = 5
_SAMPLE = 1024
#: A tensor whose values also changed still counts as transposed if it then lies this near, in relative norm.
_NEAR = 0.1
#: How many tensors with the nearest statistics are looked at for a new name, and how many are then compared.
_NEIGHBOURS, _ATTEMPTS = 64, 3
_WORD = re.compile(r"[0-9]+|[^\W\d_]+")


class Match(NamedTuple):
    #: The name in `b`.
    name: str
    gap: Gap
    #: Set if `b` is `a.transpose(axes)`.
    axes: Shape | None = None


@cache
def _turns(before: Shape, after: Shape) -> list[Shape]:
    """The transpositions from one shape to the other that differ in effect, and have any."""
    if len(before) > _HIGHEST_RANK or sorted(before) != sorted(after) or 0 in before:
        return []
    by_effect: dict[Shape, Shape] = {}
    for axes in permutations(range(len(before))):
        if tuple(before[axis] for axis in axes) == after:
            by_effect.setdefault(tuple(axis for axis in axes if before[axis] > 1), axes)
    return list(by_effect.values())[before == after :]


def _slabs(array: Array) -> Iterator[Array]:
    """A view's elements in C order, without copying all of it at once."""
    row = array.size // len(array)
    if row > 16 * BLOCK:
        for part in array:
            yield from _slabs(part)
        return
    step = 16 * BLOCK // row
    for start in range(0, len(array), step):
        part = array[start : start + step]
        yield (part if part.flags.c_contiguous or part.dtype.hasobject else copied(part)).reshape(-1)


def _blocks(array: Array) -> Iterator[Chunk]:
    return (Chunk("", slab[at : at + BLOCK], 0) for slab in _slabs(array) for at in range(0, slab.size, BLOCK))


def _best_turn(name: str, a: Array, b: Array, tolerance: Tolerance) -> Match:
    """A sample picks the transpositions that are worth comparing in full."""
    turns = _turns(a.shape, b.shape)
    if len(turns) > 1:
        where, scratch = np.unravel_index(np.random.default_rng(0).integers(b.size, size=_SAMPLE), b.shape), Scratch()
        with np.errstate(all="ignore"):
            errors = [block_gap(scratch, a.transpose(axes)[where], b[where], tolerance).dd for axes in turns]
        turns = [axes for axes, error in zip(turns, errors, strict=True) if error == min(errors)]
    for axes in turns:
        match = Match(name, gaps(_blocks(a.transpose(axes)), _blocks(b), tolerance)[""], axes)
        if not match.gap.differing:
            break
    return match


class Pairing:
    def __init__(self, a: TensorSource, b: TensorSource, tolerance: Tolerance) -> None:
        self._a, self._b, self._tolerance = a, b, tolerance
        self._real_a, self._real_b = Dequantized(a), Dequantized(b)

    def shapes(self, old: str, new: str) -> tuple[Shape, Shape]:
        return self._real_a.info(old).shape, self._real_b.info(new).shape

    def compare(self, pairs: dict[str, str]) -> dict[str, Match]:
        """Pairs whose shapes differ, other than by a transposition, are left out."""
        shapes = {old: self.shapes(old, new) for old, new in pairs.items()}
        straight = [old for old, (before, after) in shapes.items() if before == after]
        with (
            closing(real_blocks(self._a, straight)) as first,
            closing(real_blocks(self._b, [pairs[old] for old in straight])) as second,
        ):
            matches = {old: Match(pairs[old], gap) for old, gap in gaps(first, second, self._tolerance).items()}
        turned = [
            old for old in pairs if _turns(*shapes[old]) and (old not in matches or self._shuffled(matches[old].gap))
        ]
        # These are held whole, so nothing is read ahead.
        for batch in batched(turned, lambda old: self._real_a.info(old).nbytes, STREAM_BATCH):
            before, after = self._real_a.read_many(batch), self._real_b.read_many([pairs[old] for old in batch])
            for old in batch:
                match = _best_turn(pairs[old], before.pop(old), after.pop(pairs[old]), self._tolerance)
                as_it_is = matches[old].gap.relative if old in matches else inf
                if not match.gap.differing or match.gap.relative < min(_NEAR, as_it_is * _NEAR):
                    matches[old] = match
        return matches

    def _shuffled(self, gap: Gap) -> bool:
        """Whether the same values might be in other places: they moved far, and yet the norm stayed."""
        if not gap.differing or gap.largest == inf:
            return bool(gap.differing)
        before, after = square_root(gap.aa), square_root(gap.bb)
        allowed = self._tolerance.rtol * after + self._tolerance.atol * sqrt(gap.count)
        return gap.relative > 0.01 and abs(after - before) <= allowed + before * (0.01 if gap.relative > 0.5 else 1e-6)

    def renames(self, removed: Sequence[str], added: Sequence[str]) -> dict[str, Match]:
        """Statistics, which a transposition leaves alone, propose the pairs; comparing every value confirms them."""
        old_sizes = {name: _sizes(self._real_a.info(name).shape) for name in removed}
        new_sizes = {name: _sizes(self._real_b.info(name).shape) for name in added}
        shared = {sizes for sizes in {*old_sizes.values()} & {*new_sizes.values()} if 0 not in sizes}
        olds = many_stats(self._a, [name for name in removed if old_sizes[name] in shared])
        news = many_stats(self._b, [name for name in added if new_sizes[name] in shared])
        found: dict[str, Match] = {}
        refuted: set[tuple[str, str]] = set()
        for _ in range(_ATTEMPTS):
            proposed = self._propose(olds, news, refuted)
            refuted.update(proposed.items())
            for old, match in self.compare({old: proposed[old] for old in olds if old in proposed}).items():
                if not match.gap.differing:
                    found[old] = match
                    del olds[old], news[match.name]
        return found

    def _propose(self, olds: dict[str, Stats], news: dict[str, Stats], refuted: set[tuple[str, str]]) -> dict[str, str]:
        pools: defaultdict[Shape, list[tuple[tuple[float, ...], str]]] = defaultdict(list)
        for name in sorted(news, key=natural_key):
            pools[_sizes(news[name].shape)].append((_profile(news[name]), name))
        for pool in pools.values():
            pool.sort(key=lambda entry: entry[0][0])
        proposed = {}
        for old in sorted(olds, key=natural_key):
            pool, profile = pools[_sizes(olds[old].shape)], _profile(olds[old])
            largest = max(map(abs, profile))
            # Every value within this distance keeps each statistic within it. The last term is for rounding.
            allowed = self._tolerance.atol + (2 * self._tolerance.rtol + 1e-9) * largest
            middle = bisect_left(pool, profile[0], key=lambda entry: entry[0][0])
            candidates = []
            reach = range(max(middle - _NEIGHBOURS * any(self._tolerance), 0), min(middle + _NEIGHBOURS, len(pool)))
            for at in reach:
                other, new = pool[at]
                if other[0] > profile[0] + allowed:
                    break
                distance = max(abs(left - right) for left, right in zip(profile, other, strict=True))
                if distance <= allowed and (old, new) not in refuted:
                    # Among equal tensors, such as biases that are still zero, the most similar name wins.
                    likeness = len({*_WORD.findall(old)} & {*_WORD.findall(new)})
                    candidates.append((round(distance / (largest or 1), 9), -likeness, at))
            if candidates:
                proposed[old] = pool.pop(min(candidates)[-1])[1]
        return proposed


def _sizes(shape: Shape) -> Shape:
    return tuple(sorted(shape))


def _profile(stats: Stats) -> tuple[float, ...]:
    return (0.0,) * 4 if isnan(stats.max) else (float(stats.max), float(stats.min), stats.mean, stats.std)
