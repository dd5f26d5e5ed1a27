"""What a layer's neighbours tell about it."""

from collections.abc import Hashable
from itertools import pairwise, permutations
from math import prod

from checkpoint_hub.porting.folding import grouped
from checkpoint_hub.porting.suggesting.layers import Layer
from checkpoint_hub.porting.suggesting.order import in_order
from checkpoint_hub.porting.suggesting.words import GENERIC, Part, Path, concepts_of

_MOST_REORDERED = 4


def _without_common_prefix(layers: list[Layer]) -> None:
    """What every name starts with, such as `state_dict.module`, tells no layer from another."""
    while layers[1:] and all(layer.path[1:] for layer in layers) and len({layer.path[0] for layer in layers}) == 1:
        for layer in layers:
            layer.path = layer.path[1:]


def _list_entries(layer: Layer) -> list[tuple[tuple[Path, Part], int, Path]]:
    """Each way to read its path as an entry of a list: where the list is and its name, the index, and the rest."""
    path, entries = layer.path, []
    for at, part in enumerate(path):
        if part.stem and path[at + 1 :] and not path[at + 1].stem:
            entries.append(((path[:at], part), path[at + 1].number, path[at + 2 :]))
        elif part.stem and part.number >= 0 and f"{part.stem[-1]}.{part.number}." in layer.main.name:
            entries.append(((path[:at], Part(part.stem)), part.number, path[at + 1 :]))
    return entries


def _blocks_from_parallel_lists(layers: list[Layer]) -> None:
    """`attentions.3` and `norms.3` are one block. Only models built that way have a list of nothing but norms."""
    entries = [(where, index, rest, layer) for layer in layers for where, index, rest in _list_entries(layer)]
    lists = grouped(entries, lambda entry: entry[0]).values()
    for alike in grouped(lists, lambda one: (one[0][0][0], frozenset(entry[1] for entry in one))).values():
        if any(one[1:] and all(not rest and layer.is_norm for _, _, rest, layer in one) for one in alike):
            for (parent, name), index, rest, layer in (entry for one in alike for entry in one):
                layer.path = (*parent, Part("block", index), name, *rest)


def _reread(siblings: list[Layer]) -> None:
    """Some names mean one thing or another, depending on their neighbours."""
    by_name = {layer.path[-1]: layer for layer in siblings if layer.path}
    gated = [by_name.get(Part("w", number)) for number in (1, 2, 3)]
    if gated[0] and gated[1] and gated[2] and gated[0].main.shape == gated[2].main.shape:
        for layer, concept in zip(filter(None, gated), ("gate", "contract", "expand"), strict=True):
            layer.concepts.add(concept)
    norms = [(layer, concepts_of(layer.path[-1:])) for layer in siblings if layer.is_norm]
    if any("before" in own for _, own in norms) and not any("mlp" in own for _, own in norms):
        for layer, own in norms:
            # Where norms come first, the one "after attention" is the MLP's.
            if own == {"after", "attention"}:
                layer.path = (*layer.path[:-1], Part("mlp_norm"))
                layer.concepts = layer.concepts - own | {"mlp"}
                layer.words -= {"post", "attention", "attn"}


def read_names_in_context(layers: list[Layer]) -> None:
    _without_common_prefix(layers)
    _blocks_from_parallel_lists(layers)
    for siblings in grouped(layers, lambda layer: layer.path[:-1]).values():
        _reread(siblings)


def _feeds(first: Layer, second: Layer) -> bool:
    return first.outputs == (second.outputs if second.inputs == 1 else second.inputs)


def _producers(norms: list[Layer], convs: list[Layer]) -> list[Layer]:
    """The convolution before each norm, if there is one each and only one way for the widths to fit."""
    widths = [prod(norm.main.shape) for norm in norms]
    ordered = in_order(convs)
    if all(sure for _, sure in ordered):
        chains = [[conv for conv, _ in ordered]]
    else:
        orders = permutations(convs) if len(convs) <= _MOST_REORDERED else ()
        chains = [list(chain) for chain in orders if all(_feeds(*step) for step in pairwise(chain))]
    chains = [chain for chain in chains if [conv.outputs for conv in chain] == widths]
    if len(chains) == len(convs) == 2:  # A separable convolution starts with its depthwise half.
        chains = [chain for chain in chains if chain[0].inputs == 1]
    return chains[0] if len(chains) == 1 else []


def attach_norms(layers: list[Layer]) -> None:
    """Tell each batch norm which convolution it follows."""

    def unit(layer: Layer) -> Hashable:
        parts = ((tuple(word for word in stem.split("_") if word and word not in GENERIC), n) for stem, n in layer.path)
        return tuple(part for part in parts if part != ((), -1))

    def stems(layer: Layer) -> Hashable:
        return tuple(part.stem for part in layer.path)

    # Norms that come before their convolutions. Where one does, all that are named like it do.
    leading = set()
    # First `expand_conv` with `expand_bn`, and then whatever shares a module.
    waiting = [
        layer for layer in layers if "mean" in layer.tensors or ("w" in layer.axes and "excite" not in layer.concepts)
    ]
    for key in (unit, lambda layer: layer.path[:-1]):
        for siblings in grouped(waiting, key).values():
            norms = in_order([layer for layer in siblings if "mean" in layer.tensors])
            convs = [layer for layer in siblings if "w" in layer.axes]
            if len(norms) == len(convs) and all(sure for _, sure in norms):
                for (norm, _), conv in zip(norms, _producers([norm for norm, _ in norms], convs), strict=False):
                    norm.follows = conv
                if len(convs) == 1 and not norms[0][0].follows:
                    leading.add(stems(norms[0][0]))
        taken = {layer.follows for layer in waiting}
        waiting = [layer for layer in waiting if not layer.follows and layer not in taken]
    for layer in layers:
        layer.follows = None if stems(layer) in leading else layer.follows
