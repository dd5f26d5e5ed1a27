from collections.abc import Sequence
from typing import Any

import click

import checkpoint_hub as ch
from checkpoint_hub.cli.options import json_option, opening_options
from checkpoint_hub.cli.printing import print_json, say


@click.command("download")
@click.argument("url")
@click.argument("folder", default=".", type=click.Path(file_okay=False))
@click.option("--extra", multiple=True, metavar="NAME", help="A file beside the checkpoint to fetch too. Repeatable.")
@click.option("--force", is_flag=True, help="Replace files of the same name that differ.")
@json_option
@opening_options
def command(url: str, folder: str, extra: Sequence[str], force: bool, as_json: bool, opening: dict[str, Any]) -> None:
    """Copy all of a checkpoint's files to FOLDER, verified and resumably.

    \b
    Examples:
      checkpoint-hub download https://example.com/run/ckpt-10 weights
      checkpoint-hub download hf://distilbert/distilgpt2 gpt2 --extra config.json --extra vocab.json
    """
    path = ch.download(url, folder, extra, overwrite=force, **opening)
    if as_json:
        print_json({"path": str(path)})
    else:
        say(str(path))
