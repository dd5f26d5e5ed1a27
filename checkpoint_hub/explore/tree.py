"""Names as a tree, with repeated blocks folded. Only as much of it is built as will be shown."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from checkpoint_hub.explore.inventory import Kind, Totals, totals_of
from checkpoint_hub.explore.names import natural_order, number_ranges, plain
from checkpoint_hub.model.text import shared_length

_LAST_NUMBER = re.compile(r"(.*[^0-9]|)([0-9]{1,18})([^0-9]*)", re.DOTALL)
_DEEPEST = 24

#: A label, what lies under it by the rest of its name, and how many siblings it stands for.
_Group = tuple[str, dict[str, Kind], int]


@dataclass(eq=False)
class Node:
    label: str
    #: What one copy holds.
    members: dict[str, Kind]
    #: How many siblings are folded into this node.
    repeats: int = 1
    #: The same, times that of every node above.
    copies: int = 1
    #: Set for a leaf.
    kind: Kind | None = None
    children: list[Node] = field(default_factory=list)
    #: The children that there was no room for.
    omitted: Totals | None = None

    @cached_property
    def totals(self) -> Totals:
        """Of all copies, so that children add up to their parent."""
        return totals_of((kind, count * self.copies) for kind, count in Counter(self.members.values()).items())

    @property
    def title(self) -> str:
        return plain(self.label) if self.kind else self.label[:-1] or self.label


def _split(members: dict[str, Kind]) -> tuple[str, dict[str, dict[str, Kind]]]:
    """The path that all members share, and the members by their next part. A part keeps its separator."""
    first = min(members)
    common = first[: shared_length(first, max(members))]
    start = (common.rfind("/") if "/" in common else common.rfind(".")) + 1
    groups: defaultdict[str, dict[str, Kind]] = defaultdict(dict)
    for name, kind in members.items():
        # Where a name has slashes, its dots are mostly part of a word.
        end = name.find("/", start) + 1 or name.find(".", start) + 1 or len(name)
        groups[name[start:end]][name[end:]] = kind
    return common[:start], groups


def _folded(groups: dict[str, dict[str, Kind]]) -> dict[str, _Group]:
    """Siblings that differ in one number and hold the same become one. They go by the first one's name."""
    numbered: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
    for match in filter(None, map(_LAST_NUMBER.fullmatch, groups)):
        numbered[match.group(1, 3)].append(match[2])
    folds: dict[str, _Group] = {}
    apart = dict(groups)
    for (before, after), numbers in numbered.items():
        # `norm1` and `norm2` are more often two roles than a repeat.
        least = 3 if before else 2
        for alike in _alike(before, numbers, after, groups) if len(numbers) >= least else ():
            if len(alike) >= least:
                alike.sort(key=int)
                members, *_ = [apart.pop(before + digits + after) for digits in alike]
                folds[before + alike[0] + after] = before + number_ranges(alike) + after, members, len(alike)
    return {part: (part, members, 1) for part, members in apart.items()} | folds


def _alike(before: str, numbers: list[str], after: str, groups: dict[str, dict[str, Kind]]) -> Iterable[list[str]]:
    """The numbers, by what their siblings hold."""
    alike: defaultdict[object, list[str]] = defaultdict(list)
    previous, contents = None, None
    for digits in numbers:
        # Repeats mostly come in a row, and comparing is cheaper than hashing.
        if (members := groups[before + digits + after]) != previous:
            previous, contents = members, frozenset(members.items())
        alike[contents].append(digits)
    return alike.values()


def _groups(members: dict[str, Kind], rows: int) -> tuple[str, list[_Group]]:
    shared, groups = _split(members)
    folded = _folded(groups)
    siblings = list(folded.values())
    return shared, [siblings[at] for at in natural_order([part.rstrip("./") for part in folded], rows)]


def _node(group: _Group, parent: Node, rows: int) -> tuple[Node, list[_Group]]:
    """A node and its children to be. A chain of only children becomes one node."""
    label, members, repeats = group
    kind = None
    below: list[_Group] = []
    while len(members) > 1:
        shared, below = _groups(members, rows)
        label += shared
        if len(below) > 1:
            break
        part, members, more = below.pop()
        label, repeats = label + part, repeats * more
    else:
        [(rest, kind)] = members.items()
        label += rest
    return Node(label, members, repeats, repeats * parent.copies, kind), below


def _fair_share(wishes: Sequence[int], room: int) -> int:
    """The most that any one wish gets, if together they get no more than `room`."""
    for served, wish in enumerate(sorted(wishes)):
        if wish * (len(wishes) - served) > room:
            return room // (len(wishes) - served)
        room -= wish
    return max(wishes)


def grow(sections: dict[str, dict[str, Kind]], rows: int) -> list[Node]:
    """A tree for each section, level by level, with about `rows` nodes in all."""
    roots = [Node(f"{title}.", members) for title, members in sections.items()]
    level: list[tuple[Node, list[_Group]]] = []
    for root in roots:
        # One group with no label: it becomes a node only if the names share a path.
        top, below = _node(("", root.members, 1), root, rows)
        if top.label or top.kind:
            root.children = [top]
        level.append((top if root.children else root, below))
    most = rows
    for _ in range(_DEEPEST):
        if not (level := [(node, below) for node, below in level if below]):
            break
        wishes = [len(below) for _, below in level]
        # A level that cannot be shown whole leaves some room for those under it.
        nested = any(len(members) > 1 for _, below in level for _, members, _ in below)
        share = _fair_share(wishes, rows * 2 // 3 if nested and sum(wishes) > rows else rows)
        following = []
        for node, below in level if share else ():
            grown = [_node(group, node, most) for group in below[:share]]
            node.children = [child for child, _ in grown]
            if rest := below[share:]:
                counts = Counter((kind, repeats) for _, members, repeats in rest for kind in members.values())
                node.omitted = totals_of(
                    (kind, count * repeats * node.copies) for (kind, repeats), count in counts.items()
                )
            rows = max(rows - len(grown) - bool(rest), 0)
            following += grown
        level = following
    return roots
