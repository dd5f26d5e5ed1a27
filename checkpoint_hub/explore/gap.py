"""How far apart two tensors' values are. Blocks are measured apart, and their gaps add up."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from math import inf, nan
from typing import NamedTuple

import numpy as np

from checkpoint_hub.engine.source import Chunk
from checkpoint_hub.explore.blocks import Scratch, dot, map_blocks, safe_exponent, square_root
from checkpoint_hub.model.dtypes import Array, is_floating

#: A sum of squares in this range lost nothing that matters to float32's overflow or underflow.
_NARROW_LOW, _NARROW_HIGH = 1e-25, 1e35
#: An error this near its tolerance is judged again in float64.
_NARROW_DOUBT = 2e-6
_EXACT_INTEGERS = 1 << 53


class Tolerance(NamedTuple):
    """As in `numpy.isclose(a, b)`: values agree if `|a - b| <= atol + rtol * |b|`."""

    rtol: float = 0.0
    atol: float = 0.0


@dataclass(slots=True)
class Gap:
    count: int = 0
    #: Elements beyond the tolerance.
    differing: int = 0
    #: Infinite where only one side is NaN or Inf, or where strings differ.
    largest: float = 0.0
    #: Dot products over the elements that are finite on both sides, with `d = b - a`.
    aa: Fraction = Fraction()
    bb: Fraction = Fraction()
    ab: Fraction = Fraction()
    dd: Fraction = Fraction()

    def add(self, other: Gap) -> None:
        self.count += other.count
        self.differing += other.differing
        self.largest = max(self.largest, other.largest)
        self.aa += other.aa
        self.bb += other.bb
        self.ab += other.ab
        self.dd += other.dd

    @property
    def relative(self) -> float:
        """`|b - a| / |a|`."""
        if self.largest == inf or (self.dd and not self.aa):
            return inf
        return square_root(self.dd / self.aa) if self.dd else 0.0

    @property
    def cosine(self) -> float:
        if not (self.aa and self.bb):
            return nan
        return min(square_root(self.ab**2 / (self.aa * self.bb)), 1.0) * (-1 if self.ab < 0 else 1)


def _narrow_gap(scratch: Scratch, a: Array, b: Array, tolerance: Tolerance) -> Gap | None:
    """The usual case, without widening: float32 at most, nothing extreme. Otherwise None."""
    a, b = (x if x.dtype == np.float32 else scratch.copy(use, np.float32, x) for use, x in (("a", a), ("b", b)))
    differing = int(np.count_nonzero(np.not_equal(a, b, out=scratch.empty("mask", bool, a.size))))
    if not _NARROW_LOW < (aa := dot(a, a)) < _NARROW_HIGH:
        return None if differing or a.max() or a.min() else Gap(a.size)
    if not differing:
        return Gap(a.size, 0, 0.0, *[Fraction(aa)] * 3)
    bb = dot(b, b)
    d = np.subtract(b, a, out=scratch.empty("d", np.float32, a.size))
    dd = dot(d, d)
    if not (_NARROW_LOW < bb < _NARROW_HIGH and _NARROW_LOW < dd < _NARROW_HIGH):
        return None
    # For near vectors this is the more exact, as well as free: rounding in `aa` and `bb` cancels out of the cosine.
    ab = (aa + bb - dd) / 2 if dd < aa / 4 else dot(a, b)
    largest = float(max(d.max(), -d.min()))
    if any(tolerance):
        used = np.divide(np.abs(d, out=d), _allowed(scratch, b, tolerance), out=d)
        beyond = used > 1 + _NARROW_DOUBT
        doubtful = np.flatnonzero((used > 1 - _NARROW_DOUBT) ^ beyond)
        differing = int(np.count_nonzero(beyond))
        differing += _wide_gap(scratch, a[doubtful], b[doubtful], tolerance).differing if doubtful.size else 0
    return Gap(a.size, differing, largest, *map(Fraction, (aa, bb, ab, dd)))


def _allowed(scratch: Scratch, b: Array, tolerance: Tolerance) -> Array | float:
    if not tolerance.rtol:
        return tolerance.atol
    allowed: Array = np.abs(b, out=scratch.empty("allowed", b.real.dtype, b.size))
    allowed *= tolerance.rtol
    allowed += tolerance.atol
    return allowed


def _widened(scratch: Scratch, use: str, values: Array, dtype: type) -> tuple[Array, Array | None]:
    """The values, and for integers too long for a float, the low bits apart."""
    if values.dtype in (np.int64, np.uint64) and max(int(values.max()), -int(values.min())) > _EXACT_INTEGERS:
        low = np.fmod(values, values.dtype.type(2048))
        return scratch.copy(use, dtype, values - low), low.astype(np.float64)
    return scratch.copy(use, dtype, values), None


def _product(left: Array, right: Array) -> Fraction:
    left, right = left.view(np.float64), right.view(np.float64)
    if 1e-200 < abs(direct := dot(left, right)) < inf:
        return Fraction(direct)
    if not (left.any() and right.any()):
        return Fraction()
    up, down = (safe_exponent(float(np.abs(side).max())) for side in (left, right))
    return Fraction(dot(np.ldexp(left, -up), np.ldexp(right, -down))) * Fraction(2) ** (up + down)


def _wide_gap(scratch: Scratch, a: Array, b: Array, tolerance: Tolerance) -> Gap:
    gap = Gap(a.size)
    dtype = np.complex128 if "c" in (a.dtype.kind, b.dtype.kind) else np.float64
    (a, low_a), (b, low_b) = _widened(scratch, "a", a, dtype), _widened(scratch, "b", b, dtype)
    d = np.subtract(b, a, out=scratch.empty("d", dtype, a.size))
    for side, low, sign in ((b, low_b, 1), (a, low_a, -1)):
        if low is not None:
            d += sign * low
            side += low
    if not (finite := np.isfinite(d)).all():
        same = (a == b) | (np.isnan(a) & np.isnan(b))
        if unmatched := int(np.count_nonzero(~finite & ~same)):
            gap.differing, gap.largest = unmatched, inf
        a, b, d = a[finite], b[finite], d[finite]
    error = np.abs(d, out=scratch.empty("error", np.float64, d.size))
    gap.differing += int(np.count_nonzero(error > _allowed(scratch, b, tolerance)))
    gap.largest = max(gap.largest, float(error.max(initial=0)))
    gap.aa = gap.bb = gap.ab = _product(a, a)
    if gap.largest:
        gap.bb, gap.ab, gap.dd = _product(b, b), _product(a, b), _product(d, d)
    return gap


def block_gap(scratch: Scratch, a: Array, b: Array, tolerance: Tolerance) -> Gap:
    if not a.size:
        return Gap()
    if a.dtype.hasobject or b.dtype.hasobject:
        differing = int(np.count_nonzero(a != b)) if a.dtype == b.dtype else a.size
        return Gap(a.size, differing, inf if differing else 0.0)
    narrow = all(x.dtype == np.float32 or (x.itemsize < 4 and is_floating(x.dtype.name)) for x in (a, b))
    return (_narrow_gap(scratch, a, b, tolerance) if narrow else None) or _wide_gap(scratch, a, b, tolerance)


def _in_step(first: Iterable[Chunk], second: Iterator[Chunk]) -> Iterator[tuple[str, tuple[Array, Array]]]:
    """The same elements of two streams of equally large tensors, however each is cut."""
    right = np.empty(0)
    for name, left, _ in first:
        while True:
            right = right if right.size else next(second).values
            size = min(left.size, right.size)
            yield name, (left[:size], right[:size])
            left, right = left[size:], right[size:]
            if not left.size:
                break


def gaps(first: Iterable[Chunk], second: Iterator[Chunk], tolerance: Tolerance) -> dict[str, Gap]:
    """By the names in `first`."""
    found: dict[str, Gap] = {}
    for name, part in map_blocks(partial(block_gap, tolerance=tolerance), _in_step(first, second)):
        if name in found:
            found[name].add(part)
        else:
            found[name] = part
    return found
