"""What differs between two checkpoints."""

from collections import defaultdict
from dataclasses import astuple, dataclass, fields
from math import isfinite
from typing import Any

from checkpoint_hub.engine.source import TensorSource
from checkpoint_hub.explore.gap import Gap, Tolerance
from checkpoint_hub.explore.markup import Drawn, size_bar
from checkpoint_hub.explore.names import layer_of, natural_key
from checkpoint_hub.explore.pairing import Pairing
from checkpoint_hub.explore.report import Report, Table, data_frame
from checkpoint_hub.explore.text import bar, number, shortened
from checkpoint_hub.model.info import TensorInfo, shape_text
from checkpoint_hub.model.locations import Shape


@dataclass(frozen=True, slots=True)
class Change:
    """How the values of a tensor, or of a whole layer, moved from `a` to `b`."""

    name: str
    #: `|b - a| / |a|`. Like `max_error`, it is infinite where a NaN or Inf came or went, or a string changed.
    relative_norm: float
    max_error: float
    #: NaN if either side is all zero.
    cosine: float
    #: Elements beyond the tolerance, of `count`.
    differing: int
    count: int


def _ranked(gaps: dict[str, Gap]) -> dict[str, Change]:
    changes = [
        Change(name, gap.relative, gap.largest, gap.cosine, gap.differing, gap.count)
        for name, gap in gaps.items()
        if gap.differing
    ]
    return {change.name: change for change in sorted(changes, key=lambda c: (-c.relative_norm, -c.max_error))}


def _type(info: TensorInfo) -> str:
    return f"{info.dtype} ({info.quantization.type})" if info.quantization else info.dtype


def _changes_table(title: str, changes: dict[str, Change]) -> Table:
    top = max((change.relative_norm for change in changes.values() if isfinite(change.relative_norm)), default=0) or 1

    def row(change: Change) -> tuple[object, ...]:
        share = min(change.relative_norm / top, 1)
        measures = number(change.max_error, 3), f"{change.cosine:.6f}", f"{change.differing / change.count * 100:.3g}%"
        return change.name, number(change.relative_norm, 3), Drawn(bar(share, 10), size_bar(share)), *measures

    header = ("name", "relative norm", "", "max error", "cosine", "differing")
    return Table(title, header, map(row, changes.values()), len(changes), right=(header[1], *header[3:]))


@dataclass(frozen=True, repr=False, eq=False)
class Diff(Report):
    """True if the tensors differ in any way. Names are those in `a`, except for what was added."""

    a: str
    b: str
    added: list[str]
    removed: list[str]
    #: Old name to new, for tensors whose values agree.
    renamed: dict[str, str]
    #: The `axes` for which `b` is `a.transpose(axes)`.
    transposed: dict[str, Shape]
    #: Both shapes, where no transposition explains them. Their values are not compared.
    reshaped: dict[str, tuple[Shape, Shape]]
    retyped: dict[str, tuple[str, str]]
    #: Tensors whose values differ, most changed first.
    changed: dict[str, Change]
    #: The same for each layer that has such a tensor.
    layers: dict[str, Change]
    #: Tensors with the same name, shape and dtype, whose values agree.
    unchanged: list[str]
    #: Entries that have no array in one of the two, and why. They are no difference in themselves.
    skipped: dict[str, str]

    def _counts(self) -> dict[str, int]:
        kinds = ("changed", "added", "removed", "renamed", "transposed", "reshaped", "retyped")
        return {kind: count for kind in kinds if (count := len(getattr(self, kind)))}

    @property
    def equal(self) -> bool:
        return not self._counts()

    def __bool__(self) -> bool:
        return not self.equal

    def to_pandas(self) -> Any:
        """The rows of `changed`."""
        return data_frame([field.name for field in fields(Change)], map(astuple, self.changed.values()))

    def _title(self) -> str:
        return f"{self.a} → {self.b}"

    def _facts(self) -> list[str]:
        facts = [f"{count:,} {kind}" for kind, count in self._counts().items()] or ["no difference"]
        return [
            *facts,
            f"{len(self.unchanged):,} unchanged",
            *[f"{len(self.skipped):,} not compared"] * bool(self.skipped),
        ]

    def _tables(self) -> list[Table]:
        listed: list[tuple[str, tuple[str, ...], list[Any]]] = [
            ("added", ("name",), [[name] for name in self.added]),
            ("removed", ("name",), [[name] for name in self.removed]),
            ("renamed", ("from", "to"), list(self.renamed.items())),
            ("transposed", ("name", "axes"), list(self.transposed.items())),
            (
                "reshaped",
                ("name", "from", "to"),
                [(name, *map(shape_text, two)) for name, two in self.reshaped.items()],
            ),
            ("retyped", ("name", "from", "to"), [(name, *two) for name, two in self.retyped.items()]),
            ("not compared", ("name", "why"), [(name, shortened(why, 200)) for name, why in self.skipped.items()]),
        ]
        layers = self.layers if 1 < len(self.layers) < len(self.changed) else {}
        return [
            _changes_table("changed layers", layers),
            _changes_table("changed tensors", self.changed),
            *(Table(title, header, rows, len(rows)) for title, header, rows in listed),
        ]


def compare(a: TensorSource, b: TensorSource, tolerance: Tolerance, renames: bool) -> Diff:
    pairing, olds, news = Pairing(a, b, tolerance), a.names(), b.names()
    common = [name for name in olds if name in news]
    removed, added = [name for name in olds if name not in news], [name for name in news if name not in olds]
    matches = pairing.compare(dict(zip(common, common, strict=True)))
    moved = pairing.renames(removed, added) if renames and removed and added else {}
    matches |= moved
    layers: defaultdict[str, Gap] = defaultdict(Gap)
    touched = {layer_of(name) for name, match in matches.items() if match.gap.differing}
    for name, match in matches.items() if touched else ():
        if (layer := layer_of(name)) in touched:
            layers[layer].add(match.gap)
    partners = dict(zip(common, common, strict=True)) | {name: match.name for name, match in moved.items()}
    types = {old: (_type(a.info(old)), _type(b.info(new))) for old, new in partners.items()}
    retyped = {name: two for name, two in types.items() if two[0] != two[1]}
    same = {name for name, match in matches.items() if not match.gap.differing and match.axes is None}
    return Diff(
        a.details.name,
        b.details.name,
        added=sorted({*added} - {*partners.values()}, key=natural_key),
        removed=sorted({*removed} - {*partners}, key=natural_key),
        renamed={name: moved[name].name for name in sorted(moved, key=natural_key)},
        transposed={name: match.axes for name, match in matches.items() if match.axes is not None},
        reshaped={name: pairing.shapes(name, name) for name in common if name not in matches},
        retyped=retyped,
        changed=_ranked({name: match.gap for name, match in matches.items()}),
        layers=_ranked(layers),
        unchanged=[name for name in common if name in same and name not in retyped],
        skipped=a.details.skipped | b.details.skipped,
    )
