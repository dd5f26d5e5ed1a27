"""CRC-32 and CRC-32C, and joining the checksums of pieces that were read in parallel."""

from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from typing import Any

from checkpoint_hub.model.errors import GET_A_FRESH_COPY, ChecksumError
from checkpoint_hub.model.locations import Algorithm

_POLYNOMIAL = {"crc32": 0xEDB88320, "crc32c": 0x82F63B78}
_ONE = 1 << 31  # the polynomial 1, as CRCs keep their bits in reverse

#: Offset, size and checksum of some bytes.
Piece = tuple[int, int, int]


@cache
def updater(algorithm: Algorithm) -> Callable[[Any, int], int]:
    """The function `(data, checksum so far) -> checksum`."""
    if algorithm == "crc32c":
        from crc32c import crc32c

        return crc32c
    from zlib_ng.zlib_ng import crc32

    return crc32


def _multiply(left: int, right: int, polynomial: int) -> int:
    product = 0
    while left:
        if left & _ONE:
            product ^= right
        left = (left << 1) & 0xFFFFFFFF
        right = (right >> 1) ^ polynomial if right & 1 else right >> 1
    return product


@lru_cache(maxsize=1024)
def _shift(size: int, polynomial: int) -> int:
    """x to the power of 8 * size: what appending `size` bytes multiplies a CRC by."""
    if size < 2:
        return _ONE >> (8 * size)
    half = _shift(size // 2, polynomial)
    return _multiply(_multiply(half, half, polynomial), _shift(size % 2, polynomial), polynomial)


def joined(pieces: Iterable[Piece], algorithm: Algorithm) -> int:
    """The checksum of pieces that abut."""
    polynomial, total = _POLYNOMIAL[algorithm], 0
    for _, size, checksum in sorted(pieces):
        total = (total and _multiply(total, _shift(size, polynomial), polynomial)) ^ checksum
    return total


def gaps(pieces: Iterable[Piece], start: int, stop: int) -> list[tuple[int, int]]:
    """The (offset, size) ranges between `start` and `stop` that no piece covers."""
    missing = []
    for offset, size, _ in [*sorted(pieces), (stop, 0, 0)]:
        if offset > start:
            missing.append((start, offset - start))
        start = offset + size
    return missing


def mismatch(file: str, what: str, algorithm: Algorithm = "crc32") -> ChecksumError:
    name = "CRC-32C" if algorithm == "crc32c" else "CRC-32"
    return ChecksumError(f"{file} is damaged: {what} does not match its {name} checksum. {GET_A_FRESH_COPY}")
