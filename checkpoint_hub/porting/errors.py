"""What can go wrong in a port."""

from collections.abc import Sequence
from typing import Any

from checkpoint_hub.model.errors import CheckpointError
from checkpoint_hub.model.text import counted, printable

_MOST_SHOWN = 60


class RuleError(CheckpointError, ValueError):
    """A rule is not valid, or cannot be inverted. `line` and `column` count from 1, and are 0 if unknown."""

    def __init__(self, message: str, line: int = 0, column: int = 0) -> None:
        super().__init__(message)
        self.line, self.column = line, column


class PortError(CheckpointError, ValueError):
    """The rules do not fit the source or the target. `problems` lists every mismatch."""

    def __init__(self, file: str, problems: Sequence[str]) -> None:
        self.file, self.problems = file, list(problems)
        lines = [f"  {printable(problem)}" for problem in problems[:_MOST_SHOWN]]
        if len(problems) > _MOST_SHOWN:
            lines.append(f"  ... and {len(problems) - _MOST_SHOWN:,} more")
        head = f"The rules cannot port {file}: {counted(len(problems), 'problem')}."
        super().__init__("\n".join([head, *lines, "Edit the rules, or start from those that `suggest` writes."]))

    def __reduce__(self) -> tuple[Any, ...]:
        return PortError, (self.file, self.problems)


class Misfit(Exception):
    """Internal: the cause of a failure, and its offset in the rule. Callers add where it happened."""

    def __init__(self, cause: str, offset: int = 0) -> None:
        super().__init__(cause)
        self.offset = offset
