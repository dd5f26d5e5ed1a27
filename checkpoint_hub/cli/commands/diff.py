from collections.abc import Sequence
from typing import Any

import click

import checkpoint_hub as ch
from checkpoint_hub.cli.options import json_option, opening_options, selection_options
from checkpoint_hub.cli.printing import FOUND, print_json, print_text


@click.command("diff")
@click.argument("a")
@click.argument("b")
@selection_options
@click.option("--rtol", type=float, default=0.0, help="Values agree if |a - b| <= atol + rtol * |b|.")
@click.option("--atol", type=float, default=0.0, help="Both are 0 by default.")
@click.option("--no-renames", is_flag=True, help="Do not read added and removed tensors to match them up.")
@click.option("--all", "everything", is_flag=True, help="Show every row, not the first of each table.")
@json_option
@opening_options
def command(
    a: str,
    b: str,
    patterns: Sequence[str],
    exclude: Sequence[str],
    rtol: float,
    atol: float,
    no_renames: bool,
    everything: bool,
    as_json: bool,
    opening: dict[str, Any],
) -> None:
    """Compare two checkpoints of any formats; exit with 1 if their tensors differ.

    \b
    Examples:
      checkpoint-hub diff base.pt tuned.safetensors
      checkpoint-hub diff base.pt tuned.safetensors --rtol 1e-2 --select '*.weight' --json
    """
    found = ch.diff(a, b, rtol=rtol, atol=atol, renames=not no_renames, select=patterns, exclude=exclude, **opening)
    if as_json:
        print_json({"equal": found.equal} | vars(found))
    else:
        print_text(found.text() if everything else str(found))
    if not found.equal:
        raise SystemExit(FOUND)
