"""What the index says about each tensor, in a form that is cheap for a million of them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from math import prod

from checkpoint_hub.engine.file_source import FileSource
from checkpoint_hub.engine.source import TensorSource
from checkpoint_hub.model.dtypes import ITEMSIZE
from checkpoint_hub.model.info import TensorInfo
from checkpoint_hub.model.locations import Shape


@dataclass(frozen=True, eq=False, slots=True)
class Kind:
    """All about a tensor but its name. Tensors that are alike share one object, so it compares by identity."""

    dtype: str
    shape: Shape
    nbytes: int
    quantization: str = ""
    tied_to: str | None = None


@dataclass(frozen=True, slots=True)
class Totals:
    """Tied tensors add to `tensors` and `tied` only, so their elements count once."""

    tensors: int
    parameters: int
    nbytes: int
    tied: int
    quantized: int
    #: Bytes by dtype, largest first.
    dtypes: dict[str, int]


def kinds_of(source: TensorSource) -> dict[str, Kind]:
    shared = cache(Kind)

    @cache
    def ordinary(dtype: str, shape: Shape) -> Kind:
        return shared(dtype, shape, prod(shape) * ITEMSIZE.get(dtype, 0))

    def kind(info: TensorInfo) -> Kind:
        how = info.quantization
        if how is None and info.tied_to is None:
            return ordinary(info.dtype, info.shape)
        if how is None:
            return shared(info.dtype, info.shape, info.nbytes, "", info.tied_to)
        if how.scale is None:
            return shared(how.type, how.shape or info.shape, info.nbytes, "in blocks", info.tied_to)
        scope = "per tensor" if how.axis is None else f"along axis {how.axis}"
        return shared(info.dtype, info.shape, info.nbytes, scope, info.tied_to)

    if type(source) is not FileSource:
        return {name: kind(source.info(name)) for name in source.names()}
    # A TensorInfo for every row would cost more than opening the file did.
    catalog = source.details
    kinds = {name: ordinary(at.dtype, at.shape) for name, at in catalog.tensors.items()}
    kinds.update((name, kind(source.info(name))) for name in (*catalog.quantization, *catalog.ties) if name in kinds)
    return kinds


def totals_of(kinds: Iterable[tuple[Kind, int]]) -> Totals:
    """`kinds` gives each with the number of tensors that are of it."""
    tensors = parameters = tied = quantized = 0
    dtypes: Counter[str] = Counter()
    for kind, count in kinds:
        tensors += count
        quantized += count * bool(kind.quantization)
        own = count if kind.tied_to is None else 0
        tied += count - own
        parameters += own * prod(kind.shape)
        dtypes[kind.dtype] += own * kind.nbytes
    return Totals(tensors, parameters, dtypes.total(), tied, quantized, dict(dtypes.most_common()))
