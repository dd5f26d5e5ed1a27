"""From two models to rules: pair their layers, then account for every tensor that is left."""

import re
from collections.abc import Iterator
from dataclasses import replace
from math import prod

from checkpoint_hub.engine.source import TensorSource
from checkpoint_hub.model.bulk import collector_paused
from checkpoint_hub.porting.folding import Link, fold, grouped
from checkpoint_hub.porting.rules import Rules
from checkpoint_hub.porting.steps import Spec
from checkpoint_hub.porting.suggesting.context import attach_norms, read_names_in_context
from checkpoint_hub.porting.suggesting.fused import unfused
from checkpoint_hub.porting.suggesting.hazards import hazards
from checkpoint_hub.porting.suggesting.layers import Layer, find_layers
from checkpoint_hub.porting.suggesting.layouts import assign_layouts
from checkpoint_hub.porting.suggesting.links import links_of
from checkpoint_hub.porting.suggesting.matching import match
from checkpoint_hub.porting.suggesting.pairs import Pair
from checkpoint_hub.porting.suggesting.recurrent import with_whole_cells
from checkpoint_hub.porting.suggesting.transforms import fitting_steps, relayout
from checkpoint_hub.porting.suggesting.values import confirmed, find_twins
from checkpoint_hub.porting.target import Target

SHARED = "the source has no tensor of its own for this, so it is taken to be tied to another."
NO_SOURCE = "no source fits these, so they are left unwritten."
ORPHAN = "this bias is paired without the rest of its layer."
NO_BIAS = "the source layer has a bias, for which the target has no place."
UNUSED = "These look like weights, but fit no target. Check that the port needs none of them."


def _strays(layers: list[Layer], linked: set[str]) -> list[Layer]:
    """Each bias or the like that is not linked yet, as a layer of its own."""
    return [
        replace(
            layer,
            tensors={role: tensor},
            axes="",
            twin=None,
            doubt=ORPHAN if layer.main is not tensor and layer.main.name not in linked else "",
        )
        for layer in layers
        for role, tensor in layer.tensors.items()
        if tensor.name not in linked and role == "bias" and not layer.piece and not tensor.members
    ]


def _ties(pairs: list[Pair], targets: list[Layer], wanted: Target, links: list[Link]) -> Iterator[Link]:
    """An output layer, or a second embedding, that shares the first one's table."""
    by_target = {link.targets[0]: link for link in links if len(link.sources) == len(link.targets) == 1}
    _, linked = _linked(links)
    tables = grouped(
        (pair for pair in pairs if pair.source.axes and (pair.source.is_table or pair.target.is_table)),
        lambda pair: frozenset((pair.source.outputs, pair.source.inputs)),
    )
    biases = grouped(
        (name for name in by_target if len(wanted.infos[name].shape) == 1), lambda n: wanted.infos[n].shape
    )
    for layer in targets:
        name, bias = layer.main.name, layer.tensors.get("bias")
        if name in linked or layer.piece:
            continue
        found = tables.get(frozenset((layer.outputs, layer.inputs)), [])
        if first := by_target.get(wanted.infos[name].tied_to or ""):
            yield replace(first, targets=(name,))
        elif len(found) == 1 and not layer.window and "position" not in found[0].source.concepts - layer.concepts:
            table = found[0].source
            axes = layer.axes if layer.outputs == table.outputs else layer.axes[::-1]
            steps = relayout((table.main.shape, table.axes), (layer.main.shape, axes))
            if steps is not None:
                yield Link(
                    (table.main.name,),
                    (name,),
                    steps,
                    ""
                    if table.is_table
                    and layer.is_table
                    and layer.concepts.isdisjoint({"position", "segment", "relative", "backward"})
                    else SHARED,
                )
        else:
            continue
        if bias and bias.name not in linked and len(same := biases.get(bias.shape, [])) == 1:
            yield replace(by_target[same[0]], targets=(bias.name,), doubt=SHARED)


