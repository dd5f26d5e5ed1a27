from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

import checkpoint_hub as ch
from checkpoint_hub.cli.options import json_option, opening_options, selected, selection_options
from checkpoint_hub.cli.porting import ported, porting_options, print_plan
from checkpoint_hub.cli.printing import print_json, print_table, say
from checkpoint_hub.formats.writers import FORMATS
from checkpoint_hub.model.text import byte_size, counted, some

if TYPE_CHECKING:
    from checkpoint_hub.api.writing import SaveReport

_FORMAT_FLAGS = ("state_file", "partial")


@click.command("convert")
@click.argument("source")
@click.argument("target", default="")
@click.option("--to", "--format", "format", type=click.Choice(list(FORMATS)), help="If not told from the suffix.")
@selection_options
@click.option("--dtype", metavar="DTYPE", help="Cast floating-point tensors, as to bfloat16.")
@click.option("--dequantize", is_flag=True, help="Write the real values of quantised tensors.")
@click.option("--drop-scales", is_flag=True, help="Write their bare integers, where scales have no room.")
@click.option("--no-metadata", is_flag=True, help="Do not carry metadata over.")
@click.option("--max-shard-size", metavar="SIZE", help="Spread the tensors over files, as of 5GB.")
@click.option("--object-graph/--no-object-graph", default=None, help="tf-bundle: for tf.train.Checkpoint.")
@click.option("--state-file", is_flag=True, help="tf-bundle: make it the folder's current checkpoint.")
@click.option("--like", metavar="URL", help="megengine-graph: this dump's graph, with the source's weights.")
@click.option("--partial", is_flag=True, help="With --like: keep the weights that the source lacks.")
@click.option("--force", "-f", "overwrite", is_flag=True, help="Replace an existing checkpoint.")
@porting_options
@json_option
@opening_options
def command(
    source: str,
    target: str,
    patterns: Sequence[str],
    exclude: Sequence[str],
    no_metadata: bool,
    rules: str | None,
    port_target: str | None,
    dry_run: bool,
    as_json: bool,
    opening: dict[str, Any],
    **saving: Any,
) -> None:
    """Write a checkpoint in another format, in bounded memory.

    \b
    Examples:
      checkpoint-hub convert model.pt model.safetensors
      checkpoint-hub convert model.pt out/ --dtype bfloat16 --max-shard-size 5GB
      checkpoint-hub convert run/ckpt-10 s3://bucket/model.pt --exclude '*Adam*'
      checkpoint-hub convert model.pt tf/model --to tf-bundle --object-graph
      checkpoint-hub convert run/ckpt-10 model.pt --rules port.rules --target fresh.pt --dry-run
    """
    from checkpoint_hub.api.write_inputs import options_for

    if not target and not dry_run:
        raise click.UsageError("Missing argument 'TARGET'.")

    storage = opening["storage_options"]
    # Each format takes only its own options, so those that were not given are left out.
    saving = {key: value for key, value in saving.items() if value is not None and (value or key not in _FORMAT_FLAGS)}
    opening |= {"progress": False, "storage_options": options_for(source, target, storage)}
    # The settings are for the output's store, if it is on one, and otherwise for the source's.
    for_target = opening | {"storage_options": options_for(port_target, target if "://" in target else source, storage)}
    with ch.open(source, **opening) as checkpoint:
        tensors = selected(checkpoint, patterns, exclude)
        # Before the rules, whose steps need real values.
        tensors = tensors.dequantize() if saving.pop("dequantize") else tensors
        result = ported(tensors, rules, port_target, dry_run, for_target)
        if dry_run:
            print_plan(tensors, result, saving.get("dtype"), as_json)
            return
        report = ch.save(result, target, keep_metadata=not no_metadata, storage_options=storage, **saving)
    print_json(report) if as_json else _print(report)


def _print(report: SaveReport) -> None:
    graph = f", {counted(report.operators, 'operator')}" if report.operators else ""
    size = f"{byte_size(report.nbytes)} in {counted(len(report.files), 'file')}"
    say(f"Wrote {report.url}: {report.format}, {counted(len(report.names), 'tensor')}{graph}, {size}", fg="green")
    for what, names in (
        ("Metadata not carried", report.dropped_metadata),
        ("Scales dropped", report.dropped_scales),
        ("Values kept from --like", report.kept),
    ):
        if names:
            say(f"{what}: {some(names)}", fg="yellow")
    print_table(("not written", "why"), report.skipped.items())
