"""Numbers, bars and columns as plain text."""

import unicodedata
from collections.abc import Collection, Iterable, Sequence
from math import ceil

from checkpoint_hub.model.text import printable

#: A longer cell sticks out and does not widen its column.
_WIDEST_COLUMN = 100
_EIGHTHS = " ▏▎▍▌▋▊▉"
_HEIGHTS = " ▁▂▃▄▅▆▇█"


def shortened(value: object, most: int = 100) -> str:
    try:
        text = str(value[:most] if isinstance(value, list | bytes) else value)
    except ValueError:
        # Python refuses to spell an integer of thousands of digits.
        text = "<too long to show>"
    return text if len(text) <= most else text[: most - 3] + "..."


def short_count(count: int) -> str:
    for unit, size in (("T", 1e12), ("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= max(size * 0.9995, 10_000):
            return f"{count / size:.3g} {unit}"
    return f"{count:,}"


def number(value: float | None, digits: int = 4) -> str:
    if value is None:
        return "-"
    return str(value) if isinstance(value, int) else f"{value:.{digits}g}"


def bar(fraction: float, width: int) -> str:
    """Anything above zero shows."""
    whole, part = divmod(ceil(fraction * width * 8), 8)
    return ("█" * whole + _EIGHTHS[part]).rstrip()


def sparkline(counts: Sequence[int]) -> str:
    tallest = max(counts, default=0) or 1
    return "".join(_HEIGHTS[ceil(count / tallest * 8)] for count in counts)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF") for char in text)


def aligned(header: Sequence[str], rows: Iterable[Sequence[object]], right: Collection[str] = ()) -> list[str]:
    """The header and the rows, safe to print. Columns named in `right` are aligned right; empty ones are left out."""
    columns = []
    for title, *values in zip(header, *rows, strict=True):
        cells = [printable(title), *(printable(str(value)) for value in values)]
        if any(cells[1:]):
            widths = list(map(_width, cells))
            full = min(max(widths), _WIDEST_COLUMN)
            columns.append(
                [
                    " " * (full - width) + cell if title in right else cell + " " * (full - width)
                    for cell, width in zip(cells, widths, strict=True)
                ]
            )
    return ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
