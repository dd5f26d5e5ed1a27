"""Whole-number expressions over captures, such as `2*i+1`. They are parsed, and never compiled or run as code."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from checkpoint_hub.porting.errors import Misfit

_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_SPELLING = re.compile(r"(?:[a-z](?!\w)|\d{1,9}(?!\w)|[-+*/%() ]){1,40}", re.ASCII)


def _value(node: Any, captures: Mapping[str, Any]) -> int:
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_value(node.left, captures), _value(node.right, captures))
    return int(captures[node.id] if isinstance(node, ast.Name) else node.value)


class Expression:
    def __init__(self, text: str, offset: int) -> None:
        self.text = text
        try:
            self._tree = ast.parse(text.strip() if _SPELLING.fullmatch(text) else "", mode="eval").body
        except SyntaxError:
            nodes = []
        else:
            nodes = list(ast.walk(self._tree))
        self.letters = [node.id for node in nodes if isinstance(node, ast.Name)]
        allowed = (ast.BinOp, ast.Name, ast.Load, ast.Constant, *_OPERATORS)
        if not self.letters or not all(isinstance(node, allowed) for node in nodes):
            raise Misfit(
                f"{{{text[:40]}}} is no capture. Write {{i}}, {{2*i+1}}, {{rest}} or {{a,b}}, or \\{{ for a brace",
                offset,
            )
        #: Whether the capture can be worked out from the result.
        self.solvable = len(self.letters) == 1 and not set(text) & set("/%")
        if self.solvable:
            self._start, after = (_value(self._tree, {self.letters[0]: at}) for at in (0, 1))
            self._slope = after - self._start
            self.solvable = self._slope != 0

    def value(self, captures: Mapping[str, Any]) -> int:
        try:
            number = _value(self._tree, captures)
        except ZeroDivisionError:
            raise Misfit(f"{{{self.text}}} divides by zero") from None
        if number < 0:
            raise Misfit(f"{{{self.text}}} comes to {number}")
        return number

    def solve(self, result: int) -> int | None:
        number, rest = divmod(result - self._start, self._slope)
        return None if rest or number < 0 else number
