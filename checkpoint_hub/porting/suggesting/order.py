"""The order in which a model's layers run, as far as their names tell."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from checkpoint_hub.porting.folding import grouped
from checkpoint_hub.porting.suggesting.layers import Layer
from checkpoint_hub.porting.suggesting.words import GENERIC, MADE_UP, Path, meanings, words_of

_FIRST, _BODY, _LAST = 0, 1, 2
_MOST_COLOURS = 4
#: Within the body, the members of one of these run in this order.
_SEQUENCES = [
    ("attention", "cross", "mlp"),
    ("encoder", "down", "middle", "up", "decoder"),
    ("widen", "depthwise", "narrow"),
]
#: Siblings that run side by side have no order. This one is the most usual.
_CUSTOM = ["query", "key", "value", "gate", "expand", "contract", "output", "shortcut"]


class _Stage(NamedTuple):
    phase: int
    sequence: int = -1
    step: float = 0

    def is_apart_from(self, other: _Stage) -> bool:
        return self.phase != other.phase or (self.sequence == other.sequence >= 0 and self.step != other.step)


def _stage(stem: str, layers: list[Layer]) -> _Stage:
    concepts = meanings(stem)
    if not concepts and all(layer.follows and layer.follows.window and layer.follows.inputs == 1 for layer in layers):
        concepts |= {"depthwise"}
    nudge = ("after" in concepts or "output" in concepts) * 0.3 - ("before" in concepts) * 0.3
    for at, sequence in enumerate(_SEQUENCES):
        if steps := [step for step, concept in enumerate(sequence) if concept in concepts]:
            return _Stage(_BODY, at, steps[-1] + nudge)
    if concepts & {"after", "output", "head", "pooler"}:
        return _Stage(_LAST)
    return _Stage(_FIRST if concepts & {"before", "embedding"} else _BODY)


def _beside_blocks(stem: str, layers: list[Layer], depth: int) -> _Stage | None:
    """Beside a stack of blocks, the convolution that reads the image comes first, and a lone layer norm last."""
    layer = layers[0]
    if len(layers) > 1 or len(layer.path) != depth + 1 or not set(stem.split("_")) <= GENERIC:
        return None
    if "mean" in layer.tensors or len(layer.axes) > 3:
        conv = layer.follows or layer
        return (
            _Stage(_FIRST)
            if 1 < conv.inputs <= _MOST_COLOURS
            or (conv.inputs == 1 and not conv.path[1:] and conv.path[0].number == 1 and stem in ("conv", "bn"))
            else None
        )
    return None if layer.axes else _Stage(_LAST)


def is_in_block(layer: Layer) -> bool:
    return any(part.number >= 0 for part in layer.path[:-1])


def _arranged(layers: list[Layer], depth: int) -> Iterator[tuple[Layer, bool]]:
    if len(layers) == 1 or all(len(layer.path) <= depth for layer in layers):
        yield from ((layer, len(layers) == 1) for layer in layers)
        return
    stems = {
        str(k): v for k, v in grouped(layers, lambda one: one.path[depth].stem if one.path[depth:] else "").items()
    }
    stages = {stem: _stage(stem, group) for stem, group in stems.items()}
    if any(part.number >= 0 for layer in layers for part in layer.path[depth:-1]):
        stages |= {stem: stage for stem, group in stems.items() if (stage := _beside_blocks(stem, group, depth))}

        # A file that is not sorted lists layers as they were defined, and may show such a norm to come first.
        by_place = sorted(layers, key=lambda layer: layer.position)
        first = by_place[0]
        if first.path[depth:] and first.is_norm and first.main.name > by_place[1].main.name:
            stem = first.path[depth].stem
            stages[stem] = _Stage(_BODY) if stages[stem].phase == _LAST and not meanings(stem) else stages[stem]

    def guess(stem: str) -> tuple[object, ...]:
        stage, concepts = stages[stem], meanings(stem) | stems[stem][0].concepts & {"gate", "expand"}
        custom = max((at for at, concept in enumerate(_CUSTOM) if concept in concepts), default=len(_CUSTOM) - 1.5)
        return stage.phase, stage.step, custom, stems[stem][0].position, stem

    ordered = sorted(stems, key=guess)
    for stem in ordered:
        rivals = (other for other in ordered[:50] + ordered[-50:] if other != stem)
        is_sure = len(ordered) <= 100 and all(stages[stem].is_apart_from(stages[other]) for other in rivals)

        def number(layer: Layer) -> int:
            return layer.path[depth].number if layer.path[depth:] else -2

        # Keras leaves the first of a kind without a number. Elsewhere, `fc` may well come after `fc1`.
        numbers = set(map(number, stems[stem]))
        is_sure &= len(numbers) == 1 or min(numbers) >= 0 or "/" in stems[stem][0].main.name
        for _, group in groupby(sorted(stems[stem], key=number), number):
            yield from ((layer, is_sure and sure) for layer, sure in _arranged(list(group), depth + 1))


def _are_one_series(paths: list[Path]) -> bool:
    return (
        all(paths) and len({tuple(part.stem for part in path) for path in paths}) == 1 and len(set(paths)) == len(paths)
    )


def in_order(layers: list[Layer]) -> list[tuple[Layer, bool]]:
    """The layers in their likeliest order, each with whether its place among them is sure."""
    if not layers:
        return []
    arranged = list(_arranged(layers, 0))
    if not _are_one_series([layer.route for layer in layers]):
        return arranged
    # Keras numbers the layers of each class as they run. That gives an order, unless their own names contradict it.
    by_route = sorted(layers, key=lambda layer: layer.route)
    if not any(words_of(layer.label) <= MADE_UP for layer in layers):
        by_name = arranged
    elif _are_one_series([layer.label for layer in layers]):
        by_name = [(layer, True) for layer in sorted(layers, key=lambda layer: layer.label)]
    else:
        by_name = []
    disputed = {layer for (layer, sure), other in zip(by_name, by_route, strict=False) if sure and layer is not other}
    return [(layer, layer not in disputed) for layer in by_route]
