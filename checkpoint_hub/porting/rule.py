"""One rule: `source => target | step | step`."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple

from checkpoint_hub.model.dtypes import Array
from checkpoint_hub.model.text import printable
from checkpoint_hub.porting.errors import Misfit, RuleError
from checkpoint_hub.porting.fusing import Concat, Divide, Join, Split, Stack, Unstack
from checkpoint_hub.porting.patterns import DROP, MISSING, MOST_CHOICES, Pattern, Template
from checkpoint_hub.porting.step_text import FLAGS, read_step
from checkpoint_hub.porting.steps import Step
from checkpoint_hub.porting.value_steps import Call, Cast

_MARK = re.compile(r"\\.|=>|\||(?<!\S)#", re.DOTALL)
_MOST_STEPS = 32
_MOST_EXPANDED_TEXT = 20_000_000

Function = Callable[[Array], Any]


class Case(NamedTuple):
    """A rule with its paired lists resolved. Several sources are fused, and several targets split."""

    sources: tuple[Template, ...]
    targets: tuple[Template, ...]


class _Field(NamedTuple):
    text: str
    offset: int


def _fields(line: str) -> list[_Field]:
    """Source, target and steps, without the comment. A line with no rule has none."""
    fields, start, end = list[_Field](), 0, len(line)

    def add(stop: int) -> None:
        raw = line[start:stop]
        fields.append(_Field(raw.strip(), start + len(raw) - len(raw.lstrip())))

    for mark in _MARK.finditer(line):
        if mark[0] == "#":
            end = mark.start()
            break
        if mark[0][0] == "\\":
            continue
        if (mark[0] == "=>") == bool(fields):
            raise Misfit(f"{mark[0]} is out of place. Write `source => target | step | step`", mark.start())
        add(mark.start())
        start = mark.end()
    add(end)
    if len(fields) == 1 and fields[0].text:
        raise Misfit("there is no =>. Write `source => target | step | step`", fields[0].offset)
    return fields if fields[1:] else []


def _without_marks(side: str) -> str:
    """A side that was given by itself, spelled so that it means the same within a line."""
    return _MARK.sub(lambda mark: mark[0] if mark[0][0] == "\\" else "\\" + mark[0], side)


def _unpaired(more: list[int], fewer: list[int], offset: int) -> int:
    """Which of a side's lists has no partner on the other side."""
    spare = [at for at in range(len(more)) if more[:at] + more[at + 1 :] == fewer] if len(more) < 64 else []
    if len(spare) != 1:
        cause = "it is unclear which list is fused or split" if spare else "the lists of the two sides do not pair up"
        raise Misfit(f"{cause}. Lists pair in order and by length, with at most one left over", offset)
    return spare[0]


