"""From pairs of layers to links between their tensors."""

from collections.abc import Iterator
from dataclasses import replace

from checkpoint_hub.porting.folding import Link, grouped
from checkpoint_hub.porting.suggesting.fused import fused_axis
from checkpoint_hub.porting.suggesting.layers import Layer
from checkpoint_hub.porting.suggesting.pairs import Pair
from checkpoint_hub.porting.suggesting.recurrent import recurrent_links
from checkpoint_hub.porting.suggesting.transforms import relayout

SQUARE = "this matrix is square, and nothing shows whether it is (in, out) or (out, in). Add or remove `| T` if needed."
TURNED = "the shapes fit only if inputs and outputs change places, which the rest of the model does not suggest."
MIRRORED = (
    "if this is a transposed convolution from or to Flax, its axes are (h, w, in, out) and it is not mirrored: "
    "use `conv_transpose flax torch`. If it is an ordinary one, use `conv flax torch`."
)
_SWAP = str.maketrans("oi", "io")


def _weight_steps(source: Layer, target: Layer, flax: bool) -> tuple[tuple[str, ...] | None, str]:
    axes, doubt = source.axes, ""
    is_square, is_turned = source.outputs == source.inputs, source.outputs != target.outputs
    if not (axes and target.axes):
        return relayout((source.main.shape, ""), (target.main.shape, "")), ""
    if is_turned and min(source.outputs, source.inputs) > 1:
        axes = axes.translate(_SWAP) if set(axes) <= set("oidhw1") else axes
        if source.layout_known and target.layout_known and not (source.is_table or target.is_table):
            doubt = TURNED
    elif is_square and source.outputs > 1 and not (source.layout_known and target.layout_known):
        both_bare = not source.main.leaf and not target.main.leaf and source.path[-1:] == target.path[-1:]
        doubt = "" if both_bare else SQUARE
    steps = relayout((source.main.shape, axes), (target.main.shape, target.axes))
    if is_square and steps == ("T",) and source.is_table != target.is_table:
        doubt = SQUARE
    if flax and source.window and steps:
        concepts = source.concepts | target.concepts
        if is_turned or "transposed" in concepts or "Transpose" in target.type:
            direction = "flax torch" if source.main.leaf == "kernel" else "torch flax"
            fits = is_turned or is_square
            return ((f"conv_transpose {direction}",), MIRRORED) if fits else (steps, MIRRORED)
        if (
            is_square
            and not target.type
            and (concepts & {"up", "decoder"} or "upsample" in source.words | target.words)
        ):
            doubt = MIRRORED
    return steps, doubt


def _fused(pieces: list[tuple[Pair, str, Link]], at_source: bool) -> Iterator[Link]:
    """One link for all pieces of a fused tensor, if all were paired, and alike."""
    layers = [pair.source if at_source else pair.target for pair, _, _ in pieces]
    _, links = zip(
        *sorted((layer.piece, link) for layer, (_, _, link) in zip(layers, pieces, strict=True)), strict=True
    )
    shares = layers[0].piece[1] if layers[0].piece else ()
    if len(links) == len(shares) and len({link.steps for link in links}) == 1:
        where = " ".join(map(str, [fused_axis(layers[0], pieces[0][1]), *(shares if len(set(shares)) > 1 else ())]))
        first = replace(links[0], doubt=max(link.doubt for link in links))
        if at_source:
            yield replace(
                first, targets=tuple(link.targets[0] for link in links), steps=(f"split {where}", *first.steps)
            )
        else:
            yield replace(
                first, sources=tuple(link.sources[0] for link in links), steps=(*first.steps, f"concat {where}")
            )


def links_of(pairs: list[Pair], flax: bool) -> list[Link]:
    links: list[Link] = []
    pieces: list[tuple[Pair, str, Link]] = []
    for pair in pairs:
        source, target = pair.source, pair.target
        if source.is_recurrent:
            links += recurrent_links(pair)
            continue
        for role in (role for role in target.tensors if role in source.tensors):
            ours, theirs = source.tensors[role], target.tensors[role]
            steps, doubt = (
                _weight_steps(source, target, flax)
                if role == "weight"
                else (relayout((ours.shape, ""), (theirs.shape, "")), "")
            )
            if steps is None or (source.piece and target.piece):
                continue
            link = Link((ours.name,), (theirs.name,), steps, pair.doubt or source.doubt or target.doubt or doubt)
            if source.piece or target.piece:
                pieces.append((pair, role, link))
            else:
                links.append(link)
    for group in grouped(
        pieces, lambda one: (True, one[2].sources) if one[0].source.piece else one[2].targets
    ).values():
        links += _fused(group, at_source=bool(group[0][0].source.piece))
    return links
