"""Reading one step from its text."""

import re
from difflib import get_close_matches
from math import isfinite

from checkpoint_hub.model.dtypes import ITEMSIZE
from checkpoint_hub.porting import layers
from checkpoint_hub.porting.axes import MOST_AXES, Rearrange
from checkpoint_hub.porting.errors import Misfit
from checkpoint_hub.porting.fusing import Concat, Split, Stack, Sum, Unstack
from checkpoint_hub.porting.steps import Flip, Gates, Pad, Reshape, Slice, Step, Take, Transpose
from checkpoint_hub.porting.value_steps import Add, Cast

#: Written like steps, but they say how the rule matches.
FLAGS = ("tie", "zeros", "optional")

_USAGE = {
    "T": "T",
    "reshape": "reshape SIZE ..., of which one may be -1",
    "take": "take AXIS INDEX ..., with no index twice",
    "gates": "gates AXIS OLD NEW, with the same letters in two orders, as in `gates 0 zrn rzn`",
    "flip": "flip FIRST_AXIS",
    "slice": "slice AXIS START:STOP",
    "pad": "pad AXIS BEFORE AFTER",
    "add": "add NUMBER ...",
    "cast": "cast DTYPE, as in `cast float16`",
    "stack": "stack",
    "unstack": "unstack",
    "sum": "sum",
    "concat": "concat AXIS, and optionally a positive proportion for each source",
    "split": "split AXIS, and optionally a positive proportion for each target",
} | {layer: f"{layer} FROM TO, as in `dense keras torch`, and then any sizes as NAME=N" for layer in layers.LAYERS}
_SIZE = re.compile(r"(\w+)=([1-9]\d{0,8})", re.ASCII)


def _named(layer: str, old: str, new: str, settings: list[str]) -> list[Step] | None:
    found = [size for size in map(_SIZE.fullmatch, settings) if size]
    if len(found) < len(settings):
        return None
    sizes = {size[1]: int(size[2]) for size in found}
    there = [step for text in layers.to_torch(layer, old, sizes) for step in read_step(text)]
    back = [step for text in layers.from_torch(layer, new, sizes) for step in read_step(text)]
    try:
        return there + [step.undo(None) for step in reversed(back)]
    except Misfit:
        size = "groups" if layer == "grouped_conv" else "heads"
        raise Misfit(f"this direction needs a size: `{layer} {old} {new} {size}=N`") from None


def _plain(word: str, arguments: list[str]) -> Step | None:
    match word, arguments:
        case "T" | "stack" | "unstack" | "sum", []:
            return {"T": Transpose, "stack": Stack, "unstack": Unstack, "sum": Sum}[word]()
        case "reshape", sizes if len(sizes) <= MOST_AXES:
            return Reshape(tuple(map(int, sizes)))
        case "take", [axis, *indices] if indices:
            order = tuple(map(int, indices))
            return Take(int(axis), order) if min(order) >= 0 and len(set(order)) == len(order) else None
        case "gates", [axis, old, new] if sorted(set(old)) == sorted(old) == sorted(new):
            return Gates(int(axis), old, new)
        case "flip", [axis]:
            return Flip(int(axis))
        case "slice", [axis, span]:
            start, stop = (int(end) if end else None for end in span.split(":"))
            return Slice(int(axis), start, stop)
        case "pad", [axis, before, after] if min(int(before), int(after)) >= 0:
            return Pad(int(axis), int(before), int(after))
        case "add", amounts if amounts and all(isfinite(float(amount)) for amount in amounts):
            return Add(tuple(map(float, amounts)))
        case "cast", [dtype] if dtype in ITEMSIZE:
            return Cast(dtype)
        case "concat" | "split", [axis, *shares] if all(int(share) > 0 for share in shares):
            return (Concat if word == "concat" else Split)(int(axis), tuple(map(int, shares)))
    return None


def read_step(text: str) -> list[Step]:
    """One step, or the several that a named one stands for."""
    if "->" in text:
        return [Rearrange.parse(text)]
    word, *arguments = text.split() or [""]
    if word not in _USAGE:
        near = ["T"] if word.lower() in ("t", "transpose") else get_close_matches(word[:40], [*_USAGE, *FLAGS], 1)
        advice = f"Did you mean `{near[0]}`?" if near else f"Use an axis pattern, or {', '.join([*_USAGE, *FLAGS])}"
        raise Misfit(f"{word[:40]!r} is no step. {advice}")
    try:
        if word in layers.LAYERS:
            steps = _named(word, arguments[0], arguments[1], arguments[2:]) if arguments[1:] else None
        else:
            step = _plain(word, arguments) if all(len(argument) < 32 for argument in arguments) else None
            steps = [step] if step else None
    except ValueError:
        steps = None
    if steps is None:
        raise Misfit(f"write it as {_USAGE[word]}")
    return steps
