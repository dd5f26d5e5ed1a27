"""Rules: an ordered set, from text, a file, a preset or Python objects."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from checkpoint_hub.model.errors import os_errors
from checkpoint_hub.model.text import counted, printable
from checkpoint_hub.porting import presets
from checkpoint_hub.porting.errors import Misfit, RuleError
from checkpoint_hub.porting.rule import Rule as Rule

if TYPE_CHECKING:
    from checkpoint_hub.engine.source import TensorSource

_LARGEST_FILE = 16 << 20
_LONGEST_LINE = 200_000
#: Lists multiply, and each name with free text in it is tried on every tensor.
_MOST_NAMES, _MOST_OPEN_NAMES, _MOST_PIECES = 300_000, 2_000, 5_000_000
_LINE_END = re.compile(r"\r\n?|\n")


class Rules:
    """Rules in the order in which they apply. `str()` is their editable text.

    Args:
        rules: The text, or any mixture of lines and `Rule` objects.
        name: What errors call them.
        doubts: What `suggest` could not decide, by target name.
    """

    def __init__(
        self, rules: str | Iterable[str | Rule] = (), name: str = "rules", doubts: Mapping[str, str] | None = None
    ) -> None:
        self.name, self.doubts = name, dict(doubts or {})
        self._lines: list[str | Rule] = []
        #: Each rule, by its line number.
        self.numbered: dict[int, Rule] = {}
        self._names = self._open_names = self._pieces = 0
        for given in [rules] if isinstance(rules, str) else rules:
            if isinstance(given, Rule):
                self._add(given)
            elif isinstance(given, str):
                for line in _LINE_END.split(given.removeprefix("\ufeff").rstrip("\r\n")):
                    self._add(line)
            else:
                raise RuleError(f"{name}: a {type(given).__name__} is no rule. Give text or Rule objects.")

    def _add(self, line: str | Rule) -> None:
        self._lines.append(line)
        try:
            if len(str(line)) > _LONGEST_LINE:
                raise Misfit("the line is too long. Write several rules")
            if rule := line if isinstance(line, Rule) else Rule.parse(line):
                self.numbered[len(self._lines)] = rule
                templates = [template for case in rule.cases for template in case.sources + case.targets]
                self._names += len(templates)
                self._pieces += sum(len(template.pieces) for template in templates)
                self._open_names += sum(case.sources[0].is_open for case in rule.cases)
            if self._names > _MOST_NAMES or self._open_names > _MOST_OPEN_NAMES or self._pieces > _MOST_PIECES:
                raise Misfit("the rules spell out too many names. Use captures in place of lists")
        except Misfit as misfit:
            raise self.error(len(self._lines), misfit) from None

    def error(self, line: int, misfit: Misfit) -> RuleError:
        """`misfit`, with its place and the text around it."""
        text, column = str(self._lines[line - 1]).replace("\t", " "), misfit.offset + 1
        before, after = printable(text[: column - 1][-80:]), printable(text[column - 1 :][:80])
        message = printable(f"{self.name}, line {line}, column {column}: {misfit}")
        stop = "" if message.endswith("?") else "."
        return RuleError(f"{message}{stop}\n  {before}{after}\n  {' ' * len(before)}^", line, column)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Rules:
        """From a UTF-8 file."""
        name = os.fspath(path)
        try:
            with os_errors(name), open(path, encoding="utf-8-sig") as file:
                text = file.read(_LARGEST_FILE + 1)
        except UnicodeDecodeError:
            raise RuleError(f"{name} is not UTF-8 text. Save the rules as UTF-8.") from None
        if len(text) > _LARGEST_FILE:
            raise RuleError(f"{name} is too large for a rule file. Check the path.")
        return cls(text, name)

    @classmethod
    def preset(cls, name: str, **sizes: int) -> Rules:
        """Rules that ship with the package: "tf-bert", "tf-gpt2", or "meta-llama" with `head_dim`."""
        return cls(presets.text(name, sizes), name)

    @classmethod
    def of(cls, rules: RulesLike) -> Rules:
        """A string is the rules' text, or else a preset (`meta-llama:head_dim=128`), or else a file's path."""
        if isinstance(rules, Rules):
            return rules
        if isinstance(rules, str) and rules and "=>" not in rules and "\n" not in rules:
            if named := presets.named(rules):
                return cls.preset(named[0], **named[1])
            if not os.path.exists(rules):
                raise RuleError(
                    f"{rules!r} is no file, no preset ({', '.join(presets.NAMES)}) and no rule: "
                    "line 1, column 1 has no `source => target`.",
                    1,
                    1,
                )
            return cls.read(rules)
        if isinstance(rules, os.PathLike):
            return cls.read(rules)
        return cls([rules] if isinstance(rules, Rule) else rules)

    def inverse(self, source: TensorSource | None = None) -> Rules:
        """The rules that lead back. With the opened `source`, sizes and names that these rules forget are known."""
        from checkpoint_hub.porting.inverting import invert

        return Rules(invert(self, source), f"the inverse of {self.name}")

    def __reduce__(self) -> tuple[Any, ...]:
        return Rules, (self._lines, self.name, self.doubts)

    def __iter__(self) -> Iterator[Rule]:
        return iter(self.numbered.values())

    def __len__(self) -> int:
        return len(self.numbered)

    def __str__(self) -> str:
        return "".join(f"{line}\n" for line in self._lines)

    def __repr__(self) -> str:
        doubts = f", {counted(len(self.doubts), 'doubt')}" if self.doubts else ""
        lines = [printable(str(line)) for line in self._lines]
        shown = lines if len(lines) <= 60 else [*lines[:50], f"... {len(lines) - 50:,} more lines"]
        return "\n".join([f"<Rules: {counted(len(self), 'rule')}{doubts}>", *shown])


RulesLike = Rules | Rule | str | os.PathLike[str] | Iterable[str | Rule]
