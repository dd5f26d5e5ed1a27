"""The statistics of every tensor, and which of them deserve a look."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from math import hypot, sqrt
from statistics import median_high
from typing import Any

from checkpoint_hub.engine.source import TensorSource
from checkpoint_hub.explore.markup import Drawn, mark
from checkpoint_hub.explore.names import NUMBER, natural_key, roles
from checkpoint_hub.explore.pictures import histogram_svg
from checkpoint_hub.explore.report import Report, Table, data_frame
from checkpoint_hub.explore.statistics import COLUMNS, Stats, many_stats
from checkpoint_hub.explore.text import number, sparkline
from checkpoint_hub.model.dtypes import is_floating
from checkpoint_hub.model.text import counted

#: How far a weight's scale may lie from that of its counterparts in other layers, and above that of all weights.
_PEER_FACTOR, _OVERALL_FACTOR = 30, 1000
#: How far one value may lie above the scale of its own tensor.
_SPIKE_FACTOR = 100
_FEWEST_PEERS = 3
#: Worst first.
_KINDS = ("NaN", "Inf", "all zero", "outlier")


def _outliers(weights: list[Stats]) -> Iterator[tuple[str, str]]:
    """A tensor's scale is its root mean square."""
    scales = {stats.name: hypot(stats.mean, stats.std) for stats in weights}
    peers = defaultdict(list)
    for name, scale in scales.items():
        peers[NUMBER.sub("#", name)].append(scale)
    usual = {pattern: median_high(found) for pattern, found in peers.items() if len(found) >= _FEWEST_PEERS}
    overall = median_high(scales.values()) if len(scales) >= _FEWEST_PEERS else None
    for stats in weights:
        scale, expected = scales[stats.name], usual.get(NUMBER.sub("#", stats.name))
        # Zeros are left out here, or every sparse tensor would be all spikes.
        finite = stats.count - stats.nan - stats.inf
        spike = max(-stats.min, stats.max) / scale * sqrt(1 - stats.zeros / finite)
        if expected and not 1 / _PEER_FACTOR <= scale / expected <= _PEER_FACTOR:
            yield stats.name, f"{number(scale / expected, 3)}× the scale of its peers"
        elif not expected and overall and scale / overall > _OVERALL_FACTOR:
            yield stats.name, f"{number(scale / overall, 3)}× the usual scale"
        elif spike > _SPIKE_FACTOR:
            yield stats.name, f"a value {spike:.0f}× its scale"


def _findings(tensors: dict[str, Stats]) -> dict[str, dict[str, str]]:
    found: defaultdict[str, dict[str, str]] = defaultdict(dict)
    state, weights = roles(tensors), []
    for name, stats in tensors.items():
        for kind, count in (("NaN", stats.nan), ("Inf", stats.inf)):
            if count:
                found[name][kind] = f"{count:,} {kind}"
        if 0 < stats.count == stats.zeros and stats.of != "lengths":
            found[name]["all zero"] = "all zero"
        # Counters, indices and an optimizer's moments have no usual scale.
        real = is_floating(stats.dtype) or stats.of in ("dequantised values", "magnitudes")
        if real and stats.count > 1 and name not in state and hypot(stats.mean, stats.std) > 0:
            weights.append(stats)
    for name, why in _outliers(weights):
        found[name]["outlier"] = why
    return dict(sorted(found.items(), key=lambda item: (min(map(_KINDS.index, item[1])), natural_key(item[0]))))


class Health(Report):
    def __init__(self, source: TensorSource) -> None:
        self._name = source.details.name
        owners = {name: source.info(name).tied_to or name for name in source.names()}
        read = many_stats(source, list(dict.fromkeys(owners.values())))
        #: Every tensor's statistics.
        self.stats = {name: read.get(name) or replace(read[owner], name=name) for name, owner in owners.items()}
        #: For each suspect tensor, worst first: "NaN", "Inf", "all zero" or "outlier", and the same in words.
        self.findings = _findings(self.stats)

    @property
    def ok(self) -> bool:
        """No NaN and no Inf. Zeros and outliers are often meant."""
        return not any(stats.nan or stats.inf for stats in self.stats.values())

    def to_pandas(self) -> Any:
        rows = (
            [*(getattr(stats, column) for column in COLUMNS), ", ".join(self.findings.get(name, ()))]
            for name, stats in self.stats.items()
        )
        return data_frame([*COLUMNS, "findings"], rows)

    def _title(self) -> str:
        return self._name

    def _facts(self) -> list[str]:
        nan, inf, zero, outlying = (sum(kind in found for found in self.findings.values()) for kind in _KINDS)
        counts = f"{nan:,} with NaN", f"{inf:,} with Inf", f"{zero:,} all zero", f"{outlying:,} outlying"
        return [counted(len(self.stats), "tensor"), *counts]

    def _row(self, name: str, findings: dict[str, str]) -> list[object]:
        stats = self.stats[name]
        marks = "".join(mark(text, "bad" if kind in _KINDS[:2] else "quant") for kind, text in findings.items())
        counts = stats.histogram.coarser(16).counts
        return [
            name,
            Drawn(", ".join(findings.values()), marks),
            *(number(value, 3) for value in (stats.min, stats.max, stats.mean, stats.std)),
            f"{stats.zeros / stats.count * 100:.3g}%" if stats.zeros else "",
            Drawn(sparkline(counts.tolist()), histogram_svg(counts, 14, 'width="72" height="14"')),
        ]

    def _tables(self) -> list[Table]:
        header = ("name", "finding", "min", "max", "mean", "std", "zeros", "histogram")
        rest = sorted(self.stats.keys() - self.findings.keys(), key=natural_key)
        suspects = (self._row(name, found) for name, found in self.findings.items())
        return [
            Table("worth a look", header, suspects, len(self.findings), header[2:7]),
            Table(
                "nothing found",
                header,
                (self._row(name, {}) for name in rest),
                len(rest),
                header[2:7],
                not self.findings,
            ),
        ]