class Rule:
    """`Rule("{rest}/kernel", "{rest}.weight", "T")`. A step is text, or a function from an array to an array."""

    def __init__(self, source: str, target: str, *steps: str | Function) -> None:
        try:
            self._read(
                _Field(_without_marks(source), 0),
                _Field(_without_marks(target), 0),
                [_Field(" ".join(step.split()), 0) if isinstance(step, str) else step for step in steps],
            )
        except Misfit as misfit:
            raise RuleError(printable(f"Rule {source!r} => {target!r}: {misfit}.")) from None

    @classmethod
    def parse(cls, line: str) -> Rule | None:
        """None for a comment or a blank line. Raises Misfit."""
        if not (fields := _fields(line)):
            return None
        rule = cls.__new__(cls)
        rule._read(fields[0], fields[1], fields[2:])
        return rule

    def __reduce__(self) -> tuple[Any, ...]:
        return Rule, (self.source.text, self.target.text, *self.written)

    def __str__(self) -> str:
        steps = (step if isinstance(step, str) else str(Call(step)) for step in self.written)
        return " | ".join([f"{self.source.text} => {self.target.text}", *steps])

    def __repr__(self) -> str:
        return f"<Rule {printable(str(self))}>"

    @property
    def separators(self) -> tuple[str, str]:
        """What to replace in captured text, so that it is punctuated like the rest of the target."""
        new = self.target.separator
        return ("", "") if new in ("", self.source.separator) else ("/" if new == "." else ".", new)

    def _read(self, source: _Field, target: _Field, steps: Sequence[_Field | Function]) -> None:
        for side, what in ((source, "source"), (target, "target")):
            if not side.text:
                raise Misfit(f"the {what} is empty. Write `source => target`", side.offset)
        self.source, self.target = Pattern(*source), Pattern(*target)
        self.drops, self.excuses = target.text == DROP, source.text == MISSING
        self.written = [step.text if isinstance(step, _Field) else step for step in steps]
        self.flags = {flag for flag in FLAGS if flag in self.written}
        self.steps: list[Step] = []
        for step in steps:
            if not isinstance(step, _Field):
                self.steps.append(Call(step))
            elif step.text not in FLAGS:
                try:
                    self.steps += read_step(step.text)
                except Misfit as misfit:
                    raise Misfit(str(misfit), step.offset) from None
        if len(self.steps) > _MOST_STEPS:
            raise Misfit(f"there are more than {_MOST_STEPS} steps. Use fewer", target.offset)
        moving = [
            step for step in self.steps if not (self.excuses and "zeros" in self.flags and isinstance(step, Cast))
        ]
        if (self.drops or self.excuses) and (moving or self.drops == self.excuses):
            raise Misfit(f"`{DROP}` and `{MISSING}` move no tensor, so they need a name and no steps", target.offset)
        for side_pattern in (self.source, self.target):
            names = prod(side_pattern.lengths[:64])
            if names > MOST_CHOICES or names * len(side_pattern.text) > _MOST_EXPANDED_TEXT:
                raise Misfit("the lists make too many names. Use captures", side_pattern.offset)
        self.cases = list(self._cases())
        for case in self.cases:
            self._check(case)
        if not (self.drops or self.excuses):
            self._fit_steps(len(self.cases[0].sources), len(self.cases[0].targets))

    def _cases(self) -> Iterator[Case]:
        left, right = self.source.lengths, self.target.lengths
        if self.drops or self.excuses:
            pattern = self.source if self.drops else self.target
            yield from (Case((pattern.template(chosen),), ()) for chosen in product(*map(range, pattern.lengths)))
            return
        fewer, more = sorted((left, right), key=len)
        spare = 0 if left == right else _unpaired(more, fewer, self.target.offset)

        def templates(pattern: Pattern, chosen: tuple[int, ...]) -> tuple[Template, ...]:
            if pattern.lengths == fewer:
                return (pattern.template(chosen),)
            return tuple(pattern.template((*chosen[:spare], at, *chosen[spare:])) for at in range(more[spare]))

        for chosen in product(*map(range, fewer)):
            yield Case(templates(self.source, chosen), templates(self.target, chosen))

    def _check(self, case: Case) -> None:
        captured = case.sources[0].captures - {""}
        for template in case.sources:
            if expression := template.unsolvable:
                raise Misfit(
                    f"{{{expression.text}}} cannot be matched. Use one letter with +, - and *", self.source.offset
                )
            if case.sources[1:] and template.captures != captured:
                raise Misfit("fused sources need the same captures, and no *", self.source.offset)
        for template in case.targets:
            if unknown := template.captures - captured:
                what = f"{{{min(unknown)}}} is not captured" if min(unknown) else "* captures nothing"
                raise Misfit(f"{what}. Name it in the source, as in {{i}} or {{rest}}", self.target.offset)

    def _fit_steps(self, sources: int, targets: int) -> None:
        """Stack or unstack where no step says how to fuse or split, and tell a split how many parts to make."""
        joins, divides = (sum(isinstance(step, kind) for step in self.steps) for kind in (Join, Divide))
        if joins > (sources > 1) or divides > (targets > 1):
            raise Misfit(
                "a step that fuses or splits needs a list on one side alone, as in {q,k,v}", self.target.offset
            )
        if sources > 1 and not joins:
            self.steps.insert(0, Stack())
        if targets > 1 and not divides:
            self.steps.append(Unstack())
        for at, step in enumerate(self.steps):
            if isinstance(step, Concat | Split) and len(step.shares) not in (0, max(sources, targets)):
                raise Misfit(f"give {max(sources, targets)} proportions, one for each name", self.target.offset)
            if isinstance(step, Unstack):
                self.steps[at] = Unstack(targets)
            elif isinstance(step, Split) and not step.shares:
                self.steps[at] = Split(step.axis, (1,) * targets)
