"""One pass over a tensor's values. Blocks are summarised apart, and their summaries add up without loss."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from fractions import Fraction
from math import floor, frexp, isfinite, ldexp

import numpy as np

from checkpoint_hub.engine.source import Chunk
from checkpoint_hub.explore.blocks import Scratch, dot, map_blocks, safe_exponent, square_root
from checkpoint_hub.model.dtypes import Array, is_floating

#: The most bins. Their width is a power of two and their edges are its multiples, so a finer histogram
#: falls exactly into a coarser one, and the range need not be known beforehand.
BINS = 64
_SMALLEST_EXPONENT = -1074


@dataclass(slots=True)
class Summary:
    nan: int = 0
    inf: int = 0
    #: The rest is about the finite values.
    finite: int = 0
    zeros: int = 0
    low: float = 0
    high: float = 0
    #: Exact fractions, so that a large mean cannot cancel a small spread.
    total: Fraction = Fraction()
    squares: Fraction = Fraction()
    #: Bins are `2 ** exponent` wide, and the first holds `low`.
    exponent: int = 0
    counts: Array = field(default_factory=lambda: np.zeros(0, np.int64))

    @property
    def mean(self) -> float:
        return float(self.total / self.finite)

    @property
    def std(self) -> float:
        return square_root(max(self.squares - self.total**2 / self.finite, Fraction()) / self.finite)

    def edges(self) -> Array:
        if not self.finite:
            return np.zeros(0)
        first = _bin(self.low, self.exponent)
        steps = range(first, first + self.counts.size + 1)
        if isinstance(self.low, int):
            edges = [step << self.exponent for step in steps]
            return np.array(edges, np.int64 if edges[-1] < 1 << 63 else object)
        with np.errstate(over="ignore"):
            return np.ldexp(np.array(steps, np.float64), self.exponent)

    def add(self, other: Summary) -> None:
        self.nan += other.nan
        self.inf += other.inf
        if not other.finite:
            return
        parts = [part for part in (self, other) if part.finite]
        low, high = min(part.low for part in parts), max(part.high for part in parts)
        exponent = self.exponent if self.finite and (low, high) == (self.low, self.high) else _exponent(low, high)
        first = _bin(low, exponent)
        counts = np.zeros(_bin(high, exponent) - first + 1, np.int64)
        for part in parts:
            start, coarser = _bin(part.low, part.exponent), exponent - part.exponent
            if coarser:
                np.add.at(
                    counts, [(at >> coarser) - first for at in range(start, start + part.counts.size)], part.counts
                )
            else:
                counts[start - first : start - first + part.counts.size] += part.counts
        self.low, self.high, self.exponent, self.counts = low, high, exponent, counts
        self.finite += other.finite
        self.zeros += other.zeros
        self.total += other.total
        self.squares += other.squares


def _bin(value: float, exponent: int) -> int:
    if isinstance(value, int):
        return value >> exponent
    # Scaling can round a tiny negative number to zero.
    return floor(ldexp(value, -exponent)) or -(value < 0)


def _exponent(low: float, high: float) -> int:
    """That of the narrowest bins that cover the range."""
    if isinstance(low, int):
        exponent = max(int(high - low).bit_length() - 7, 0)
    else:
        largest, half = max(-low, high), high / 2 - low / 2
        finest = frexp(largest)[1] - 53 if largest else _SMALLEST_EXPONENT
        exponent = max(finest, frexp(half)[1] - 7 if half else finest, _SMALLEST_EXPONENT)
    while _bin(high, exponent) - _bin(low, exponent) >= BINS:
        exponent += 1
    return exponent


def measurable(scratch: Scratch, values: Array) -> Array:
    """As float32, float64, int64 or uint64. Complex numbers give their magnitude, and strings their length."""
    if values.dtype in (np.float32, np.float64, np.int64, np.uint64):
        return values
    if values.dtype.hasobject:
        return np.fromiter(map(len, values), np.int64, values.size)
    if values.dtype.kind == "c":
        return np.abs(values.astype(np.complex128))
    return scratch.copy("values", np.float32 if is_floating(values.dtype.name) else np.int64, values)


def _count(scratch: Scratch, bins: Array, size: int) -> Array:
    """Counting is the slowest step, so a large block's bins are counted two at a time."""
    if bins.size < BINS * BINS * 4 or bins.size % 2:
        return np.bincount(scratch.copy("index", np.intp, bins), minlength=size)
    half = bins.size // 2
    pairs = np.multiply(bins[:half], size, out=bins[:half])
    pairs += bins[half:]
    table = np.bincount(scratch.copy("index", np.intp, pairs), minlength=size * size).reshape(size, size)
    counts: Array = table.sum(0) + table.sum(1)
    return counts


def _histogram(scratch: Scratch, values: Array, low: float, high: float, exponent: int) -> Array:
    if low == high:
        return np.array([values.size])
    first, bins = _bin(low, exponent), scratch.empty("bins", values.dtype, values.size)
    if isinstance(low, int):
        np.right_shift(values, values.dtype.type(exponent), out=bins)
    elif -100 < exponent <= 0:
        np.floor(np.multiply(values, 2.0**-exponent, out=bins), out=bins)
    else:
        np.floor(np.ldexp(values, -exponent, out=bins), out=bins)
        bins -= (bins == 0) & (values < 0)
    bins -= bins.dtype.type(first)
    return _count(scratch, bins, _bin(high, exponent) - first + 1)


def _sums(scratch: Scratch, values: Array, low: float, high: float) -> tuple[Fraction, Fraction]:
    """Of the values and their squares. They are summed as distances from a point in their range."""
    pivot = 0 if low <= 0 <= high else min(low, high, key=abs)
    wide = scratch.copy("wide", np.float64, values - values.dtype.type(pivot) if isinstance(low, int) else values)
    if pivot and not isinstance(low, int):
        wide -= pivot
    if exponent := safe_exponent(max(high - pivot, pivot - low)):
        np.ldexp(wide, -exponent, out=wide)
    total, squares = Fraction(float(np.einsum("i->", wide))), Fraction(dot(wide, wide))
    if exponent:
        total, squares = total * Fraction(2) ** exponent, squares * Fraction(4) ** exponent
    if not pivot:
        return total, squares
    point = Fraction(pivot)
    return total + point * values.size, squares + point * (2 * total + point * values.size)


def _summarise(scratch: Scratch, block: Array) -> Summary:
    if not block.size:
        return Summary()
    values = measurable(scratch, block)
    low, high = values.min().item(), values.max().item()
    if not (isfinite(low) and isfinite(high)):
        summary = _summarise(scratch, values[np.isfinite(values)])
        summary.nan = int(np.count_nonzero(np.isnan(values)))
        summary.inf = values.size - summary.finite - summary.nan
        return summary
    zeros = np.count_nonzero(np.equal(values, 0, out=scratch.empty("mask", bool, values.size))) if low <= 0 else 0
    exponent = _exponent(low, high)
    counts = _histogram(scratch, values, low, high, exponent)
    return Summary(0, 0, values.size, int(zeros), low, high, *_sums(scratch, values, low, high), exponent, counts)


def summarise(blocks: Iterable[Chunk]) -> dict[str, Summary]:
    summaries: dict[str, Summary] = {}
    for name, part in map_blocks(_summarise, ((name, (values,)) for name, values, _ in blocks)):
        if name in summaries:
            summaries[name].add(part)
        else:
            summaries[name] = part
    return summaries
