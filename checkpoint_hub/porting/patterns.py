"""Name patterns: literal text, `*`, captures and lists."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from checkpoint_hub.porting.arithmetic import Expression
from checkpoint_hub.porting.errors import Misfit

#: Words that stand for no tensor when they are a whole side of a rule.
DROP, MISSING = "drop", "missing"
MOST_CHOICES = 10_000
_MOST_CAPTURES = 32

_ESCAPE = re.compile(r"\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|([^0-9A-Za-z]))")
_PLAIN = re.compile(r"[^\\{}*,\s]+")
_CAPTURE = re.compile(r"\{([^{},\\]*)\}")
_RANGE = re.compile(r"(\d{1,9})\.\.(\d{1,9})", re.ASCII)
_NUMBER = r"(0|[1-9][0-9]{0,17})(?![0-9])"
DIGITS = re.compile(r"[0-9]+")


class Text(NamedTuple):
    """Matches any text. `*` has no name."""

    name: str


type Piece = str | Text | Expression
type Captures = Mapping[str, int | str]
#: The alternatives of a list. Text outside lists is the only alternative of its own.
type Choices = list[tuple[Piece, ...]]


def escape(text: str) -> str:
    """A pattern that matches `text` alone."""

    def spelled(char: str) -> str:
        if not char.isprintable() or char.isspace():
            return f"\\x{ord(char):02x}" if ord(char) < 256 else f"\\U{ord(char):08x}"
        return "\\" + char if char in "\\{}*,|#=" else char

    return "".join(map(spelled, text))


def guarded(pattern: str) -> str:
    """`pattern` as one side of a rule, where it must be neither empty nor a keyword."""
    return pattern + "{}" if pattern in ("", DROP, MISSING) else pattern


def skeleton(name: str) -> str:
    """What names that differ only in their numbers have in common."""
    return DIGITS.sub("0", name)


@dataclass(frozen=True)
class Template:
    """A pattern with one alternative chosen from each list."""

    pieces: tuple[Piece, ...]

    @cached_property
    def _holes(self) -> list[Text | Expression]:
        return [piece for piece in self.pieces if not isinstance(piece, str)]

    @property
    def captures(self) -> set[str]:
        return {name for hole in self._holes for name in ([hole.name] if isinstance(hole, Text) else hole.letters)}

    @property
    def is_literal(self) -> bool:
        return not self._holes

    @property
    def is_open(self) -> bool:
        """Whether it matches names of more than one skeleton."""
        return any(isinstance(hole, Text) for hole in self._holes)

    @property
    def unsolvable(self) -> Expression | None:
        return next((hole for hole in self._holes if isinstance(hole, Expression) and not hole.solvable), None)

    @property
    def skeleton(self) -> str:
        return skeleton("".join(piece if isinstance(piece, str) else "0" for piece in self.pieces))

    @property
    def outline(self) -> str:
        """Its text, with free text as `*`."""
        return "".join(
            p if isinstance(p, str) else "{*}" if isinstance(p, Text) else f"{{{p.text}}}" for p in self.pieces
        )

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        # All stretches of free text but the last are atomic, so that no pattern can backtrack for long.
        runs = [""]
        for piece in self.pieces:
            if isinstance(piece, Text):
                runs.append("")
            elif isinstance(piece, str):
                runs[-1] += re.escape(piece)
            else:
                runs[-1] += _NUMBER if runs[-1] else "(?<![0-9])" + _NUMBER
        middle = "".join(f"(?>(.*?){run})" for run in runs[1:-1])
        return re.compile(runs[0] + middle + (f"(.*){runs[-1]}" if runs[1:] else ""), re.DOTALL)

    def match(self, name: str) -> Captures | None:
        if self.is_literal:
            return {} if name == self.fill({}) else None
        if not (found := self._regex.fullmatch(name)):
            return None
        captures: dict[str, int | str] = {}
        for hole, text in zip(self._holes, found.groups(), strict=True):
            key, value = (hole.name, text) if isinstance(hole, Text) else (hole.letters[0], hole.solve(int(text)))
            if value is None or (key and captures.setdefault(key, value) != value):
                return None
        return captures

    def covers(self, other: Template) -> bool:
        """Whether it matches a typical name of `other`'s."""
        sample = "".join(p if isinstance(p, str) else "\0" if isinstance(p, Text) else "7" for p in other.pieces)
        return self.match(sample) is not None

    def fill(self, captures: Captures, separators: tuple[str, str] = ("", "")) -> str:
        def text(piece: Piece) -> str:
            if isinstance(piece, Text):
                return str(captures[piece.name]).replace(*separators)
            return piece if isinstance(piece, str) else str(piece.value(captures))

        return "".join(map(text, self.pieces))


