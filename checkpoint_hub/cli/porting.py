"""`--rules`, `--target` and `--dry-run`."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import click

import checkpoint_hub as ch
from checkpoint_hub.api.checkpoint import Checkpoint
from checkpoint_hub.cli.printing import print_json, print_table, say
from checkpoint_hub.model.info import shape_text
from checkpoint_hub.model.text import counted

_COLUMNS = ("line", "source", "source shape", "target", "shape", "dtype", "steps")


def porting_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Adds `rules`, `port_target` and `dry_run`, for `ported`."""
    rules = click.option("--rules", metavar="FILE", help="Port the tensors by a rule file, or by a preset's name.")
    target = click.option("--target", "port_target", metavar="URL", help="Check the port against this checkpoint.")
    dry_run = click.option("--dry-run", is_flag=True, help="Print the port's plan; read and write no tensor.")
    return rules(target(dry_run(command)))


def ported(
    source: Checkpoint,
    rules: str | None,
    port_target: str | None,
    dry_run: bool,
    opening: Mapping[str, Any],
) -> Checkpoint:
    """`source` under `rules`, or unchanged if there are none. `opening` is for the target's URL."""
    if rules is None and port_target is None and not dry_run:
        return source
    return ch.port(source, "{name} => {name}" if rules is None else rules, port_target, **opening)


def print_plan(source: Checkpoint, result: Checkpoint, dtype: str | None, as_json: bool) -> None:
    rows = _rows(source, result, dtype)
    if as_json:
        print_json([dict(zip(_COLUMNS, row, strict=True)) for row in rows])
    else:
        print_table(_COLUMNS, rows, right=["line"])
        say(f"{counted(len(source), 'tensor')} would become {len(result):,}. Nothing was written.")


def _rows(source: Checkpoint, result: Checkpoint, dtype: str | None) -> Iterator[tuple[object, ...]]:
    from checkpoint_hub.engine.casting import Cast
    from checkpoint_hub.porting.ported import Ported

    assert isinstance(result.source, Ported)
    plan, written = result.source.plan, Cast(result, dtype) if dtype else result

    def origin(names: tuple[str, ...]) -> tuple[str, str]:
        return " + ".join(names), " + ".join(shape_text(source.info(name).shape) for name in names)

    for name, info in plan.infos.items():
        move = plan.moves[name]
        steps = " | ".join([*map(str, move.steps), *["zeros"] * move.zeros])
        yield move.line, *origin(move.sources), name, shape_text(info.shape), written.info(name).dtype, steps
    for name, line in plan.unwritten.items():
        yield line, "", "", name, "", "", "missing"
    for name, line in plan.dropped.items():
        yield line, *origin((name,)), "", "", "", "drop"