def _finished(links: list[Link], source: TensorSource, wanted: Target) -> Iterator[Link]:
    """With casts and ties spelled out, and without any link that `port` would refuse."""
    used, written = set[str](), set[str]()
    for link in links:
        infos = [source.info(name) for name in link.sources]
        have, want = {info.dtype for info in infos}, {wanted.infos[name].dtype for name in link.targets}
        steps = link.steps
        if want - have - {""}:
            steps += (f"cast {min(want)}",)
        specs = tuple(Spec(info.shape, info.dtype) for info in infos)
        fits = fitting_steps(steps, specs, tuple(wanted.infos[name].shape for name in link.targets)) is not None
        if not fits or len(want) > 1 or not written.isdisjoint(link.targets):
            continue
        if steps and any(info.quantization for info in infos):
            continue
        written.update(link.targets)
        if "zeros" not in steps:
            steps += ("tie",) * (not used.isdisjoint(link.sources))
            used.update(link.sources)
        yield replace(link, steps=steps)


def _is_flax(layers: list[Layer]) -> bool:
    """Keras has kernels too, but its names are in lower case, with slashes, and its norms have no scale."""
    names = [layer.main.name for layer in layers if layer.main.leaf == "kernel"]
    has_scales = any(layer.main.leaf == "scale" for layer in layers)
    return any(has_scales or "/" not in name or re.search(r"^params|[A-Z]\w*_\d+/kernel", name) for name in names)


def _paired_links(
    source: TensorSource, wanted: Target, use_values: bool
) -> tuple[list[Link], list[Layer], list[Layer]]:
    ours = find_layers({name: source.info(name) for name in source.names()}, source.details.labels(), {})
    theirs = find_layers(wanted.infos, wanted.labels(), wanted.classes)
    for side, other in ((ours, theirs), (theirs, ours)):
        read_names_in_context(side)
        assign_layouts(side, other)
        attach_norms(side)
    values = wanted.values() if use_values and wanted.values else None
    trained = {layer.main.name for layer in theirs if layer.concepts.isdisjoint({"position", "rotary"})}
    twins = find_twins(source, values, trained) if values is not None else {}
    numbers = {name: at for at, name in enumerate(twins.values())}
    for layer in ours:
        layer.twin = numbers.get(layer.main.name)
    for layer in theirs:
        layer.twin = numbers[twins[layer.main.name]] if layer.main.name in twins else None
    has_cells = any("recurrent" in layer.tensors for layer in theirs)
    sources, targets = unfused(with_whole_cells(ours) if has_cells else ours, theirs), unfused(theirs, ours)
    pairs = match(sources, targets)
    links = links_of(pairs, _is_flax(ours) != _is_flax(theirs))
    used, written = _linked(links)
    links += links_of(match(_strays(sources, used), _strays(targets, written)), flax=False)
    doubts, used = hazards(pairs, ours + theirs), _linked(links)[0]
    for pair in pairs:
        if "bias" in pair.source.tensors and pair.source.tensors["bias"].name not in used:
            doubts.setdefault(pair.target.main.name, NO_BIAS)
    links = [replace(link, doubt=link.doubt or max(doubts.get(name, "") for name in link.targets)) for link in links]
    links += _ties(pairs, targets, wanted, links)
    return (confirmed(links, twins, source, values) if twins and values is not None else links), ours, theirs


def _linked(links: list[Link]) -> tuple[set[str], set[str]]:
    """The sources that are used, and the targets that are written."""
    return {name for link in links for name in link.sources}, {name for link in links for name in link.targets}


def suggest_rules(source: TensorSource, wanted: Target, use_values: bool) -> Rules:
    with collector_paused():
        links, ours, theirs = _paired_links(source, wanted, use_values)
    used, written = _linked(links)
    links += [
        Link((name,), (name,))
        for name, info in wanted.infos.items()
        if name in source.names() and name not in used and name not in written and source.info(name).shape == info.shape
    ]
    links = list(_finished(links, source, wanted))
    used, written = _linked(links)
    counters = {layer.tensors["count"].name for layer in ours + theirs if "count" in layer.tensors}
    links += [
        Link((), (name,), ("zeros", *["cast int64"] * (not wanted.infos[name].dtype)))
        if name in counters
        else Link((), (name,), (), NO_SOURCE)
        for name in wanted.infos
        if name not in written
    ]
    weights = {one.name for layer in ours for one in layer.tensors.values() if one.leaf and prod(one.shape) > 1}
    spare = {name for name in source.names() if name not in used and source.info(name).tied_to not in used}
    links += [
        Link((name,), (), (), UNUSED if name in weights and name in spare else "")
        for name in source.names()
        if name not in used
    ]
    doubts = {name: link.doubt[0].upper() + link.doubt[1:] for link in links if link.doubt for name in link.targets}
    return Rules(fold(links, source.names()), "the suggested rules", doubts)
