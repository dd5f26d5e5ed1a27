"""Writing tensor-by-tensor links as a few rules: numbers become captures, and neighbours lists.

Each rule matches its own links' sources and no others, so their order does not matter.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import takewhile
from math import gcd
from textwrap import wrap

from checkpoint_hub.model.text import printable
from checkpoint_hub.porting.patterns import DROP, MISSING, Pattern, escape, guarded
from checkpoint_hub.porting.plan import VARIABLE_SUFFIX, Spellings

_NUMBER = re.compile(r"(?<![0-9])(0|[1-9][0-9]{0,8})(?![0-9])")
#: An escape or a capture is never cut in two.
_TOKEN = re.compile(r"\\x..|\\U.{8}|\\.|\{[^{}]*\}|[A-Za-z0-9]+|.", re.DOTALL)
_LETTERS = "ijklmnpq"
_WIDTH = 160


@dataclass(frozen=True)
class Link:
    """With no target, the source is dropped. With no source, the target is missing."""

    sources: tuple[str, ...]
    targets: tuple[str, ...]
    steps: tuple[str, ...] = ()
    doubt: str = ""


def grouped[Item](items: Iterable[Item], key: Callable[[Item], Hashable]) -> dict[Hashable, list[Item]]:
    groups: dict[Hashable, list[Item]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def _linear(column: Sequence[int], base: Sequence[int], letter: str) -> str | None:
    """`column` as a capture, if it is a straight line in `base`."""
    other = next(at for at, value in enumerate(base) if value != base[0])
    slope = (column[other] - column[0]) // (base[other] - base[0])
    start = column[0] - slope * base[0]
    if any(value != slope * at + start for value, at in zip(column, base, strict=True)):
        return None
    term = letter if abs(slope) == 1 else f"{abs(slope)}*{letter}"
    return f"{{{start}-{term}}}" if slope < 0 else f"{{{term}{start:+}}}" if start else f"{{{term}}}"


def _numbers_as_captures(columns: list[tuple[int, ...]], matched: int) -> list[str] | None:
    """What stands for each number. Every capture must occur among the first `matched`."""
    spelled = [str(column[0]) for column in columns]
    varying = [at for at, column in enumerate(columns) if len(set(column)) > 1]
    bases: dict[str, Sequence[int]] = {}
    for at in varying:
        text = next(filter(None, (_linear(columns[at], base, letter) for letter, base in bases.items())), None)
        if text is None:
            if at >= matched or len(bases) == len(_LETTERS):
                return None
            step, letter = gcd(*(value - columns[at][0] for value in columns[at])), _LETTERS[len(bases)]
            bases[letter] = [value // step for value in columns[at]]
            text = _linear(columns[at], bases[letter], letter)
        spelled[at] = str(text)
    return spelled


def _captured(links: list[Link], sources: Spellings, targets: Spellings) -> Iterator[Link]:
    """Links whose names differ only in numbers, as few links between patterns."""
    first = links[0]
    names = first.sources + first.targets
    rows = [[int(n) for name in link.sources + link.targets for n in _NUMBER.findall(name)] for link in links]
    columns = list(zip(*rows, strict=True))
    if numbers := _numbers_as_captures(columns, len(_NUMBER.findall(names[0]))) or not columns:
        fills = iter(numbers if isinstance(numbers, list) else [])
        texts = [
            "".join(next(fills) if at % 2 else escape(part) for at, part in enumerate(_NUMBER.split(name)))
            for name in names
        ]
        templates = [Pattern(text).template(()) for text in texts[: len(first.sources) or 1]] if links[1:] else []
        candidates = (sources if first.sources else targets).candidates(templates[0]) if templates else []
        exact = sum(templates[0].match(name) is not None for name in candidates) == len(links)
        if not links[1:] or (exact and all(one.captures == templates[0].captures for one in templates)):
            yield replace(first, sources=tuple(texts[: len(first.sources)]), targets=tuple(texts[len(first.sources) :]))
            return
    # The number with the fewest values is the likeliest to be a position in a block, and not a count of blocks.
    fewest = min((column for column in columns if len(set(column)) > 1), key=lambda column: len(set(column)))
    for group in grouped(zip(fewest, links, strict=True), lambda pair: pair[0]).values():
        yield from _captured([link for _, link in group], sources, targets)


@lru_cache(maxsize=1024)
def _tokens(text: str) -> list[str]:
    return _TOKEN.findall(text)


def _shared(sequences: list[list[str]]) -> int:
    """How many items all of them start with."""
    return len(list(takewhile(lambda items: len(set(items)) == 1, zip(*sequences, strict=False))))


def _listed(texts: Sequence[str]) -> str:
    """One pattern for all of `texts`, with a list where they differ."""
    if len(texts) == 1:
        return texts[0]
    tokens = list(map(_tokens, texts))
    head = _shared(tokens)
    tail = _shared([one[head:][::-1] for one in tokens])
    middles = ",".join("".join(one[head : len(one) - tail]) for one in tokens)
    return f"{''.join(tokens[0][:head])}{{{middles}}}{''.join(tokens[0][len(tokens[0]) - tail :])}"


def _cut(text: str) -> tuple[str, str]:
    """The layer, and the last part of the name."""
    at = max(text.rfind("/"), text.rfind("."), 0)
    return text[:at], text[at:]


def _line(source: str, target: str, steps: Sequence[str]) -> str:
    return " | ".join([f"{source} => {target}", *steps])


def _merged(links: list[Link]) -> Iterator[str]:
    """One-to-one links with the same steps: first a layer's tensors share a rule, then like layers do."""
    layers = grouped(links, lambda link: (_cut(link.sources[0])[0], _cut(link.targets[0])[0])).values()

    def ends(layer: list[Link]) -> tuple[str, str]:
        return _listed([_cut(one.sources[0])[1] for one in layer]), _listed([_cut(one.targets[0])[1] for one in layer])

    def line(run: list[list[Link]]) -> str:
        source, target = ends(run[0])
        source = _listed([_cut(layer[0].sources[0])[0] for layer in run]) + source
        target = _listed([_cut(layer[0].targets[0])[0] for layer in run]) + target
        return _line(guarded(source), guarded(target), links[0].steps)

    for alike in grouped(
        layers,
        lambda layer: (ends(layer), layer[0].sources[0].rpartition("}")[0], layer[0].targets[0].rpartition("}")[0]),
    ).values():
        run = alike[:1]
        for layer in alike[1:]:
            if len(line([*run, layer])) > max(_WIDTH, len(line(run[:1])) + 40):
                yield line(run)
                run = []
            run.append(layer)
        yield line(run)


