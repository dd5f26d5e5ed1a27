from typing import Any

import click

import checkpoint_hub as ch
from checkpoint_hub.cli.options import json_option, opening_options
from checkpoint_hub.cli.printing import print_json, print_table, say, shape_text, shortened
from checkpoint_hub.model.text import counted


def _joined(items: tuple[int | str, ...]) -> str:
    return shortened(", ".join(f"%{item}" if isinstance(item, int) else item for item in items), 60)


def _print_graph(position: int, graph: ch.Graph) -> None:
    say(f"graph {position}: {counted(len(graph.operators), 'operator')}", bold=True)
    say(", ".join(f"{key}={shortened(value, 40)}" for key, value in graph.metadata.items()))
    say()
    print_table(("input", "dtype", "shape"), [(info.name, info.dtype, shape_text(info.shape)) for info in graph.inputs])
    say()
    print_table(
        ("output", "variable", "alias of"),
        [(output.name, _joined((output.id,)), output.alias_of or "") for output in graph.outputs],
    )
    say()
    rows = [
        (at, op.type, shortened(op.name, 40), _joined(op.inputs), _joined(op.outputs), _joined(op.tensors))
        for at, op in enumerate(graph.operators)
    ]
    print_table(("#", "operator", "name", "inputs", "outputs", "tensors"), rows, right=["#"])


@click.command("graph")
@click.argument("url")
@json_option
@opening_options
def command(url: str, as_json: bool, opening: dict[str, Any]) -> None:
    """Show the inputs, outputs and operators of a MegEngine or ONNX graph.

    \b
    Examples:
      checkpoint-hub graph model.mge
      checkpoint-hub graph model.onnx --json
    """
    with ch.open(url, **opening) as checkpoint:
        graphs = checkpoint.graphs
    if not graphs:
        raise ch.OptionError(
            f"{checkpoint.details.name} ({checkpoint.format}) has no graph. Use `ls` to see its tensors."
        )
    if as_json:
        print_json({"graphs": graphs})
        return
    for position, graph in enumerate(graphs):
        if position:
            say()
        _print_graph(position, graph)