class Pattern:
    """One side of a rule. `offset` is where it starts in its line."""

    def __init__(self, text: str, offset: int = 0) -> None:
        self.text, self.offset, self._at = text, offset, 0
        self._parts = list(self._read_parts())
        #: How many alternatives each list has.
        self.lengths = [len(choices) for choices, is_list in self._parts if is_list]
        literal = "".join(p for choices, _ in self._parts for one in choices for p in one if isinstance(p, str))
        self.separator = "/" if "/" in literal else "." if "." in literal else ""

    def template(self, chosen: Sequence[int]) -> Template:
        picks = iter(chosen)
        pieces = [piece for choices, is_list in self._parts for piece in choices[next(picks) if is_list else 0]]
        if sum(not isinstance(piece, str) for piece in pieces) > _MOST_CAPTURES:
            raise Misfit(f"a name has more than {_MOST_CAPTURES} captures. Use fewer", self.offset)
        return Template(tuple(pieces))

    def _misfit(self, cause: str) -> Misfit:
        return Misfit(cause, self.offset + self._at)

    def _read_parts(self) -> Iterator[tuple[Choices, bool]]:
        ranges = 0
        while self._at < len(self.text):
            braces = _CAPTURE.match(self.text, self._at)
            if braces and (span := _RANGE.fullmatch(braces[1])):
                numbers = range(int(span[1]), int(span[2]) + 1)
                ranges += len(numbers)
                if not numbers or ranges > MOST_CHOICES:
                    raise self._misfit(f"a range runs upwards, over at most {MOST_CHOICES:,} numbers")
                self._at = braces.end()
                yield [(str(number),) for number in numbers], True
            elif self.text[self._at] == "{" and not braces:
                yield self._read_list(), True
            else:
                yield [(self._read_piece(),)], False

    def _read_list(self) -> Choices:
        start = self._at
        self._at += 1
        choices: list[list[Piece]] = [[]]
        while (char := self.text[self._at : self._at + 1]) != "}":
            if not char:
                self._at = start
                raise self._misfit("this { is never closed. Close it, or write \\{ for a brace")
            if char == ",":
                choices.append([])
                self._at = len(self.text) - len(self.text[self._at + 1 :].lstrip(" "))
            else:
                choices[-1].append(self._read_piece())
        self._at += 1
        return [tuple(choice) for choice in choices]

    def _read_piece(self) -> Piece:
        piece: Piece
        if found := _PLAIN.match(self.text, self._at):
            piece = found[0]
        elif found := _ESCAPE.match(self.text, self._at):
            code = ord(found[4]) if found[4] else int(found[1] or found[2] or found[3], 16)
            if code > sys.maxunicode:
                raise self._misfit(f"{found[0]} is no character")
            piece = chr(code)
        elif found := _CAPTURE.match(self.text, self._at):
            is_text = len(found[1]) > 1 and found[1].isidentifier()
            piece = Text(found[1]) if is_text else found[1] and Expression(found[1], self.offset + self._at)
        elif (char := self.text[self._at]) == "*":
            self._at += 1
            return Text("")
        elif char == "{":
            raise self._misfit("a list cannot hold another list. Write two rules")
        else:
            raise self._misfit(f"{char!r} cannot stand here. If it is part of a name, write {escape(char)}")
        self._at = found.end()
        return piece
