from typing import Any

import click

import checkpoint_hub as ch
from checkpoint_hub.cli.options import json_option, opening_options
from checkpoint_hub.cli.printing import print_json, say, shape_text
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
    except (TypeError, ValueError):
        raise click.BadParameter("write it as in numpy, such as '10:20, :4'") from None


@click.command("show")
@click.argument("url")
@click.argument("name")
@click.option("--slice", "index", callback=_index, metavar="INDEX", help="Fetch only this part, such as '10:20, :4'.")
@json_option
@opening_options
def command(url: str, name: str, index: tuple[Any, ...], as_json: bool, opening: dict[str, Any]) -> None:
    """Print one tensor.

    \b
    Examples:
      checkpoint-hub show model.pt encoder.weight
      checkpoint-hub show hf://distilbert/distilgpt2 transformer.wte.weight --slice '0, :8'
    """
    with ch.open(url, **opening) as checkpoint:
        info = checkpoint.info(name)
        try:
            values = checkpoint.read(name, index)
        except (IndexError, ValueError) as error:
            if isinstance(error, ch.CheckpointError):
                raise
            raise click.BadParameter(str(error), param_hint="--slice") from None
    if as_json:
        print_json(
            {
                "name": name,
                "dtype": info.dtype,
                "shape": info.shape,
                "quantization": info.quantization,
                "values": values,
            }
        )
        return
    say(f"{name}  {info.dtype} {shape_text(info.shape)}  {byte_size(info.nbytes)}", bold=True)
    for line in str(values).split("\n"):
        say(line)
