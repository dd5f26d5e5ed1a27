from collections.abc import Sequence
from typing import Any

import click

import checkpoint_hub as ch
from checkpoint_hub.cli.options import json_option, opening_options, selected, selection_options
from checkpoint_hub.cli.printing import print_json
from checkpoint_hub.model.text import counted


@click.command("suggest")
@click.argument("source")
@click.argument("target")
@selection_options
@click.option("--no-values", is_flag=True, help="Go by names and shapes alone, and read no tensor.")
@json_option
@opening_options
def command(
    source: str,
    target: str,
    patterns: Sequence[str],
    exclude: Sequence[str],
    no_values: bool,
    as_json: bool,
    opening: dict[str, Any],
) -> None:
    """Write rules that port SOURCE to the names and shapes of TARGET.

    \b
    Examples:
      checkpoint-hub suggest model.weights.h5 fresh.safetensors > port.rules
      checkpoint-hub convert model.weights.h5 out.safetensors --rules port.rules --target fresh.safetensors
    """
    from checkpoint_hub.api.write_inputs import options_for

    for_target = opening | {"storage_options": options_for(target, source, opening["storage_options"])}
    with ch.open(source, **opening) as checkpoint:
        rules = ch.suggest(selected(checkpoint, patterns, exclude), target, values=not no_values, **for_target)
    if as_json:
        print_json({"rules": str(rules), "doubts": rules.doubts})
        return
    # As bytes, since a rule file is UTF-8 whatever the console's encoding.
    click.echo(str(rules).encode(), nl=False)
    if rules.doubts:
        click.secho(f"In doubt: {counted(len(rules.doubts), 'tensor')}. See the DOUBT comments.", err=True, fg="yellow")
