"""Pairs of layers: which layers could be one, and which pairs deserve a doubt."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import pairwise
from math import prod

from checkpoint_hub.porting.folding import grouped
from checkpoint_hub.porting.suggesting.layers import Layer
from checkpoint_hub.porting.suggesting.order import is_in_block
from checkpoint_hub.porting.suggesting.words import EXCLUSIVE, GENERIC, Path

#: Sources and targets.
Pool = tuple[list[Layer], list[Layer]]

TIE = "several layers have this shape, and their names do not say which is which. They are paired by a guess."
UNEVEN = "the two sides have different numbers of layers of this shape, so this pairing is a guess."
CONFLICT = "the names point to different pairings. Check that these layers belong together."
UNRELATED = "only the shape links these layers, and the two models differ elsewhere. Check that they belong together."


@dataclass
class Pair:
    source: Layer
    target: Layer
    doubt: str = ""


def _form(layer: Layer) -> Hashable:
    """What a layer's weight has in common with its counterpart, in any layout."""
    if layer.is_recurrent:
        return prod(layer.main.shape), prod(layer.tensors["recurrent"].shape), "recurrent"
    if layer.axes:
        sizes = (*sorted((layer.outputs, layer.inputs)), *layer.window)
        return tuple(size for size in sizes if size != 1), bool(layer.window)
    return tuple(size for size in layer.main.shape if size != 1), False


def loose_form(layer: Layer) -> Hashable:
    return _form(layer), layer.tensors.keys() == {"bias"}, "mean" in layer.tensors


def strict_form(layer: Layer) -> Hashable:
    bias = layer.tensors.get("bias")
    return loose_form(layer), prod(bias.shape) if bias and "recurrent" not in layer.tensors else None


def _contradicts(pair: Pair) -> bool:
    ours, theirs = pair.source.concepts, pair.target.concepts
    return any(group & ours and group & theirs and not group & ours & theirs for group in EXCLUSIVE)


def _numbered_apart(one: Path, other: Path) -> int:
    """-1 or 1 if only a number orders the two, and otherwise 0."""
    a, b = next(((a, b) for a, b in zip(one, other, strict=False) if a != b), (None, None))
    return (a.number > b.number) - (a.number < b.number) if a and b and a.stem == b.stem else 0


def _stems(layer: Layer) -> Hashable:
    return tuple(part.stem for part in layer.path)


def _strays_from_blocks(pairs: list[Pair]) -> list[Pair]:
    """Pairs that send a layer to another block than most of its own block goes to."""

    def block(layer: Layer) -> Path:
        return next((layer.path[: at + 1] for at, part in enumerate(layer.path[:-1]) if part.number >= 0), ())

    strays = []
    for inside, members in grouped(pairs, lambda pair: block(pair.source)).items():
        usual, count = Counter(block(pair.target) for pair in members).most_common(1)[0]
        if inside and usual and 2 * count > len(members):
            strays += [pair for pair in members if block(pair.target) != usual and not pair.source.window]
    return strays


def cross_check(pairs: list[Pair], leftovers: Pool) -> None:
    def stems(pair: Pair) -> Hashable:
        layers = pair.source, pair.target
        return tuple((_stems(layer), layer.path[-1:] if all(map(is_in_block, layers)) else ()) for layer in layers)

    differ = all(any(layer.main.leaf and not layer.is_table for layer in side) for side in leftovers)
    spare = [layer for side in leftovers for layer in side if not layer.is_table and not layer.main.tied_to]
    spare_forms = set(map(loose_form, spare))
    # A gap in a series shifts the rest of it.
    gaps = {(loose_form(layer), _stems(layer)) for layer in spare if is_in_block(layer)}

    for pair in _strays_from_blocks([pair for pair in pairs if pair.source.twin is None]):
        # Downsampling counts as the end of one stage, or as the start of the next.
        if "shortcut" not in pair.source.concepts | pair.target.concepts:
            pair.doubt = pair.doubt or CONFLICT
    # A pairing that recurs in block after block is no accident.
    repeats = Counter(map(stems, pairs))
    for pair in pairs:
        source, target = pair.source, pair.target
        if source.twin is not None and source.twin == target.twin:
            continue
        related = source.concepts & target.concepts or (source.words & target.words) - GENERIC
        if _contradicts(pair):
            pair.doubt = pair.doubt or CONFLICT
        elif source.path == target.path:
            continue
        elif any((loose_form(layer), _stems(layer)) in gaps for layer in (source, target)):
            pair.doubt = pair.doubt or UNEVEN
        elif (
            (differ or loose_form(source) in spare_forms)
            and not related
            and repeats[stems(pair)] == 1
            and source.path[-1:] != target.path[-1:]
        ):
            pair.doubt = pair.doubt or UNRELATED
    for pool in grouped(pairs, lambda pair: (strict_form(pair.source), pair.source.outputs)).values():
        for first, second in pairwise(sorted(pool, key=lambda pair: pair.source.path)):
            orders = (
                _numbered_apart(first.source.path, second.source.path),
                _numbered_apart(first.target.path, second.target.path),
            )
            if orders[0] * orders[1] < 0:
                first.doubt, second.doubt = first.doubt or CONFLICT, second.doubt or CONFLICT
