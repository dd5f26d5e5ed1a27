"""The view of a whole checkpoint, from its index alone."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from checkpoint_hub.engine.source import TensorSource
from checkpoint_hub.explore.graphs import interface_tables
from checkpoint_hub.explore.inventory import Totals, kinds_of, totals_of
from checkpoint_hub.explore.markup import escaped, mark, size_bar
from checkpoint_hub.explore.names import OPTIMIZER_STATE, TRAINING_STATE, WEIGHTS, plain, roles
from checkpoint_hub.explore.report import Report, Table
from checkpoint_hub.explore.text import aligned, bar, short_count, shortened
from checkpoint_hub.explore.tree import Node, grow
from checkpoint_hub.model.bulk import collector_paused
from checkpoint_hub.model.errors import CheckpointError
from checkpoint_hub.model.info import shape_text
from checkpoint_hub.model.text import byte_size, counted

#: Leaves room under 100 kB for what `page` adds.
_MOST_HTML_BYTES = 96_000
_UNFOLDED_ROWS = 40
#: A table beside the tree gets this fraction of the tree's rows.
_TABLE_SHARE = 4


class Overview(Report):
    _text_rows = 30
    _html_rows = 100

    def __init__(self, source: TensorSource) -> None:
        self._details = source.details
        with collector_paused():
            weights = kinds_of(source)
            self._totals = totals_of(Counter(weights.values()).items())
            sections = {WEIGHTS: weights, OPTIMIZER_STATE: {}, TRAINING_STATE: {}}
            for name, role in roles(weights).items():
                sections[role][name] = weights.pop(name)
        self._sections = {role: kinds for role, kinds in sections.items() if kinds}

    def _title(self) -> str:
        return self._details.name

    def _facts(self) -> list[str]:
        details, totals = self._details, self._totals
        weights = totals
        if list(self._sections) != [WEIGHTS]:
            weights = totals_of(Counter(self._sections.get(WEIGHTS, {}).values()).items())
        facts = [details.format or "tensors", counted(totals.tensors, "tensor")]
        facts += [f"{short_count(weights.parameters)} parameter{'s' * (weights.parameters != 1)}"]
        facts += [byte_size(totals.nbytes), _dtypes(totals, 4)]
        facts += [
            f"{count:,} {what}" for what, count in (("tied", totals.tied), ("quantised", totals.quantized)) if count
        ]
        facts += [counted(len(details.files), "file")] * (len(details.files) > 1)
        facts += [f"{byte_size(details.bytes_fetched())} fetched"] * bool(details.bytes_fetched())
        return list(filter(None, facts))

    @cached_property
    def _graphs(self) -> list[Table] | CheckpointError:
        try:
            return interface_tables(self._details.graphs())
        except CheckpointError as error:
            return error

    def _tables(self) -> list[Table]:
        metadata, skipped = self._details.metadata, self._details.skipped
        values = ((shortened(key), shortened(value) or "''") for key, value in metadata.items())
        graphs = self._graphs
        return [
            *(graphs if isinstance(graphs, list) else [Table("graphs", ["not read"], [[graphs]], 1)]),
            Table("metadata", ("key", "value"), values, len(metadata), open=len(metadata) <= 8),
            Table("skipped", ("name", "why"), skipped.items(), len(skipped), open=len(skipped) <= 8),
        ]

    def _roots(self, rows: int | None) -> list[Node]:
        with collector_paused():
            return grow(self._sections, 3 * self._totals.tensors if rows is None else rows * _TABLE_SHARE)

    def _share(self, totals: Totals) -> float:
        return totals.nbytes / (self._totals.nbytes or 1)

    def _drawing_lines(self, rows: int | None) -> list[str]:
        def row(label: str, what: str, totals: Totals, notes: str = "") -> tuple[str, ...]:
            return label, what, *_amounts(totals), bar(self._share(totals), 10), notes

        def walk(node: Node, lead: str, indent: str) -> Iterator[tuple[str, ...]]:
            label = lead + shortened(node.title) + f" ×{node.repeats:,}" * (node.repeats > 1)
            yield row(label, _contents(node), node.totals, ", ".join(text for text, _ in _notes(node)))
            for child in node.children:
                last = child is node.children[-1] and not node.omitted
                yield from walk(child, indent + ("└─ " if last else "├─ "), indent + ("   " if last else "│  "))
            if node.omitted:
                yield row(f"{indent}└─ ...", _more(node.omitted), node.omitted)

        lines = (line for root in self._roots(rows) for line in walk(root, "", ""))
        return aligned(("name", "contents", "params", "size", "", "note"), lines, right=("params", "size"))

    def _drawing_html(self, rows: int | None) -> str:
        def cells(label: str, what: str, totals: Totals) -> str:
            parameters, size = _amounts(totals)
            amounts = f"<span>{parameters}</span><span>{size}</span>{size_bar(self._share(totals))}"
            return f"{label}<i>{escaped(what)}</i>{amounts}"

        def branch(node: Node, tag: str = "b") -> str:
            marks = mark(f"×{node.repeats:,}") * (node.repeats > 1) + "".join(mark(*note) for note in _notes(node))
            row = cells(f"<{tag}>{escaped(node.title, 120)}{marks}</{tag}>", _contents(node), node.totals)
            if not node.children:
                return f"<div class=row>{row}</div>"
            inside = "".join(map(branch, node.children))
            if node.omitted:
                inside += f"<div class=row>{cells('<b>...</b>', _more(node.omitted), node.omitted)}</div>"
            return f"<details{' open' * (node in unfolded)}><summary class=row>{row}</summary>{inside}</details>"

        roots = self._roots(rows)
        unfolded = _unfolded(roots[:1])
        heads = "".join(f"<small>{head}</small>" for head in ("", "", "params", "size"))
        sections = "".join(
            f"<section{' class=aside' * (root.title != WEIGHTS)}>{branch(root, 'strong')}</section>" for root in roots
        )
        return f"<div class=tree><div class=row>{heads}</div>{sections}</div>" if roots else ""

    def _repr_html_(self) -> str:
        rows = self._html_rows
        while (size := len((html := self._html(rows)).encode())) > _MOST_HTML_BYTES and rows:
            rows = rows * _MOST_HTML_BYTES // size * 9 // 10
        return html


def _unfolded(roots: list[Node]) -> set[Node]:
    """The branches that start open: about a screen of rows, nearest the top first."""
    chosen, waiting, room = set(), list(roots), _UNFOLDED_ROWS
    for node in waiting:
        if len(node.children) <= room or node in roots:
            chosen.add(node)
            room -= len(node.children)
            waiting += node.children
    return chosen


def _dtypes(totals: Totals, most: int) -> str:
    names = list(totals.dtypes)
    return " + ".join(names if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1} more"])


def _contents(node: Node) -> str:
    if node.kind:
        return f"{node.kind.dtype} {shape_text(node.kind.shape)}" + f" ×{node.copies:,}" * (node.copies > 1)
    return f"{counted(node.totals.tensors, 'tensor')}, {_dtypes(node.totals, 2)}"


def _more(totals: Totals) -> str:
    return counted(totals.tensors, "more tensor")


def _amounts(totals: Totals) -> tuple[str, str]:
    return ("", "") if totals.tied == totals.tensors else (short_count(totals.parameters), byte_size(totals.nbytes))


def _notes(node: Node) -> Iterator[tuple[str, str]]:
    """Each with its style."""
    if node.kind and node.kind.tied_to is not None:
        yield f"tied to {shortened(plain(node.kind.tied_to))}", "tie"
    if node.kind and node.kind.quantization:
        yield f"quantised {node.kind.quantization}", "quant"
