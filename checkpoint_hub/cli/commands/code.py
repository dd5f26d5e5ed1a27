from typing import Any

import click

import checkpoint_hub as ch
from checkpoint_hub.cli.options import json_option, opening_options
from checkpoint_hub.cli.printing import print_json, print_text, say


def _position(_: click.Context, __: click.Parameter, text: str | None) -> tuple[str, int] | None:
    if text is None:
        return None
    file, _colon, offset = text.rpartition(":")
    if not file or not offset.isdecimal():
        raise click.BadParameter("write it as FILE:OFFSET, such as code/__torch__/zoo.py:300")
    return file, int(offset)


def _print_range(found: ch.SourceRange) -> None:
    say(f"{found.filename or '<unknown>'}:{found.line}:{found.column}", bold=True)
    at = 0
    for number, line in enumerate(found.source.encode().split(b"\n"), found.first_line):
        start, stop = max(found.start - at, 0), min(found.end - at, len(line))
        say(f"{number:5} | {line.decode().expandtabs(1)}")
        if start < stop:
            before, marked = (len(part.decode(errors="replace")) for part in (line[:start], line[start:stop]))
            say(f"      | {' ' * before}{'~' * marked}", fg="yellow")
        at += len(line) + 1


@click.command("code")
@click.argument("url")
@click.option(
    "--at",
    "position",
    callback=_position,
    metavar="FILE:OFFSET",
    help="Show the original source of this byte of generated code.",
)
@click.option("--source", "beside", is_flag=True, help="Show each line beside its original source.")
@json_option
@opening_options
def command(url: str, position: tuple[str, int] | None, beside: bool, as_json: bool, opening: dict[str, Any]) -> None:
    """Print a scripted model's generated code, or where a piece of it came from.

    \b
    Examples:
      checkpoint-hub code scripted.pt
      checkpoint-hub code scripted.pt --source
      checkpoint-hub code scripted.pt --at code/__torch__/zoo.py:300
    """
    if position and beside:
        raise click.UsageError("Choose one of --at and --source.")
    with ch.open(url, **opening) as checkpoint:
        code, name = checkpoint.code, checkpoint.details.name
        # Asking for the listing is what complains if there is no code.
        listing = checkpoint.listing() if beside or not code else None
        found = position and checkpoint.source_at(*position)
    if position and not found:
        raise ch.OptionError(
            f"{name} records no source for {position[0]!r} at byte {position[1]}. Try an offset inside a method."
        )
    if found and as_json:
        print_json(
            {field: getattr(found, field) for field in ("filename", "line", "column", "text", "start", "end", "source")}
        )
    elif found:
        _print_range(found)
    elif listing and as_json:
        print_json({file: [line._asdict() for line in lines] for file, lines in listing.files.items()})
    elif listing:
        print_text(listing.text())
    elif as_json:
        print_json(code)
    else:
        for file, text in code.items():
            say(f"# {file}", bold=True)
            for line in text.split("\n"):
                say(line)
