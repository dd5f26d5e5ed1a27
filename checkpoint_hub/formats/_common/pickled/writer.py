"""Pickles spelled out opcode by opcode, since the objects that they describe never exist here."""

import io
import pickle
from collections import OrderedDict
from collections.abc import Mapping
from functools import cache
from typing import Any

ORDERED_DICT = pickle.GLOBAL + b"collections\nOrderedDict\n" + pickle.EMPTY_TUPLE + pickle.REDUCE
_DEEPEST = 16


def fits_state_dict(key: str, value: Any) -> bool:
    """As an attribute, it must hide neither a method nor torch's own `_metadata`."""
    return key != "_metadata" and not hasattr(OrderedDict, key) and _is_plain(value)


def _is_plain(value: Any, depth: int = 0) -> bool:
    """Whether even torch's restricted unpickler takes this value."""
    if type(value) in (list, tuple, dict):
        items = [*value, *value.values()] if type(value) is dict else value
        return depth < _DEEPEST and all(_is_plain(item, depth + 1) for item in items)
    if type(value) is int:
        return value.bit_length() < 2000
    return value is None or type(value) in (bool, float, complex, str) or (type(value) is bytes and value != b"")


def literal(value: Any) -> bytes:
    """Opcodes of protocol 2 that push a built-in value, and leave the memo alone."""
    if type(value) is str:
        text = value.encode(errors="surrogatepass")
        return pickle.BINUNICODE + len(text).to_bytes(4, "little") + text
    buffer = io.BytesIO()
    pickler = pickle.Pickler(buffer, 2)
    pickler.fast = True
    pickler.dump(value)
    return buffer.getvalue()[2:-1]


@cache
def named(module: str, name: str) -> bytes:
    return pickle.GLOBAL + f"{module}\n{name}\n".encode()


def tuple_of(*items: bytes) -> bytes:
    return pickle.MARK + b"".join(items) + pickle.TUPLE


def call(function: bytes, *arguments: bytes) -> bytes:
    return function + tuple_of(*arguments) + pickle.REDUCE


def state_dict_end(metadata: Mapping[str, Any], entries: frozenset[str]) -> bytes:
    """What follows the tensors of an `ORDERED_DICT`. Attributes, unlike entries, do not upset `load_state_dict`."""
    items = (literal(key) + literal(value) + pickle.SETITEM for key, value in metadata.items() if key in entries)
    aside = {key: value for key, value in metadata.items() if key not in entries}
    return b"".join(items) + (literal(aside) + pickle.BUILD if aside else b"") + pickle.STOP


class Memo:
    """Has the unpickler build a repeated object once. Use the results in the order in which they were asked for."""

    def __init__(self) -> None:
        self._slots: dict[object, bytes] = {}

    def put(self, key: object) -> bytes:
        slot = len(self._slots).to_bytes(4, "little")
        self._slots[key] = pickle.LONG_BINGET + slot
        return pickle.LONG_BINPUT + slot

    def get(self, key: object) -> bytes:
        return self._slots[key]

    def once(self, opcodes: bytes) -> bytes:
        return self._slots.get(opcodes) or opcodes + self.put(opcodes)
