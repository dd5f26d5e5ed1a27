"""Layers that hold several of the other side's, such as query, key and value in one matrix."""

from dataclasses import replace
from math import gcd, prod

from checkpoint_hub.porting.folding import grouped
from checkpoint_hub.porting.suggesting.layers import Layer, Tensor
from checkpoint_hub.porting.suggesting.words import Part, concepts_of

_QKV = ("query", "key", "value")
PER_HEAD = (
    "a fused matrix of this name usually holds query, key and value head by head, and not in three blocks as is "
    "assumed here. If so, reorder it with `(heads=N 3 k) ... -> (3 heads k) ...`."
)


def _members(layer: Layer) -> tuple[str, ...]:
    if not layer.path or "o" not in layer.axes:
        return ()
    last = layer.path[-1]
    words, own = set(last.stem.split("_")), concepts_of(layer.path[-1:])
    in_attention = "attention" in layer.concepts or layer.outputs == 3 * layer.inputs
    if words & {"qkv", "wqkv"} or own >= set(_QKV) or (last.stem in ("in_proj", "c_attn") and in_attention):
        return _QKV
    if words & {"kv", "wkv"} or own >= {"key", "value"}:
        return _QKV[1:]
    return ("gate", "expand") if words >= {"gate", "up"} or last in (("w", 12), ("w", 13)) else ()


def fused_axis(layer: Layer, role: str) -> int:
    shape = layer.tensors[role].shape
    return layer.axes.index("o") if role == "weight" else next((at for at, n in enumerate(shape) if n > 1), 0)


def _pieces(layer: Layer, members: tuple[str, ...], shares: tuple[int, ...]) -> list[Layer]:
    def cut(role: str, tensor: Tensor, share: int) -> Tensor:
        shape = list(tensor.shape)
        shape[fused_axis(layer, role)] = shape[fused_axis(layer, role)] * share // sum(shares)
        return replace(tensor, shape=tuple(shape))

    pieces = []
    for at, member in enumerate(members):
        context = concepts_of(layer.path[:-1]) | {member, "attention" if member in _QKV else "mlp"}
        piece = replace(layer, path=(*layer.path[:-1], Part(member)), concepts=context, piece=(at, shares))
        piece.tensors = {role: cut(role, tensor, shares[at]) for role, tensor in layer.tensors.items()}
        piece.words = layer.words - set(layer.path[-1].stem.split("_"))
        if {"query", "value"} <= layer.words:
            piece.doubt = PER_HEAD
        pieces.append(piece)
    return pieces


def unfused(layers: list[Layer], partner: list[Layer]) -> list[Layer]:
    """`layers`, with pieces in place of each fused layer that `partner` holds apart."""
    fused_there = {prod(layer.main.shape) for layer in partner if _members(layer)}
    sizes_there = {prod(layer.main.shape) for layer in partner}
    # With grouped queries, key and value are narrower, and only the other side shows by how much.
    unequal = {}
    for siblings in grouped(partner, lambda layer: layer.path[:-1]).values():
        sizes = [
            next((prod(one.main.shape) for one in siblings if member in one.concepts and one.axes), 0)
            for member in _QKV
        ]
        if all(sizes):
            unequal[sum(sizes)] = tuple(size // gcd(*sizes) for size in sizes)
    result = []
    for layer in layers:
        members, size = _members(layer), prod(layer.main.shape)
        shares = unequal[size] if members == _QKV and size in unequal else (1,) * len(members)
        divisible = members and all(
            tensor.shape and tensor.shape[fused_axis(layer, role)] % sum(shares) == 0
            for role, tensor in layer.tensors.items()
        )
        if divisible and size not in fused_there and size * shares[0] // sum(shares) in sizes_there:
            result += _pieces(layer, members, shares)
        else:
            result.append(layer)
    return result
