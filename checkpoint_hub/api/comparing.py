"""diff."""

from collections.abc import Mapping, Sequence
from typing import Any

from checkpoint_hub.api.in_memory import InMemory
from checkpoint_hub.api.reading import opened
from checkpoint_hub.engine.source import TensorSource
from checkpoint_hub.engine.views import Selected
from checkpoint_hub.explore.diff import Diff, compare
from checkpoint_hub.explore.gap import Tolerance
from checkpoint_hub.model.errors import OptionError, TensorNotFoundError
from checkpoint_hub.storage.resolve import Url


def _source(given: TensorSource | Url | Mapping[str, Any]) -> TensorSource | Url:
    return InMemory(given) if isinstance(given, Mapping) and not isinstance(given, TensorSource) else given


def diff(
    a: TensorSource | Url | Mapping[str, Any],
    b: TensorSource | Url | Mapping[str, Any],
    *,
    rtol: float = 0.0,
    atol: float = 0.0,
    renames: bool = True,
    select: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    **options: Any,
) -> Diff:
    """What changed from `a` to `b`, each a checkpoint, a URL or a dict of any framework's arrays. Both are streamed.

    Args:
        rtol, atol: Values agree if `|a - b| <= atol + rtol * |b|`. NaN agrees with NaN.
        renames: Look for removed tensors among the added ones, which means reading those too.
        select, exclude: Patterns of the names to compare, on both sides, as for `Checkpoint.select`.
        options: Those of `open`, for whichever is a URL.
    """
    if not (rtol >= 0 and atol >= 0):
        raise OptionError(f"rtol={rtol} and atol={atol} cannot be tolerances. Give numbers that are 0 or more.")
    wanted, unwanted = ([given] if isinstance(given, str) else list(given) for given in (select, exclude))
    with opened(_source(a), **options) as first, opened(_source(b), **options) as second:
        if wanted or unwanted:
            first, second = (Selected(side, wanted or ["*"], unwanted) for side in (first, second))
            if not first.names() and not second.names():
                raise TensorNotFoundError(
                    f"The selection leaves no tensor of {first.details.name} or {second.details.name}. "
                    "List them to see their names."
                )
        return compare(first, second, Tolerance(rtol, atol), renames)
