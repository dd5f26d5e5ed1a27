"""The `checkpoint-hub` command."""

import os
from importlib import import_module
from typing import Any

import click

from checkpoint_hub import __version__
from checkpoint_hub.cli import commands
from checkpoint_hub.cli.printing import FAILED, FOUND
from checkpoint_hub.model.errors import CheckpointError, CorruptCheckpointError
from checkpoint_hub.model.text import printable

_INTERRUPTED = 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        files = os.listdir(commands.__path__[0])
        return sorted(name.removesuffix(".py") for name in files if name.endswith(".py") and not name.startswith("_"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(f"{commands.__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (CheckpointError, OSError) as error:
            click.echo("Error: " + "\n".join(map(printable, str(error).split("\n"))), err=True)
            ctx.exit(FOUND if isinstance(error, CorruptCheckpointError) else FAILED)
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__)
def main() -> None:
    """Open any machine-learning checkpoint by URL, with no framework and no code from the file run.

    \b
    Examples:
      checkpoint-hub ls model.pt
      checkpoint-hub ls hf://distilbert/distilgpt2
      checkpoint-hub show https://example.com/run/ckpt-10 dense/kernel
      checkpoint-hub verify s3://bucket/saved_model

    Exit status: 0 fine, 1 damage or a difference found, 2 anything else.
    """
