from typing import Any

import click

import checkpoint_hub as ch
from checkpoint_hub.cli.options import json_option, opening_options
from checkpoint_hub.cli.printing import print_json, say, write_file
from checkpoint_hub.explore.statistics import array_stats
from checkpoint_hub.model.dtypes import Array
from checkpoint_hub.model.info import shape_text
from checkpoint_hub.model.text import byte_size


def _index(_: click.Context, __: click.Parameter, text: str | None) -> tuple[Any, ...]:
    def item(part: str) -> Any:
        if part == "...":
            return ...
        return (
            slice(*(int(bound) if bound.strip() else None for bound in part.split(":"))) if ":" in part else int(part)
        )

    try:
        return tuple(item(part.strip()) for part in (text or "").strip().strip("[]").split(",") if part.strip())
    except TypeError, ValueError:
        raise click.BadParameter("write it as in numpy, such as '10:20, :4'") from None


def _read(checkpoint: ch.Checkpoint, name: str, index: tuple[Any, ...]) -> Array:
    try:
        return checkpoint.read(name, index)
    except (IndexError, ValueError) as error:
        if isinstance(error, ch.CheckpointError):
            raise
        raise click.BadParameter(str(error), param_hint="--slice") from None


@click.command("show")
@click.argument("url")
@click.argument("name")
@click.option("--slice", "index", callback=_index, metavar="INDEX", help="Fetch only this part, such as '10:20, :4'.")
@click.option("--stats", "only_stats", is_flag=True, help="Leave out the values, and stream the tensor.")
@click.option("--png", metavar="FILE", help="Write its histogram and heat map as a picture.")
@json_option
@opening_options
def command(
    url: str,
    name: str,
    index: tuple[Any, ...],
    only_stats: bool,
    png: str | None,
    as_json: bool,
    opening: dict[str, Any],
) -> None:
    """Print one tensor, with its statistics and a histogram.

    \b
    Examples:
      checkpoint-hub show model.pt encoder.weight
      checkpoint-hub show model.pt encoder.weight --stats --png weight.png
      checkpoint-hub show hf://distilbert/distilgpt2 transformer.wte.weight --slice '0, :8'
    """
    with ch.open(url, **opening) as checkpoint:
        info = checkpoint.info(name)
        values = None if only_stats and not index else _read(checkpoint, name, index)
        stats = checkpoint.stats(name) if values is None else array_stats(info, values)
    if png:
        write_file(png, stats.png())
    if as_json:
        about = {field: getattr(info, field) for field in ("name", "dtype", "shape", "quantization")}
        print_json(about | {"stats": stats.to_dict()} | ({} if only_stats else {"values": values}))
        return
    say(f"{name}  {info.dtype} {shape_text(info.shape)}  {byte_size(info.nbytes)}", bold=True)
    lines = [] if only_stats else [*str(values).split("\n"), ""]
    if stats.of != "values" or stats.shape != info.shape:
        lines.append(f"{stats.of}, {shape_text(stats.shape)}:")
    for line in [*lines, *stats.text().split("\n")[1:]]:
        say(line)
