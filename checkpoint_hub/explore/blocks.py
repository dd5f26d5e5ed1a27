"""Arithmetic on a stream of tensors: in blocks that stay in the cache, on every core, in bounded memory."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from fractions import Fraction
from math import frexp, inf, isqrt
from typing import Any

import numpy as np

from checkpoint_hub.engine.dequantizing import Dequantized
from checkpoint_hub.engine.source import Chunk, TensorSource, batched
from checkpoint_hub.model.dtypes import Array
from checkpoint_hub.storage.parallel import CORES, run_all

BLOCK = 1 << 17
_WAVE = 64 * BLOCK
#: What a block costs however small it is, in elements. Below it, threads only fight over the interpreter.
_OVERHEAD = BLOCK // 8
#: Short enough that BLAS starts no threads and float32 loses little. And numpy keeps the GIL for up to 500 rows.
_DOT_ROW = BLOCK // 512


class Scratch:
    """One thread's working arrays. Fresh ones would be mapped, faulted in and unmapped for every block."""

    def __init__(self) -> None:
        self._arrays: dict[tuple[str, Any], Array] = {}

    def empty(self, use: str, dtype: Any, size: int) -> Array:
        if (use, dtype) not in self._arrays:
            self._arrays[use, dtype] = np.empty(BLOCK, dtype)
        return self._arrays[use, dtype][:size]

    def copy(self, use: str, dtype: Any, values: Array) -> Array:
        target = self.empty(use, dtype, values.size)
        np.copyto(target, values, casting="unsafe")
        return target


def real_blocks(source: TensorSource, names: Sequence[str]) -> Generator[Chunk]:
    """Each tensor's values, dequantised if need be, in at least one block."""
    real = Dequantized(source)
    quantized = dict.fromkeys(name for name in names if source.info(name).quantization)
    # Dequantising takes whole tensors, which the others are spared.
    others = [name for name in names if name not in quantized]
    with closing(real.chunks(list(quantized))) as decoded, closing(source.chunks(others)) as stored:
        for name in names:
            size, end = real.info(name).size, -1
            while end < size:
                _, values, start = next(decoded if name in quantized else stored)
                for at in range(0, values.size or 1, BLOCK):
                    yield Chunk(name, values[at : at + BLOCK], start + at)
                end = start + values.size


def map_blocks[Result, Key](
    function: Callable[..., Result], blocks: Iterable[tuple[Key, tuple[Array, ...]]]
) -> Iterator[tuple[Key, Result]]:
    """`function(scratch, *arrays)` for each block, in order."""
    idle = [Scratch() for _ in range(CORES)]

    def work(block: tuple[Key, tuple[Array, ...]]) -> tuple[Key, Result]:
        scratch = idle.pop()
        try:
            with np.errstate(all="ignore"):
                return block[0], function(scratch, *block[1])
        finally:
            idle.append(scratch)

    for wave in batched(blocks, lambda block: max(block[1][0].size, _OVERHEAD), _WAVE):
        large = sum(arrays[0].size for _, arrays in wave) > len(wave) * _OVERHEAD
        results = run_all(work, wave, CORES if large else 1)
        wave.clear()
        yield from results


def dot(left: Array, right: Array) -> float:
    """Short runs are multiplied in the arrays' own type, and added up in float64."""
    whole = left.size - left.size % _DOT_ROW
    total = float(left[whole:] @ right[whole:]) if whole < left.size else 0.0
    if whole:
        runs = np.vecdot(left[:whole].reshape(-1, _DOT_ROW), right[:whole].reshape(-1, _DOT_ROW))
        total += float(np.add.reduce(runs, axis=None, dtype=np.float64))
    return total


def safe_exponent(largest: float) -> int:
    """The power of two to divide by so that squares neither overflow nor vanish in float64; mostly 0."""
    exponent = frexp(largest)[1]
    return exponent if abs(exponent) > 400 else 0


def square_root(value: Fraction) -> float:
    """Of a number that may itself be beyond float64."""
    try:
        return isqrt(value.numerator * value.denominator << 128) / (value.denominator << 64)
    except OverflowError:
        return inf
