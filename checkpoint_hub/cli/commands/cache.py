import click

import checkpoint_hub as ch
from checkpoint_hub.cli.options import json_option
from checkpoint_hub.cli.printing import print_json, print_table, say
from checkpoint_hub.model.text import byte_size, counted


@click.command("cache")
@click.argument("action", default="list", type=click.Choice(["list", "clear"]))
@click.option("--folder", type=click.Path(file_okay=False), help="The cache's folder, if not the default one.")
@json_option
def command(action: str, folder: str | None, as_json: bool) -> None:
    """List or clear the bytes that --cache has kept.

    \b
    Examples:
      checkpoint-hub cache
      checkpoint-hub cache clear
    """
    cache = ch.Cache(folder)
    files = cache.files()
    if action == "clear":
        cache.clear()
    total = sum(file.cached_bytes for file in files)
    if as_json:
        print_json({"folder": str(cache.folder), "files": files, "bytes": total, "cleared": action == "clear"})
        return
    if action == "list":
        rows = [(file.url, byte_size(file.cached_bytes), byte_size(file.size)) for file in files]
        print_table(("url", "cached", "of"), rows, right=["cached", "of"])
    say(f"{'Cleared ' * (action == 'clear')}{byte_size(total)} of {counted(len(files), 'file')} in {cache.folder}")
