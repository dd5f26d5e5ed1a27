from collections.abc import Sequence
from typing import Any

import click

import checkpoint_hub as ch
from checkpoint_hub.cli.options import json_option, opening_options, selected, selection_options
from checkpoint_hub.cli.printing import print_json, print_table, print_text, say, write_file
from checkpoint_hub.explore.text import shortened
from checkpoint_hub.model.info import shape_text
from checkpoint_hub.model.text import byte_size, counted

_METADATA_SHOWN = 20
_TREE_ROWS = 250


def _note(info: ch.TensorInfo) -> str:
    notes = [f"tied to {info.tied_to}"] if info.tied_to else []
    return ", ".join(notes + ([f"quantised ({info.quantization.type})"] if info.quantization else []))


def _as_json(checkpoint: ch.Checkpoint, infos: list[ch.TensorInfo]) -> dict[str, Any]:
    fields = ("name", "dtype", "shape", "nbytes", "quantization", "tied_to")
    tensors = [{field: getattr(info, field) for field in fields} for info in infos]
    return {
        "format": checkpoint.format,
        "files": checkpoint.files,
        "tensors": tensors,
        "metadata": checkpoint.metadata,
        "skipped": checkpoint.skipped,
    }


def _print_entries(header: tuple[str, str], entries: Sequence[tuple[str, Any]], width: int) -> None:
    if entries:
        say()
        print_table(header, [(key, shortened(value, width) or "''") for key, value in entries])


@click.command("ls")
@click.argument("url")
@selection_options
@click.option("--labels", is_flag=True, help="Add the friendlier names that TensorFlow and Keras files have.")
@click.option(
    "--metadata", "all_metadata", is_flag=True, help=f"Show all metadata, not the first {_METADATA_SHOWN} entries."
)
@click.option("--tree", is_flag=True, help="Show a tree, with repeated blocks folded.")
@click.option("--html", metavar="FILE", help="Write the tree as one web page.")
@json_option
@opening_options
def command(
    url: str,
    patterns: Sequence[str],
    exclude: Sequence[str],
    labels: bool,
    all_metadata: bool,
    tree: bool,
    html: str | None,
    as_json: bool,
    opening: dict[str, Any],
) -> None:
    """List a checkpoint's tensors without reading them.

    \b
    Examples:
      checkpoint-hub ls model.pt
      checkpoint-hub ls model.pt --tree
      checkpoint-hub ls model.pt --html model.html
      checkpoint-hub ls hf://distilbert/distilgpt2 --select '*.attn.*'
      checkpoint-hub ls saved_model/ --labels --json
    """
    if (tree or html) and (as_json or labels or all_metadata):
        raise click.UsageError("--json, --labels and --metadata are for the flat list: leave out --tree and --html.")
    with ch.open(url, **opening) as whole:
        checkpoint = selected(whole, patterns, exclude)
        if tree or html:
            view = checkpoint.tree()
            if html:
                write_file(html, view.page().encode())
            if tree:
                print_text(view.text(_TREE_ROWS))
            return
        infos = [checkpoint.info(name) for name in checkpoint]
        names = checkpoint.labels if labels else {}
    if as_json:
        print_json(_as_json(checkpoint, infos) | ({"labels": names} if labels else {}))
        return
    rows = [
        (info.name, names.get(info.name, ""), info.dtype, shape_text(info.shape), byte_size(info.nbytes), _note(info))
        for info in infos
    ]
    print_table(("name", "label", "dtype", "shape", "size", "note"), rows, right=["size"])
    metadata = list(checkpoint.metadata.items())
    shown = metadata if all_metadata else metadata[:_METADATA_SHOWN]
    _print_entries(("metadata", "value"), shown, 100)
    if len(shown) < len(metadata):
        say(f"... and {len(metadata) - len(shown):,} more (--metadata shows all)")
    _print_entries(("skipped", "why"), list(checkpoint.skipped.items()), 200)
    totals = (
        counted(len(infos), "tensor"),
        counted(sum(info.size for info in infos), "element"),
        byte_size(sum(info.nbytes for info in infos)),
    )
    say()
    say(f"{checkpoint.format}: {', '.join(totals)}")
