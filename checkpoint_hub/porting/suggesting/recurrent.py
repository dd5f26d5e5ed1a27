"""Recurrent layers, whose gates each framework packs in its own way."""

from collections.abc import Iterator
from dataclasses import replace

from checkpoint_hub.porting.folding import Link, grouped
from checkpoint_hub.porting.suggesting.layers import Layer, Tensor
from checkpoint_hub.porting.suggesting.pairs import Pair

OLD_GRU = "a GRU with one bias (reset_after=False) computes a different formula from one with two."
#: Flax makes a cell of dense layers: those for the input, and those for the state, each in PyTorch's order of gates.
_CELLS = [
    (("ii", "if", "ig", "io"), ("hi", "hf", "hg", "ho")),
    (("ir", "iz", "in"), ("hr", "hz", "hn")),
    (("dense_i",), ("dense_h",)),
]


def _joined(gates: list[Layer], role: str) -> Tensor | None:
    tensors = [gate.tensors[role] for gate in gates if role in gate.tensors]
    if not tensors:
        return None
    *rows, width = tensors[0].shape
    return replace(tensors[0], shape=(*rows, width * len(gates)), members=tuple(one.name for one in tensors))


def with_whole_cells(layers: list[Layer]) -> list[Layer]:
    """`layers`, with one layer for the gates of each Flax cell."""
    replaced: dict[Layer, list[Layer]] = {}
    dense = [layer for layer in layers if layer.path and layer.axes == "io" and layer.main.leaf == "kernel"]
    for siblings in grouped(dense, lambda layer: layer.path[:-1]).values():
        by_name = {layer.path[-1].stem: layer for layer in siblings}
        for names in (names for names in _CELLS if by_name.keys() == {*names[0], *names[1]}):
            inputs, states = ([by_name[name] for name in half] for half in names)
            if any(len({gate.main.shape for gate in half}) > 1 for half in (inputs, states)):
                continue
            roles = {
                "weight": _joined(inputs, "weight"),
                "recurrent": _joined(states, "weight"),
                "bias": _joined(inputs, "bias"),
                "recurrent_bias": _joined(states, "bias"),
            }
            tensors = {role: tensor for role, tensor in roles.items() if tensor}
            replaced |= {gate: [] for gate in siblings}
            replaced[inputs[0]] = [replace(inputs[0], path=inputs[0].path[:-1], tensors=tensors)]
    return [one for layer in layers for one in replaced.get(layer, [layer])]


def _from_flax(pair: Pair, new: str, is_gru: bool) -> Iterator[Link]:
    ours, theirs = pair.source.tensors, pair.target.tensors
    biases = [role for role in ("bias", "recurrent_bias") if role in ours]
    for role, tensor in ours.items():
        steps: tuple[str, ...] = ("concat -1",) if tensor.members[1:] else ()
        if role not in biases:
            steps += (f"{'gru' if is_gru else 'lstm'} flax {new}",)
        elif is_gru and new != "torch":
            continue
        elif is_gru and len(tensor.members) == 1 and role == "recurrent_bias" and ours["bias"].members[1:]:
            # Of the state's gates, only the last has a bias.
            steps = (f"pad 0 {tensor.shape[0] * 2 // 3} 0",)
        if target := theirs.get("bias" if [role] == biases and not is_gru else role):
            yield Link(tensor.members, (target.name,), steps, pair.doubt)
    if len(biases) == 1 and "recurrent_bias" in theirs and (not is_gru or biases == ["bias"]):
        members = ours[biases[0]].members
        yield Link(members, (theirs["recurrent_bias"].name,), (*["concat -1"] * bool(members[1:]), "zeros"), pair.doubt)


def recurrent_links(pair: Pair) -> Iterator[Link]:
    ours, theirs = pair.source.tensors, pair.target.tensors
    old, new = ("keras" if side["recurrent"].leaf == "recurrent_kernel" else "torch" for side in (ours, theirs))
    is_gru = max(ours["recurrent"].shape) == 3 * min(ours["recurrent"].shape)
    if ours["recurrent"].members:
        yield from _from_flax(pair, new, is_gru)
        return
    sources, targets = (
        tuple(side[role].name for role in ("bias", "recurrent_bias") if role in side) for side in (ours, theirs)
    )
    rows = {len(names) * len(side["bias"].shape) for names, side in ((sources, ours), (targets, theirs)) if names}
    doubt = pair.doubt or (OLD_GRU if is_gru and len(rows) > 1 else "")
    steps = () if old == new else (f"gru {old} {new}" if is_gru else "T",)
    for role in ("weight", "recurrent"):
        yield Link((ours[role].name,), (theirs[role].name,), steps, doubt)
    steps = (f"gru_bias {old} {new}",) if is_gru and old != new else ()
    if not sources or not targets:
        return
    if len(sources) == len(targets):
        yield from (Link((source,), (target,), steps, doubt) for source, target in zip(sources, targets, strict=True))
    elif len(rows) == 1:
        yield Link(sources, targets, steps, doubt)
    elif sources[1:]:
        yield Link(sources, targets, ("sum", *steps), doubt)
    else:
        yield Link(sources, targets[:1], steps, doubt)
        yield Link(sources, targets[1:], ("zeros",), doubt)
