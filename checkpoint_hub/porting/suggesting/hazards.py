"""Reorderings that keep every shape, and that only the models' code could confirm."""

from collections import Counter
from collections.abc import Iterator
from math import prod

from checkpoint_hub.porting.suggesting.fused import PER_HEAD
from checkpoint_hub.porting.suggesting.layers import Layer
from checkpoint_hub.porting.suggesting.order import in_order
from checkpoint_hub.porting.suggesting.pairs import Pair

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
SHUFFLE = (
    "this layer may feed a pixel shuffle. depth_to_space takes its channels as (row column c), and PixelShuffle as "
    "(c row column); if so, reorder its outputs."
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


def _turned_convs(pairs: list[Pair]) -> list[Pair]:
    """All convolutions, if channels come last on just one side."""
    convs = [pair for pair in pairs if "w" in pair.source.axes and "w" in pair.target.axes]
    return convs if any(pair.source.axes.endswith("w") != pair.target.axes.endswith("w") for pair in convs) else []


def _shuffling(pairs: list[Pair]) -> Iterator[tuple[Layer, str]]:
    taken = {pair.target.inputs for pair in pairs if pair.target.axes}
    taken |= {prod(pair.target.main.shape) for pair in pairs if pair.target.is_norm}
    convs = [pair.target for pair in _turned_convs(pairs) if len(pair.target.window) == 2]
    read = {conv.inputs for conv in convs}
    is_classifier = any(pair.target.axes in ("oi", "io") for pair in pairs)
    for conv in convs if not is_classifier else ():
        if conv.outputs not in taken and any(conv.outputs / factor**2 in read for factor in (2, 3, 4)):
            yield conv, SHUFFLE


def _packing(pairs: list[Pair]) -> Iterator[tuple[Layer, str]]:
    for pair in pairs:
        if ({"query", "value"} <= pair.source.words) != ({"query", "value"} <= pair.target.words):
            yield pair.target, PER_HEAD


def _flattening(pairs: list[Pair]) -> Iterator[tuple[Layer, str]]:
    if not (convs := _turned_convs(pairs)):
        return
    in_convs = {pair.target for pair in convs}
    dense = [pair.target for pair in pairs if pair.target.axes and pair.target not in in_convs]
    # The widths that layers make and take. A transposed convolution has them the other way round.
    channels = {size for layer in in_convs for size in (layer.outputs, layer.inputs) if size > 1}
    made = Counter(layer.inputs if layer.is_table else layer.outputs for layer in dense)
    taken = Counter(layer.inputs for layer in dense if not layer.is_table)
    for layer in dense:
        if layer.is_recurrent:
            hidden = min(layer.tensors["recurrent"].shape)
            made.update([hidden, 2 * hidden])
    ordered = [layer for layer, _ in in_order([pair.target for pair in convs])]
    ends = {side[-1][0].outputs for side in (in_order([pair.source for pair in convs]), in_order(ordered))}
    fed = {layer.outputs for layer in in_convs}
    is_generator = any(
        "transposed" in p.source.concepts | p.target.concepts or "Transpose" in p.target.type for p in convs
    )
    # A width that no convolution reads is the last one, so a dense layer of that width follows a global pool.
    pooled = fed - {layer.inputs for layer in in_convs}
    flat = {}
    for layer in (layer for layer in dense if not layer.is_table and "attention" not in layer.concepts):
        inputs, outputs = layer.inputs, layer.outputs
        unexplained = made[inputs] <= (outputs == inputs) and inputs not in ends
        for width in [*sorted(ends), *sorted(channels, reverse=True)] if inputs not in pooled else ():
            if 1 < width < inputs and inputs % width == 0 and (unexplained or (width in ends and not taken[width])):
                flat[inputs] = FLATTEN.format(channels=width)
                yield layer, flat[inputs]
                break
        starts = [
            width for width in (ordered[0].inputs, *sorted(channels, reverse=True)) if width and outputs % width == 0
        ]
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
    doubts: dict[str, str] = {}
    for layer, doubt in [*_rotary(pairs, everything), *_flattening(pairs), *_shuffling(pairs), *_packing(pairs)]:
        reads_only = layer.axes and doubt.startswith(FLATTEN[:30])
        doubts |= {tensor.name: doubt for tensor in ([layer.main] if reads_only else layer.tensors.values())}
    return doubts