def _wildcards(names: list[str], among: Collection[str]) -> tuple[list[str], list[str]]:
    """Patterns such as `optimizer.*` that cover several of `names` and nothing else, and the names left over."""

    def ends(name: str) -> list[tuple[str, str]]:
        starts = [(name[: mark.end()], "") for mark in re.finditer("[./]", name)]
        return [*starts[:3], ("", _cut(name)[1])]

    ours, everyone = (Counter(end for name in group for end in ends(name)) for group in (names, among))
    patterns, left = dict[str, None](), []
    for name in names:
        whole = [end for end in ends(name) if ours[end] == everyone[end] > 2]
        if whole:
            patterns["*".join(map(escape, max(whole, key=ours.__getitem__)))] = None
        else:
            left.append(name)
    return (list(patterns), left) if len(patterns) <= 20 else ([], names)


def _rules(links: list[Link], sources: Spellings, targets: Spellings) -> Iterator[str]:
    """For links with the same steps and the same numbers of names."""
    first = links[0]

    def line(source: str, target: str) -> str:
        return _line(
            guarded(source) if first.sources else MISSING, guarded(target) if first.targets else DROP, first.steps
        )

    if not first.sources or not first.targets:
        by_name = {(link.sources + link.targets)[0]: link for link in links}
        patterns, left = _wildcards(list(by_name), (sources if first.sources else targets).tensors)
        yield from (line(pattern, pattern) for pattern in patterns)
        links = [by_name[name] for name in left]
    forms = grouped(links, lambda link: tuple(tuple(_NUMBER.split(name)[::2]) for name in link.sources + link.targets))
    folded = [link for group in forms.values() for link in _captured(group, sources, targets)]
    if len(first.sources) == len(first.targets) and folded:
        yield from _merged(folded)
    else:
        yield from (line(_listed(link.sources or [""]), _listed(link.targets or [""])) for link in folded)


def fold(links: Sequence[Link], source_names: Collection[str]) -> list[str]:
    """Lines of rules. Doubted ones follow the rest under a comment, and then what is dropped."""
    short = {name: name.removesuffix(VARIABLE_SUFFIX) for name in source_names}
    if not all(name.endswith(VARIABLE_SUFFIX) for name in source_names):
        short = {name: name for name in source_names}
    links = [replace(link, sources=tuple(short[name] for name in link.sources)) for link in links]
    sources = Spellings({name: name for name in short.values()})
    targets = Spellings({name: name for link in links for name in link.targets})
    lines: list[str] = []
    ordered = sorted(links, key=lambda link: (not link.targets, bool(link.doubt)))
    for section in grouped(ordered, lambda link: (link.doubt, not link.targets)).values():
        if section[0].doubt or not section[0].targets:
            note = f"DOUBT: {section[0].doubt}" if section[0].targets else section[0].doubt or "Not used by the target."
            lines += ["", *(f"# {line}" for line in wrap(printable(note), 118))]
        for group in grouped(section, lambda link: (link.steps, len(link.sources), len(link.targets))).values():
            lines += _rules(group, sources, targets)
    return lines
