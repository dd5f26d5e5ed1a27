"""Evidence from values, where both sides hold the same weights. They are compared, and never copied."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, permutations

import numpy as np

from checkpoint_hub.engine.source import TensorSource
from checkpoint_hub.model.dtypes import Array, is_floating
from checkpoint_hub.porting.folding import Link, grouped
from checkpoint_hub.porting.steps import Reshape, Spec, run
from checkpoint_hub.porting.suggesting.transforms import fitting_steps, permutation, relayout

SHUFFLED = "both tensors hold the same values, but in an order that no rule tried here reproduces."
DIFFERENT = "the two sides hold the same weights elsewhere, but not here."
_PROBE_BYTES, _PROBED_SIZES = 16 << 20, 3


def _fingerprint(array: Array) -> Hashable:
    """The same for any order of the same values. None for values that a fresh model would have too."""
    flat = array.reshape(-1).astype(np.float32, copy=False)
    if not flat.size or flat.min() == flat.max():
        return None
    bits = flat.view(np.uint32)
    return (
        flat.size,
        int(bits.sum(dtype=np.uint64)),
        int(((bits ^ (bits >> 15)) * np.uint32(0x9E3779B1)).sum(dtype=np.uint64)),
    )


def _twins(sides: Sequence[TensorSource], names: Sequence[list[str]]) -> dict[str, str]:
    here, there = (
        grouped(((name, _fingerprint(array)) for name, array in side.stream(listed)), lambda entry: entry[1])
        for side, listed in zip(sides, names, strict=True)
    )
    shared = (key for key in there if key is not None and len(here.get(key, ())) == 1)
    return {name: here[key][0][0] for key in shared for name, _ in there[key]}


def find_twins(source: TensorSource, target: TensorSource, weights: set[str]) -> dict[str, str]:
    """For each target that holds the very values of one source, that source. `weights` are the trained targets."""
    by_size = [
        grouped(
            (info for info in map(side.info, side.names()) if is_floating(info.dtype) and info.size > 1),
            lambda info: info.size,
        )
        for side in (source, target)
    ]
    here, there = by_size
    sizes = sorted((infos[0].size for size, infos in there.items() if size in here))

    def names(chosen: list[int]) -> list[list[str]]:
        return [[i.name for size in chosen for i in side[size] if side is there or not i.tied_to] for side in by_size]

    def cost(size: int) -> int:
        return sum(info.nbytes for side in by_size for info in side[size])

    # Both the cheapest sizes and the cheapest matrices, since vectors that were never trained are constant.
    cheap = sorted((size for size in sizes if cost(size) <= _PROBE_BYTES), key=cost)
    matrices = [size for size in cheap if any(info.name in weights and info.shape[1:] for info in there[size])]
    probed = _twins((source, target), names(list({*cheap[:_PROBED_SIZES], *matrices[:_PROBED_SIZES]})))
    if weights.isdisjoint(probed):
        return {}
    twins = _twins((source, target), names(sizes))
    # A few may be equal by accident, as when both models were seeded alike.
    return twins if 4 * len(weights.intersection(twins)) > len(weights) else {}


def _gives(steps: tuple[str, ...], inputs: list[Array], outputs: list[Array]) -> bool:
    compiled = fitting_steps(steps, tuple(map(Spec.of, inputs)), tuple(one.shape for one in outputs))
    return compiled is not None and all(
        np.array_equal(ours.astype(theirs.dtype, copy=False), theirs)
        for ours, theirs in zip(run(compiled, inputs), outputs, strict=True)
    )


def _candidates(shape: tuple[int, ...], wanted: tuple[int, ...]) -> Iterator[tuple[str, ...]]:
    """Orders of the axes, and then, for matrices, the usual orders within one axis."""
    letters = "abcdef"[: len(shape)]
    reshape = str(Reshape(wanted))
    fitting = []
    for order in islice(permutations(range(len(shape))), 120 if len(shape) < 6 else 0):
        moved = tuple(shape[at] for at in order)
        steps = permutation(letters, "".join(letters[at] for at in order))
        if moved == wanted:
            fitting.append(steps)
            yield steps
        elif sorted(shape) != sorted(wanted) and (rest := relayout((moved, ""), (wanted, ""))) is not None:
            yield (*steps, *(rest and [reshape]))
    for steps in fitting if len(wanted) <= 2 else ():
        for size in (size for size in range(4, min(wanted[0], 512) + 1, 2) if wanted[0] % size == 0):
            yield *steps, f"rotary interleaved halves head_dim={size}"
            yield *steps, f"rotary halves interleaved head_dim={size}"
        for size in (size for size in range(2, wanted[-1]) if wanted[-1] % size == 0):
            yield *steps, f"... (a b={size}) -> ... (b a)"
        for size in (size for size in range(2, wanted[0]) if wanted[0] % size == 0 and wanted[1:]):
            yield *steps, f"(a b={size}) ... -> (b a) ..."


def confirmed(links: list[Link], twins: dict[str, str], source: TensorSource, target: TensorSource) -> list[Link]:
    """`links`, held against the values: proved ones lose their doubts, and disproved ones are put right or doubted."""
    kept, proved = [], set[str]()
    for link in links:
        if "zeros" in link.steps or not all(name in target.names() for name in link.targets):
            kept.append(link)
            continue
        inputs, outputs = (
            list(side.read_many(n).values()) for side, n in ((source, link.sources), (target, link.targets))
        )
        if not all(is_floating(array.dtype.name) for array in inputs + outputs):
            kept.append(link)
        elif _gives(link.steps, inputs, outputs):
            proved.update(link.targets)
            kept.append(replace(link, doubt="") if _fingerprint(outputs[0]) else link)
        elif not any(name in twins for name in link.targets):
            kept.append(replace(link, doubt=link.doubt or DIFFERENT))
    linked, found = {name for link in kept for name in link.targets}, []
    for name in (name for name in twins if name not in linked):
        (ours,), (theirs,) = source.read_many([twins[name]]).values(), target.read_many([name]).values()
        steps = next((one for one in _candidates(ours.shape, theirs.shape) if _gives(one, [ours], [theirs])), None)
        guess = (str(Reshape(theirs.shape)),)
        found.append(
            Link((twins[name],), (name,), guess, SHUFFLED) if steps is None else Link((twins[name],), (name,), steps)
        )
    taken = {link.sources[0] for link in found}
    return [link for link in kept if proved.issuperset(link.targets) or taken.isdisjoint(link.sources)] + found
