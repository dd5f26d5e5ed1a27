from typing import Any

import click

import checkpoint_hub as ch
from checkpoint_hub.cli.options import json_option, opening_options
from checkpoint_hub.cli.printing import print_json, print_text, say


@click.command("graph")
@click.argument("url")
@click.option("--dot", is_flag=True, help="Print Graphviz DOT.")
@json_option
@opening_options
def command(url: str, dot: bool, as_json: bool, opening: dict[str, Any]) -> None:
    """Show the inputs, outputs and operators of a MegEngine or ONNX graph.

    \b
    Examples:
      checkpoint-hub graph model.mge
      checkpoint-hub graph model.onnx --json
      checkpoint-hub graph model.onnx --dot | dot -Tsvg > model.svg
    """
    if dot and as_json:
        raise click.UsageError("Choose one of --dot and --json.")
    with ch.open(url, **opening) as checkpoint:
        # Asking for the first is what complains if there is none.
        views = [checkpoint.graph(position) for position in range(len(checkpoint.graphs) or 1)]
    if as_json:
        print_json({"graphs": [view.graph for view in views]})
    elif dot:
        # Graphviz reads UTF-8, whatever the terminal does.
        click.echo("".join(view.dot() for view in views).encode(), nl=False)
    else:
        for view in views:
            if view is not views[0]:
                say()
            print_text(view.text())
