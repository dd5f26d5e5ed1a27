"""The built-in values behind inert records."""

from typing import Any

from checkpoint_hub.formats._common.pickled.machine import Call, Global
from checkpoint_hub.model.locations import Shape

#: These give back their first argument, as far as its contents go.
_WRAPPERS = frozenset(
    {
        "torch.Size",
        "builtins.tuple",
        "builtins.list",
        "builtins.set",
        "builtins.frozenset",
        "torch.jit._pickle.restore_type_tag",
    }
    | {f"torch.jit._pickle.build_{kind}list" for kind in ("int", "double", "bool", "tensor")}
)


def unwrapped(value: Any) -> Any:
    for _ in range(4):
        if type(value) is not Call or value.path not in _WRAPPERS or not value.args:
            break
        value = value.args[0]
    return value


def as_shape(value: Any) -> Shape:
    numbers = tuple(unwrapped(value))
    if len(numbers) > 64 or not all(type(number) is int and 0 <= number < 1 << 63 for number in numbers):
        raise ValueError("a shape is not a few whole numbers")
    return numbers


def as_dict(value: Any) -> dict[Any, Any]:
    """The entries of a dict or of any class derived from one; none for anything else."""
    value = unwrapped(value)
    if type(value) is dict:
        return value
    if type(value) is not Call:
        return {}
    # Python 2 gave an OrderedDict its items as an argument, and Counter still does.
    given = value.args[0] if value.path in ("collections.OrderedDict", "collections.Counter") and value.args else {}
    if type(given) is list:
        given = {
            key if type(key) in (str, int, float, bool) else Call(Global("key"), (key,)): item for key, item in given
        }
    return (given | (value.entries or {}) if given else value.entries) or {}


def attributes(value: Any) -> dict[Any, Any]:
    """An object's state. A class with `__slots__` has two dicts."""
    state = value.state if type(value) is Call else None
    if (
        type(state) is tuple
        and len(state) == 2
        and type(state[1]) is dict
        and (state[0] is None or type(state[0]) is dict)
    ):
        return (state[0] or {}) | state[1]
    return as_dict(state)


def short_name(value: Any) -> str:
    """The last part of a class's or constant's name."""
    return value.path.rpartition(".")[2] if type(value) is Global else ""
