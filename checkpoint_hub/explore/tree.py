"""Names as a tree, with repeated blocks folded. Only as much of it is built as will be shown."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from checkpoint_hub.explore.inventory import Kind, Totals, totals_of
from checkpoint_hub.explore.names import natural_key, number_ranges, plain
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


def _folded(groups: dict[str, dict[str, Kind]]) -> Iterator[tuple[str, _Group]]:
    """Siblings that differ in one number and hold the same become one. Each comes with the name to sort it by."""
    alike: defaultdict[tuple[str, str, object], list[str]] = defaultdict(list)
    previous, contents = None, None
    for part, members in groups.items():
        if match := _LAST_NUMBER.fullmatch(part):
            # Repeats mostly come in a row, and comparing is cheaper than hashing.
            if members != previous:
                previous, contents = members, frozenset(members.items())
            before, digits, after = match.groups()
            alike[before, after, contents].append(digits)
        else:
            yield part, (part, members, 1)
    for (before, after, _), numbers in alike.items():
        # `norm1` and `norm2` are more often two roles than a repeat.
        if len(numbers) < (3 if before else 2):
            yield from ((part, (part, groups[part], 1)) for part in (before + digits + after for digits in numbers))
        else:
            numbers.sort(key=int)
            first = before + numbers[0] + after
            yield first, (before + number_ranges(numbers) + after, groups[first], len(numbers))


def _groups(members: dict[str, Kind]) -> tuple[str, list[_Group]]:
    shared, groups = _split(members)
    return shared, [group for _, group in sorted(_folded(groups), key=lambda item: natural_key(item[0].rstrip("./")))]


def _node(group: _Group, parent: Node) -> tuple[Node, list[_Group]]:
    """A node and its children to be. A chain of only children becomes one node."""
    label, members, repeats = group
    kind = None
    below: list[_Group] = []
    while len(members) > 1:
        shared, below = _groups(members)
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
        top, below = _node(("", root.members, 1), root)
        if top.label or top.kind:
            root.children = [top]
        level.append((top if root.children else root, below))
    for _ in range(_DEEPEST):
        if not (level := [(node, below) for node, below in level if below]):
            break
        wishes = [len(below) for _, below in level]
        # A level that cannot be shown whole leaves some room for those under it.
        nested = any(len(members) > 1 for _, below in level for _, members, _ in below)
        share = _fair_share(wishes, rows * 2 // 3 if nested and sum(wishes) > rows else rows)
        following = []
        for node, below in level if share else ():
            grown = [_node(group, node) for group in below[:share]]
            node.children = [child for child, _ in grown]
            if rest := below[share:]:
                counts: Counter[Kind] = Counter()
                for _, members, repeats in rest:
                    for kind in members.values():
                        counts[kind] += repeats * node.copies
                node.omitted = totals_of(counts.items())
            rows = max(rows - len(grown) - bool(rest), 0)
            following += grown
        level = following
    return roots
