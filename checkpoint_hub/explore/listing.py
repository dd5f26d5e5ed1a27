"""A scripted model's generated code, each line beside the Python that it came from."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from checkpoint_hub.explore.report import Report, Table
from checkpoint_hub.explore.text import shortened
from checkpoint_hub.model.catalog import Details, SourceMap
from checkpoint_hub.model.text import counted


class Line(NamedTuple):
    code: str
    #: Where it came from, if that is recorded.
    filename: str | None = None
    line: int | None = None
    source: str | None = None


def _lines(code: str, ranges: SourceMap) -> Iterator[Line]:
    offsets, start = [offset for offset, _ in ranges], 0
    for text in code.removesuffix("\n").split("\n"):
        end = start + len(text.encode(errors="replace"))
        first = end - len(text.lstrip().encode(errors="replace"))
        # A generated line may draw on several; the one behind most of its bytes is shown.
        votes: Counter[Line] = Counter()
        for at in range(max(bisect_right(offsets, first) - 1, 0), bisect_left(offsets, end) if first < end else 0):
            if found := ranges[at][1]:
                original = found.source.split("\n")[found.line - found.first_line].strip()
                stop = min(offsets[at + 1], end) if at + 1 < len(offsets) else end
                votes[Line(text, found.filename, found.line, original)] += stop - max(offsets[at], first)
        yield max(votes, key=votes.__getitem__, default=Line(text))
        start = end + 1


def _place(line: Line) -> str:
    file = (line.filename or "").replace("\\", "/").rpartition("/")[2]
    return "" if line.line is None else f"{shortened(file, 40)}:{line.line}"


class Listing(Report):
    _text_rows = _html_rows = 500

    def __init__(self, details: Details) -> None:
        self._name = details.name
        self.files = {
            file: list(_lines(code, details.source_map(file) if details.source_map else []))
            for file, code in details.code().items()
        }

    def _title(self) -> str:
        return self._name

    def _facts(self) -> list[str]:
        traced = sum(line.line is not None for lines in self.files.values() for line in lines)
        return [counted(len(self.files), "code file"), f"{counted(traced, 'line')} with a recorded source"]

    def _tables(self) -> list[Table]:
        return [
            Table(
                file,
                ("generated", "from", "original"),
                ((line.code, _place(line), line.source or "") for line in lines),
                len(lines),
                right=["from"],
                open=at == 0,
            )
            for at, (file, lines) in enumerate(self.files.items())
        ]
