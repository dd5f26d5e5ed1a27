"""Reorderings that keep every shape, and that only the models' code could confirm."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from math import prod

from checkpoint_hub.porting.suggesting.layers import Layer
from checkpoint_hub.porting.suggesting.matching import Pair
from checkpoint_hub.porting.suggesting.order import in_order

ROTARY = (
    "the model seems to use rotary positions. If one side interleaves the pairs and the other stores halves, add "
    "`| rotary interleaved halves head_dim=N`, or the reverse."
)
FLATTEN = (
    "this layer may read a flattened feature map, whose channels come last on one side and first on the other. If so, "
    "its inputs need reordering, as in `(hw c={channels}) o -> o (c hw)` from Keras to torch."
)
UNFLATTEN = (
    "this layer's outputs may be reshaped into a feature map, whose channels come last on one side and first on the "
    "other. If so, they need reordering, as in `i (hw c={channels}) -> (c hw) i` from Keras to torch."
)


def _rotary(pairs: list[Pair], everything: list[Layer]) -> Iterator[tuple[Layer, str]]:
    named = any("rotary" in layer.concepts for layer in everything)
    if not named and any("relative" in layer.concepts for layer in everything):
        return
    # A model that learns a table of positions has no need of rotary ones.
    learned = {size for layer in everything if "position" in layer.concepts for size in layer.main.shape[-1:]}
    gated = any("gate" in layer.concepts and layer.axes for layer in everything)
    norms = [layer for layer in everything if not layer.axes and layer.main.leaf]
    is_recent = gated or any("bias" not in norm.tensors and "weight" in norm.tensors for norm in norms)
    suspects = set()
    for pair in sorted(pairs, key=lambda pair: not pair.source.axes):
        source, target = pair.source, pair.target
        concepts = source.concepts | target.concepts
        same_code = source.path[-1:] == target.path[-1:] and not (source.piece or target.piece)
        if not source.axes:
            if concepts & {"query", "key"} and target.path[:-1] in suspects:
                yield target, ROTARY
        elif (concepts & {"query", "key"} or "qkv" in source.words | target.words) and not same_code:
            is_text = len(source.axes) < 4 and "cross" not in concepts and source.inputs not in learned
            if named or (is_text and (is_recent or "bias" not in source.tensors)):
                suspects.add(target.path[:-1])
                yield target, ROTARY


def _flattening(pairs: list[Pair]) -> Iterator[tuple[Layer, str]]:
    convs = [pair for pair in pairs if "w" in pair.source.axes and "w" in pair.target.axes]
    if not any(pair.source.axes.endswith("w") != pair.target.axes.endswith("w") for pair in convs):
        return
    in_convs = {pair.target for pair in convs}
    dense = [pair.target for pair in pairs if pair.target.axes and pair.target not in in_convs]
    # The widths that layers make and take. A transposed convolution has them the other way round.
    channels = {size for layer in in_convs for size in (layer.outputs, layer.inputs) if size > 1}
    made = Counter(layer.inputs if layer.is_table else layer.outputs for layer in dense)
    taken = Counter(layer.inputs for layer in dense if not layer.is_table)
    for layer in dense:
        if hidden := layer.tensors.get("recurrent"):
            made.update([min(hidden.shape), 2 * min(hidden.shape)])
    ordered = [layer for layer, _ in in_order([pair.target for pair in convs])]
    ends = {side[-1][0].outputs for side in (in_order([pair.source for pair in convs]), in_order(ordered))}
    flat = {}
    for layer in (layer for layer in dense if not layer.is_table and "attention" not in layer.concepts):
        inputs, outputs = layer.inputs, layer.outputs
        unexplained = made[inputs] <= (outputs == inputs) and inputs not in ends
        for width in [*sorted(ends), *sorted(channels, reverse=True)]:
            if 1 < width < inputs and inputs % width == 0 and (unexplained or (width in ends and not taken[width])):
                flat[inputs] = FLATTEN.format(channels=width)
                yield layer, flat[inputs]
                break
        starts = [width for width in (ordered[0].inputs, *sorted(channels, reverse=True)) if outputs % width == 0]
        fed = {layer.outputs for layer in in_convs}
        is_generator = any("transposed" in one.concepts or "Transpose" in one.type for one in in_convs) or any(
            "transposed" in pair.source.concepts for pair in convs
        )
        starts = [
            width for width in starts if 4 * width <= outputs and (is_generator or (width > 4 and width not in fed))
        ]
        if starts and not taken[outputs] > (outputs in flat):
            flat[outputs] = UNFLATTEN.format(channels=starts[0])
            yield layer, flat[outputs]
    for pair in pairs:
        if not pair.target.axes and (size := prod(pair.target.main.shape)) in flat and size not in channels:
            yield pair.target, flat[size]


def hazards(pairs: list[Pair], everything: list[Layer]) -> dict[str, str]:
    """Doubts, by target name."""
    doubts = {}
    for layer, doubt in [*_rotary(pairs, everything), *_flattening(pairs)]:
        reads_only = layer.axes and doubt.startswith(FLATTEN[:30])
        doubts |= {tensor.name: doubt for tensor in ([layer.main] if reads_only else layer.tensors.values())}
    return doubts
