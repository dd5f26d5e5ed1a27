"""diff."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from checkpoint_hub.api.reading import opened
from checkpoint_hub.engine.source import TensorSource
from checkpoint_hub.engine.views import Selected
from checkpoint_hub.explore.diff import Diff, compare
from checkpoint_hub.explore.gap import Tolerance
from checkpoint_hub.model.errors import OptionError, TensorNotFoundError
from checkpoint_hub.storage.resolve import Url


def diff(
    a: TensorSource | Url,
    b: TensorSource | Url,
    *,
    rtol: float = 0.0,
    atol: float = 0.0,
    renames: bool = True,
    select: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    **options: Any,
) -> Diff:
    """What changed from `a` to `b`, which may be in any formats and places. Both are streamed.

    Args:
        rtol, atol: Values agree if `|a - b| <= atol + rtol * |b|`. NaN agrees with NaN.
        renames: Look for removed tensors among the added ones, which means reading those too.
        select, exclude: Patterns of the names to compare, on both sides, as for `Checkpoint.select`.
        options: Those of `open`, for whichever is a URL.
    """
    if not (rtol >= 0 and atol >= 0):
        raise OptionError(f"rtol={rtol} and atol={atol} cannot be tolerances. Give numbers that are 0 or more.")
    wanted, unwanted = ([given] if isinstance(given, str) else list(given) for given in (select, exclude))
    with opened(a, **options) as first, opened(b, **options) as second:
        if wanted or unwanted:
            first, second = (Selected(side, wanted or ["*"], unwanted) for side in (first, second))
            if not first.names() and not second.names():
                raise TensorNotFoundError(
                    f"The selection leaves no tensor of {first.details.name} or {second.details.name}. "
                    "List them to see their names."
                )
        return compare(first, second, Tolerance(rtol, atol), renames)
