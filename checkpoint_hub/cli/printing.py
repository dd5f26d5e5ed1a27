"""Tables and JSON. Whatever came from a file is escaped here, so it cannot steer the terminal."""

import json
import math
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import click

from checkpoint_hub.model.text import printable

#: Exit statuses: damage or a difference was found; anything else went wrong.
FOUND, FAILED = 1, 2
#: A longer cell sticks out and does not widen its column.
_WIDEST_COLUMN = 100


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF") for char in text)


def say(text: str = "", **style: Any) -> None:
    click.secho(printable(text), **style)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], right: Collection[str] = ()) -> None:
    """Columns named in `right` are aligned right, and empty ones are left out."""
    columns = []
    for title, *values in zip(header, *rows, strict=True):
        cells = [title, *(printable(str(value)) for value in values)]
        if any(cells[1:]):
            widths = list(map(_width, cells))
            full = min(max(widths), _WIDEST_COLUMN)
            columns.append(
                [
                    " " * (full - width) + cell if title in right else cell + " " * (full - width)
                    for cell, width in zip(cells, widths, strict=True)
                ]
            )
    if lines := ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]:
        click.secho(lines[0], bold=True)
        click.echo("\n".join(lines[1:]))


def shape_text(shape: Sequence[int]) -> str:
    return f"[{', '.join('?' if size < 0 else str(size) for size in shape)}]"


def shortened(value: object, most: int = 100) -> str:
    text = str(value[:most] if isinstance(value, list) else value)
    return text if len(text) <= most else text[: most - 3] + "..."


def _plain(value: Any) -> Any:
    """JSON has no NaN, bytes or complex numbers; they become text."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return _plain(value.tolist()) if hasattr(value, "tolist") else str(value)


def print_json(value: Any) -> None:
    click.echo(json.dumps(_plain(value)))
