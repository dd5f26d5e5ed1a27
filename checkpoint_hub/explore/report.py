"""Reports: a title, a few facts and some tables, which show alike in a terminal and in a notebook."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from checkpoint_hub.explore import markup
from checkpoint_hub.explore.markup import Drawn, escaped
from checkpoint_hub.explore.text import aligned
from checkpoint_hub.model.errors import require
from checkpoint_hub.model.text import printable


@dataclass
class Table:
    title: str
    header: Sequence[str]
    #: Read once, and only as far as is shown.
    rows: Iterable[Sequence[object]]
    count: int
    right: Collection[str] = ()
    #: Whether a page shows it unfolded.
    open: bool = True

    def lines(self, most: int | None) -> list[str]:
        rows = list(islice(self.rows, most))
        more = [f"... and {self.count - len(rows):,} more"] if self.count > len(rows) else []
        body = [*aligned(self.header, rows, self.right), *more]
        return [f"{printable(self.title)} ({self.count:,})", *(f"  {line}" for line in body)]

    def html(self, most: int | None) -> str:
        rows = list(islice(self.rows, most))
        used = [at for at in range(len(self.header)) if any(row[at] != "" for row in rows)]

        def line(tag: str, cells: Sequence[object]) -> str:
            return "<tr>" + "".join(cell(tag, cells[at], self.header[at] in self.right) for at in used) + "</tr>"

        def cell(tag: str, value: object, right: bool) -> str:
            return (
                f"<{tag}{' class=right' * right}>{value.html if isinstance(value, Drawn) else escaped(value)}</{tag}>"
            )

        more = f"<small>... and {self.count - len(rows):,} more</small>" if self.count > len(rows) else ""
        return (
            f"<section><details{' open' * self.open}><summary><strong>{escaped(self.title)}</strong> "
            f"<small>{self.count:,}</small></summary><table><thead>{line('th', self.header)}</thead>"
            f"<tbody>{''.join(line('td', row) for row in rows)}</tbody></table>{more}</details></section>"
        )


class Report(ABC):
    """`repr` is one line, `str` is the report, and IPython shows it as text or as HTML."""

    #: Rows of each table that are shown unasked.
    _text_rows: int | None = 30
    _html_rows: int | None = 200

    @abstractmethod
    def _title(self) -> str: ...

    @abstractmethod
    def _facts(self) -> list[str]: ...

    def _tables(self) -> list[Table]:
        return []

    def _drawing_lines(self, rows: int | None) -> list[str]:
        """What comes before the tables, safe to print."""
        return []

    def _drawing_html(self, rows: int | None) -> str:
        return ""

    def text(self, rows: int | None = None) -> str:
        """With at most `rows` in each table; by default, all."""
        head = [printable(self._title()), printable(", ".join(self._facts()))]
        parts = [head, self._drawing_lines(rows), *(table.lines(rows) for table in self._tables() if table.count)]
        return "\n\n".join("\n".join(lines) for lines in parts if lines)

    def _html(self, rows: int | None) -> str:
        tables = "".join(table.html(rows) for table in self._tables() if table.count)
        return markup.card(self._title(), self._facts(), self._drawing_html(rows) + tables)

    def page(self) -> str:
        """One HTML document that needs no other file."""
        return markup.page(self._title(), self._repr_html_())

    def __repr__(self) -> str:
        return printable(f"<{type(self).__name__} {self._title()}: {', '.join(self._facts())}>")

    def __str__(self) -> str:
        return self.text(self._text_rows)

    def _repr_html_(self) -> str:
        return self._html(self._html_rows)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


def data_frame(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Any:
    """Indexed by the first column."""
    pandas = require("pandas", "pandas", "to_pandas()")
    # From objects, so that a 64-bit integer beside floats or None is not rounded.
    return pandas.DataFrame(list(rows), columns=list(columns), dtype=object).set_index(columns[0]).infer_objects()
