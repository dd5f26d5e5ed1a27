"""The statistics of one tensor."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from math import nan
from typing import Any, NamedTuple

import numpy as np

from checkpoint_hub.engine.dequantizing import Dequantized
from checkpoint_hub.engine.source import TensorSource
from checkpoint_hub.explore import pictures
from checkpoint_hub.explore.blocks import real_blocks
from checkpoint_hub.explore.heatmap import HeatMap
from checkpoint_hub.explore.report import Report
from checkpoint_hub.explore.summary import Summary, summarise
from checkpoint_hub.explore.text import aligned, bar, number
from checkpoint_hub.model.dtypes import Array
from checkpoint_hub.model.info import TensorInfo, shape_text
from checkpoint_hub.model.locations import Shape

#: The fields of `Stats` that are single values.
COLUMNS = ("name", "dtype", "shape", "of", "count", "min", "max", "mean", "std", "zeros", "nan", "inf")
_TEXT_BINS = 16


class Histogram(NamedTuple):
    """As from `numpy.histogram`: `counts[i]` values lie from `edges[i]` up to, but not at, `edges[i + 1]`."""

    counts: Array
    edges: Array

    def coarser(self, most: int) -> Histogram:
        if self.counts.size <= most:
            return self
        starts = np.arange(0, self.counts.size, -(-self.counts.size // most))
        return Histogram(np.add.reduceat(self.counts, starts), self.edges[[*starts, -1]])

    def edge_labels(self) -> list[str]:
        """With as many digits as it takes to tell them apart."""
        for digits in range(4, 18):
            labels = [number(edge, digits) for edge in self.edges.tolist()]
            if len(set(labels)) == len(labels):
                break
        return labels


@dataclass(frozen=True, repr=False, eq=False)
class Stats(Report):
    """`min`, `max`, `mean`, `std` and the histogram are of the finite values; with none, the four are NaN."""

    name: str
    dtype: str
    shape: Shape
    #: What was measured: "values", "dequantised values", "magnitudes" (complex) or "lengths" (strings).
    of: str
    count: int
    min: float
    max: float
    mean: float
    #: Of the population, as numpy's.
    std: float
    zeros: int
    nan: int
    inf: int
    histogram: Histogram
    heat_map: HeatMap | None = None

    def to_dict(self) -> dict[str, Any]:
        return {column: getattr(self, column) for column in COLUMNS} | {"histogram": self.histogram._asdict()}

    def png(self) -> bytes:
        """The histogram and the heat map as one picture."""
        return pictures.figure_png(*self.histogram, self.heat_map.cells if self.heat_map else None)

    def _title(self) -> str:
        return f"{self.name} {self.dtype} {shape_text(self.shape)}" + f" ({self.of})" * (self.of != "values")

    def _facts(self) -> list[str]:
        measures = [f"{label} {number(getattr(self, label))}" for label in ("min", "max", "mean", "std")]
        return [*measures, f"zeros {self.zeros:,}", f"NaN {self.nan:,}", f"Inf {self.inf:,}"]

    def _drawing_lines(self, rows: int | None) -> list[str]:
        if self.min == self.max:
            return [f"every finite value is {number(self.min, 9)}"]
        histogram = self.histogram.coarser(_TEXT_BINS)
        counts, labels = histogram.counts.tolist(), histogram.edge_labels()
        bins = [(*labels[at : at + 2], f"{count:,}", bar(count / max(counts), 40)) for at, count in enumerate(counts)]
        return aligned(("from", "below", "count", ""), bins, right=("from", "below", "count"))

    def _drawing_html(self, rows: int | None) -> str:
        figures = []
        if self.min < self.max:
            labels = self.histogram.edge_labels()
            drawing = pictures.histogram_svg(self.histogram.counts, 190, 'role="img" aria-label="histogram"')
            axis = f"<span>{labels[0]}</span><span>{labels[-1]}</span>"
            figures.append(f"<small>histogram</small>{drawing}<small>{axis}</small>")
        if self.heat_map and self.count:
            step = self.heat_map.step
            caption = self.of if step == (1, 1) else "largest magnitude in each {:,} × {:,}".format(*step)
            caption += "; NaN and Inf in pink" * bool(self.nan or self.inf)
            figures.append(f"<small>{caption}</small>{pictures.heat_map_html(pictures.coloured(self.heat_map.cells))}")
        return f"<div class=figures>{''.join(f'<figure>{figure}</figure>' for figure in figures)}</div>"


def _stats(source: TensorSource, name: str, summary: Summary, heat_map: HeatMap | None = None) -> Stats:
    info, real = source.info(name), Dequantized(source).info(name)
    of = {"bytes": "lengths", "complex64": "magnitudes", "complex128": "magnitudes"}.get(info.dtype, "values")
    low, high, mean, std = (summary.low, summary.high, summary.mean, summary.std) if summary.finite else (nan,) * 4
    return Stats(
        name,
        info.quantization.type if info.quantization and info.quantization.scale is None else info.dtype,
        real.shape,
        "dequantised values" if info.quantization else of,
        real.size,
        low,
        high,
        mean,
        std,
        summary.zeros,
        summary.nan,
        summary.inf,
        Histogram(summary.counts, summary.edges()),
        heat_map,
    )


def tensor_stats(source: TensorSource, name: str) -> Stats:
    heat_map = HeatMap(Dequantized(source).info(name).shape)
    with closing(real_blocks(source, [name])) as blocks:
        return _stats(source, name, summarise(heat_map.watching(blocks))[name], heat_map)


class _Held(TensorSource):
    def __init__(self, info: TensorInfo, values: Array) -> None:
        self._info, self._values = info, values

    def names(self) -> list[str]:
        return [self._info.name]

    def info(self, name: str) -> TensorInfo:
        return self._info

    def read_many(self, names: Sequence[str]) -> dict[str, Array]:
        return dict.fromkeys(names, self._values)


def array_stats(info: TensorInfo, values: Array) -> Stats:
    """Of a tensor, or a part of it, that has been read already. A quantised one is measured as it is stored."""
    stats = tensor_stats(_Held(TensorInfo(info.name, info.dtype, values.shape), np.asarray(values)), info.name)
    return replace(stats, of="stored values") if info.quantization else stats


def many_stats(source: TensorSource, names: Sequence[str]) -> dict[str, Stats]:
    """In one pass, and without heat maps."""
    with closing(real_blocks(source, names)) as blocks:
        return {name: _stats(source, name, summary) for name, summary in summarise(blocks).items()}
