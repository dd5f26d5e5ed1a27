"""From nested containers to dotted names."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from checkpoint_hub.formats._common.numpy_layout import NoArray
from checkpoint_hub.formats.backend import Context
from checkpoint_hub.model.catalog import Catalog
from checkpoint_hub.model.locations import Location

SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
#: A list of more plain values than this is one entry of the metadata, not one for each.
_LONG_LIST = 256
_FREE_VISITS = 100_000


class Children(NamedTuple):
    #: Pairs of key and value. A key of `...` adds no part to the name.
    items: Iterable[tuple[Any, Any]]


class Plain(NamedTuple):
    value: Any


_MEANINGS = (Location, Children, Plain)


class Flattener:
    """Files each leaf as a tensor, as metadata or as skipped. Subclasses give meaning to their own objects."""

    #: The type that most of those have. It is asked about first.
    own_type: type | None = None

    def __init__(self, file: Context, catalog: Catalog) -> None:
        self.file, self.catalog = file, catalog
        #: Keys and values that are listed below a tensor's name.
        self.attached: dict[Location, list[tuple[Any, Any]]] = {}

    def interpret(self, value: Any) -> Location | Children | Plain:
        """What something that is no built-in value stands for. May raise `NoArray`."""
        raise value if isinstance(value, NoArray) else NoArray(f"it is a {type(value).__name__}")

    def key_text(self, key: Any) -> str:
        return str(key)

    def add(self, name: str, location: Location) -> None:
        self.catalog.add(name, location)

    def flatten(self, root: Any, index_size: int, name: str = "") -> None:
        """An object that is reached twice is listed twice, as tied weights must be, so the visits are limited."""
        limits, file = self.file.limits, self.file.name
        budget = _FREE_VISITS + limits.max_expansion * index_size
        path: dict[int, None] = {}
        stack: list[tuple[str, Iterator[tuple[Any, Any]], Any]] = [(name, iter([(..., root)]), None)]
        while stack:
            prefix, items, _ = stack[-1]
            for key, value in items:
                part = key if type(key) is str or key is ... else self.key_text(key)
                name = prefix if part is ... else f"{prefix}.{part}" if prefix else part
                budget -= 1 + len(name) // 64
                if budget < 0:
                    raise limits.exceeded("max_expansion", file, "its containers refer to each other too many times")
                if len(name) > limits.max_name_length:
                    limits.check("max_name_length", len(name), file, "the length of a name")
                is_named = name or part == ""
                try:
                    meaning = self._meaning(value)
                except NoArray as reason:
                    self.catalog.skip(name if is_named else "tensor", str(reason))
                    continue
                if isinstance(meaning, Location):
                    self.add(name if is_named else "tensor", meaning)
                    if meaning not in self.attached:
                        continue
                    meaning = Children(self.attached[meaning])
                if isinstance(meaning, Plain):
                    budget -= len(meaning.value) // 16 if type(meaning.value) is list else 0
                    self.catalog.note(name if is_named else "value", meaning.value)
                elif id(value) not in path:  # Otherwise it contains itself, and is being listed already.
                    limits.check("max_depth", len(stack), file, "the depth of its containers")
                    path[id(value)] = None
                    stack.append((name, iter(meaning.items), value))
                    break
            else:
                path.pop(id(stack.pop()[2]), None)

    def _meaning(self, value: Any) -> Location | Children | Plain:
        kind = type(value)
        if kind is self.own_type:
            return self.interpret(value)
        if kind in SCALARS:
            return Plain(value)
        if kind is dict:
            return Children(value.items())
        if kind is list or kind is tuple:
            plain = len(value) > _LONG_LIST and SCALARS.issuperset(map(type, value))
            return Plain(list(value)) if plain else Children(enumerate(value))
        return value if isinstance(value, _MEANINGS) else self.interpret(value)
