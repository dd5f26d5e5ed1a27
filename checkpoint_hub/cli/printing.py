"""Tables and JSON. Whatever came from a file is escaped here, so it cannot steer the terminal."""

import json
import math
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from typing import Any

import click

from checkpoint_hub.explore.text import aligned
from checkpoint_hub.model.errors import OptionError, os_errors
from checkpoint_hub.model.text import printable

#: Exit statuses: damage or a difference was found; anything else went wrong.
FOUND, FAILED = 1, 2
#: The bytes that tell a page or a picture.
_MAGIC = 4
#: For output whose encoding has no lines and blocks.
_ASCII_DRAWING = str.maketrans("├└│─×→…█▉▊▋▌▍▎▏▁▂▃▄▅▆▇", "+`|-x>~#####|||..::||#")


@contextmanager
def _even_if_unread() -> Iterator[None]:
    """A reader such as `head` may have seen enough. The command goes on, so that its exit status is still true."""
    try:
        yield
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@_even_if_unread()
def _echo(text: str, **style: Any) -> None:
    try:
        click.secho(text, **style)
    except UnicodeEncodeError:
        click.secho(text.translate(_ASCII_DRAWING).encode("ascii", "backslashreplace").decode(), **style)


def say(text: str = "", **style: Any) -> None:
    _echo(printable(text), **style)


def print_text(text: str) -> None:
    """Lines that are already safe to print, the first as a heading."""
    heading, _, body = text.partition("\n")
    _echo(heading, bold=True)
    if body:
        _echo(body)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], right: Collection[str] = ()) -> None:
    """Columns named in `right` are aligned right, and empty ones are left out."""
    if lines := aligned(header, rows, right):
        print_text("\n".join(lines))


def write_file(path: str, contents: bytes) -> None:
    """Replaces only a file of the same kind: a slip of the arguments puts a checkpoint's name here."""
    with os_errors(path):
        if os.path.isfile(path):
            with open(path, "rb") as old:
                if not contents[:_MAGIC].lower().startswith(old.read(_MAGIC).lower()):
                    raise OptionError(f"{path} exists, and is another kind of file. Choose another name.")
        with _even_if_unread(), click.open_file(path, "wb") as file:
            file.write(contents)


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
    _echo(json.dumps(_plain(value)))
