"""Options that several commands share."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import wraps
from math import inf
from typing import Any

import click

from checkpoint_hub.api.checkpoint import Checkpoint
from checkpoint_hub.model.limits import Limits

_OBJECT = re.compile(r"\{.*:.*\}", re.DOTALL)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _settings(_: click.Context, __: click.Parameter, pairs: Sequence[str]) -> dict[str, Any]:
    settings = {}
    for key, equals, text in (pair.partition("=") for pair in pairs):
        if not equals:
            raise click.BadParameter("write it as KEY=VALUE")
        try:
            settings[key] = json.loads({"True": "true", "False": "false"}.get(text, text))
        except ValueError as error:
            if _OBJECT.search(text):
                # The value stays out of the message, since it may be a secret.
                raise click.BadParameter(
                    f"the value of {key!r} is no valid JSON ({error}). Correct it, or put text in double quotes"
                ) from None
            settings[key] = text
    return settings


def _limits(context: click.Context, parameter: click.Parameter, pairs: Sequence[str]) -> Limits:
    given, known = _settings(context, parameter, pairs), [field.name for field in fields(Limits)]
    if not all(key in known and type(value) in (int, float) and 0 <= value < inf for key, value in given.items()):
        raise click.BadParameter(f"write it as NAME=NUMBER, with one of {', '.join(known)}")
    return Limits(**{key: int(value) for key, value in given.items()})


def opening_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds `open`'s options, and hands them to the command as the dict `opening`."""
    settings: dict[str, Any] = {"multiple": True, "metavar": "KEY=VALUE"}

    @click.option("--from", "from_format", metavar="FORMAT", help="The input's format, if not told from its content.")
    @click.option("--no-verify", is_flag=True, help="Do not check checksums.")
    @click.option("--cache", is_flag=True, help="Keep fetched bytes on disk, and use those kept.")
    @click.option("--offline", is_flag=True, help="Use only the cache.")
    @click.option(
        "--storage-option", "storage", help="A setting for the store. Repeatable.", callback=_settings, **settings
    )
    @click.option(
        "--backend-option", "backend", help="A setting for the format. Repeatable.", callback=_settings, **settings
    )
    @click.option("--limit", "limits", help="Raise or lower a limit. Repeatable.", callback=_limits, **settings)
    @wraps(command)
    def with_options(
        *,
        from_format: str | None,
        no_verify: bool,
        cache: Any,
        offline: bool,
        storage: Any,
        backend: Any,
        limits: Limits,
        **rest: Any,
    ) -> Any:
        if offline:
            from checkpoint_hub.storage.cache import Cache

            cache = Cache(offline=True)
        opening = {"format": from_format, "verify": not no_verify, "cache": cache, "limits": limits}
        return command(opening=opening | {"storage_options": storage, "backend_options": backend}, **rest)

    return with_options


def selection_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Adds `patterns` and `exclude`, for `selected`."""
    select = click.option(
        "--select", "-s", "patterns", multiple=True, metavar="PATTERN", help="Only these names; * and ? are special."
    )
    exclude = click.option("--exclude", "-x", multiple=True, metavar="PATTERN", help="Not these names.")
    return select(exclude(command))


def selected(checkpoint: Checkpoint, patterns: Sequence[str], exclude: Sequence[str]) -> Checkpoint:
    return checkpoint.select(*patterns, exclude=exclude) if patterns or exclude else checkpoint
