from collections.abc import Sequence
from typing import Any

import click

import checkpoint_hub as ch
from checkpoint_hub.cli.options import json_option, opening_options, selected, selection_options
from checkpoint_hub.cli.printing import FOUND, print_json, print_table, say
from checkpoint_hub.model.text import counted


@click.command("verify")
@click.argument("url")
@selection_options
@json_option
@opening_options
def command(url: str, patterns: Sequence[str], exclude: Sequence[str], as_json: bool, opening: dict[str, Any]) -> None:
    """Check every checksum; exit with 1 if anything is damaged.

    \b
    Examples:
      checkpoint-hub verify model.pt
      checkpoint-hub verify s3://bucket/run/ckpt-10 --json
    """
    opening["verify"] = True
    try:
        with ch.open(url, **opening) as checkpoint:
            report = selected(checkpoint, patterns, exclude).verify()
    except ch.CorruptCheckpointError as error:
        report = ch.VerifyReport([], [], {"<index>": str(error)})
    if as_json:
        print_json(
            {
                "ok": report.ok,
                "checked": report.checked,
                "without_checksum": report.without_checksum,
                "damaged": report.damaged,
            }
        )
    else:
        print_table(("damaged", "why"), report.damaged.items())
        counts = (
            f"{counted(len(report.checked), 'tensor')} verified, {len(report.without_checksum):,} without a checksum"
        )
        say(
            f"{'OK' if report.ok else 'DAMAGED'}: {counts}, {len(report.damaged):,} damaged",
            fg="green" if report.ok else "red",
        )
    if not report.ok:
        raise SystemExit(FOUND)
