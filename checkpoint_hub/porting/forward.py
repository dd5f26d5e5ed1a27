"""Comparing two models' activations, to find where a port goes wrong."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from checkpoint_hub.model.dtypes import Array
from checkpoint_hub.model.errors import OptionError
from checkpoint_hub.model.text import counted, some


@dataclass(frozen=True, repr=False)
class ForwardReport:
    """True if every compared layer agrees."""

    #: The first layer that diverges, by the reference's name, or None.
    first: str | None
    #: Each compared layer's largest absolute difference, in order; infinite if the shapes differ.
    errors: dict[str, float]
    #: Layers that only one side has.
    uncompared: list[str]
    #: How `first` differs.
    finding: str = ""

    @property
    def ok(self) -> bool:
        return self.first is None

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        left = f"; not compared: {some(self.uncompared, 3)}" if self.uncompared else ""
        if self.first is None:
            return f"<{counted(len(self.errors), 'layer')} within {max(self.errors.values()):.2g}{left}>"
        before = list(self.errors).index(self.first)
        return f"<{self.first!r} diverges first, after {before:,} that agree: {self.finding}{left}>"


def _compare(expected: Array, actual: Array, atol: float, rtol: float) -> tuple[float, str]:
    if expected.shape != actual.shape:
        return np.inf, f"its shape is {actual.shape}, not {expected.shape}"
    wide = np.complex128 if "c" in (expected.dtype.kind, actual.dtype.kind) else np.float64
    expected, actual = expected.astype(wide), actual.astype(wide)
    with np.errstate(invalid="ignore"):
        error = float(np.where(expected == actual, 0, np.abs(expected - actual)).max(initial=0))
    if np.allclose(actual, expected, rtol, atol):
        return error, ""
    return error, "it holds NaN" if np.isnan(error) else f"it differs by up to {error:.3g}"


def compare(
    reference: Mapping[str, Array],
    ported: Mapping[str, Array],
    names: Mapping[str, str],
    atol: float,
    rtol: float,
    channels_last: bool,
) -> ForwardReport:
    if absent := [
        n for pair in names.items() for n, side in zip(pair, (reference, ported), strict=True) if n not in side
    ]:
        raise OptionError(f"names= lists {some(absent)}, for which there is no activation. Check the spelling.")
    claimed = set(names.values())
    pairs = {name: names.get(name, name) for name in reference if name in names or name not in claimed}
    pairs = {name: other for name, other in pairs.items() if other in ported}
    if not pairs:
        raise OptionError(
            f"The two sides share no layer: one has {some(list(reference), 3) or 'none'}, the other "
            f"{some(list(ported), 3) or 'none'}. Pair them with names={{reference's: ported's}}."
        )
    errors, findings = {}, {}
    for name, other in pairs.items():
        expected, actual = reference[name], ported[other]
        if channels_last and expected.ndim == actual.ndim > 3:
            actual = np.moveaxis(actual, 1, -1)
        errors[name], findings[name] = _compare(expected, actual, atol, rtol)
    first = next((name for name, finding in findings.items() if finding), None)
    used = set(pairs.values())
    uncompared = [name for name in reference if name not in pairs] + [name for name in ported if name not in used]
    return ForwardReport(first, errors, uncompared, "" if first is None else findings[first])
