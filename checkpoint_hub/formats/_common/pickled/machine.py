"""The pickle opcode loop. It imports nothing and calls nothing: classes, calls and states become inert records.

Python's own unpickler crashes or hangs on some damaged files, whatever `find_class` allows.
"""

import codecs
import struct
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from checkpoint_hub.formats._common.cursor import Cursor
from checkpoint_hub.model.locations import Record

_I32, _U64, _DOUBLE = map(struct.Struct, ("<i", "<Q", ">d"))
#: What follows an opcode. The last includes the next opcode.
_THEN_U16, _THEN_U32, _THEN_INDEX = map(struct.Struct, ("<xH", "<xI", "<xIB"))
#: The longest opcode that the main loop reads without asking the cursor.
_LOOKAHEAD, _SHORT_TEXT = 300, 256
#: Longer bytes and text are located, not read.
_LONG_BYTES, _LONG_TEXT = 1024, 1 << 16
_OLD_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}
_SAFE_KEYS = frozenset({str, bytes, float, bool, type(None)})

#: A list, which takes a tenth of the memory, for as long as it is filled in order.
type _Memo = list[Any] | dict[int, Any]


class Global(Struct, frozen=True):
    #: Module and name, joined by a dot.
    path: str


class Call(Struct, eq=False):
    """An object: what would have made it, and all that was then done to it."""

    function: Any
    args: Any
    state: Any = None
    #: What was appended to it, or added to it as to a set.
    items: list[Any] | None = None
    #: What was set in it by key.
    entries: dict[Any, Any] | None = None

    @property
    def path(self) -> str:
        return self.function.path if type(self.function) is Global else ""


class Persistent(Struct, eq=False):
    id: Any


class Stored(Struct, eq=False):
    """Bytes, or UTF-8 text, left in the file."""

    record: Record
    text: bool = False


def _hashes_safely(key: Any, depth: int = 0) -> bool:
    """Hashing a deep tuple overflows the C stack, a doubled one takes for ever, and huge integers can all collide."""
    if type(key) is tuple:
        return depth < 3 and len(key) <= 16 and all(_hashes_safely(item, depth + 1) for item in key)
    return -(1 << 64) < key < 1 << 64 if type(key) is int else type(key) not in (list, dict)


def _set_items(target: Any, flat: list[Any]) -> None:
    if type(target) is Call:
        target.entries = target = {} if target.entries is None else target.entries
    keys = flat[::2]
    if not _SAFE_KEYS.issuperset(map(type, keys)):
        keys = [key if _hashes_safely(key) else Call(Global("key"), (key,)) for key in keys]
    expected = len(target) + len(keys)
    dict.update(target, zip(keys, flat[1::2], strict=True))
    if len(target) != expected:
        raise ValueError("a dict has the same key twice")


def _append(target: Any, items: list[Any]) -> None:
    if type(target) is Call:
        target.items = target = [] if target.items is None else target.items
    list.extend(target, items)


def _build(state: Any, target: Any) -> None:
    if type(target) is not Call:
        raise ValueError("a state is given to something that the pickle did not make")
    target.state = state


def _remember(memo: _Memo, index: int, value: Any) -> _Memo:
    if type(memo) is list:
        if index == len(memo):
            memo.append(value)
            return memo
        memo = dict(enumerate(memo))
    memo[index] = value
    return memo


def _text_index(cursor: Cursor) -> int:
    if not (digits := cursor.line()[:19].strip()).isdigit():
        raise ValueError("an index of the memo is no number")
    return int(digits)


def _global(module: str, name: str) -> Global:
    if type(module) is not str or type(name) is not str or len(module) + len(name) > 4096:
        raise ValueError("a class has no proper name")
    return Global(f"{_OLD_MODULES.get(module, module)}.{name}")


class Unpickler:
    """Reads pickles one after another from a cursor."""

    def __init__(self, cursor: Cursor, trailers: Mapping[str, Callable[[Call, Cursor], int]] | None = None) -> None:
        """By a class's path, `trailers` step over raw bytes that follow an object's state, and say how many."""
        self._cursor, self._trailers = cursor, trailers
        #: Every persistent id met so far.
        self.persistent: list[Persistent] = []
        #: Bytes that were located and not read.
        self.stored_bytes = 0

    def load(self) -> Any:
        """The opcodes that tensors are made of come first, most frequent foremost: a million may pass through here."""
        cursor, persistent = self._cursor, self.persistent
        stack: list[Any] = []
        marks: list[list[Any]] = []
        ordered: list[Any] = []
        memo: _Memo = ordered
        u32, u16, put = _THEN_U32.unpack_from, _THEN_U16.unpack_from, _THEN_INDEX.unpack_from
        data, at, safe = cursor.data, cursor.at, -1
        while True:
            if at > safe:
                cursor.at = at
                cursor.ensure(_LOOKAHEAD)
                data, at = cursor.data, cursor.at
                safe = len(data) - (_LOOKAHEAD if cursor.base + len(data) < cursor.size else 1)
                if at >= len(data):
                    raise cursor.file.corrupt("its pickle has no end, so it may be cut short")
            op = data[at]
            # These four are over half of all opcodes, so the one after them follows in the same turn.
            if op == 0x72:  # LONG_BINPUT
                index, op = put(data, at)
                if index == len(memo) and memo is ordered:
                    ordered.append(stack[-1])
                else:
                    memo = _remember(memo, index, stack[-1])
                at += 5
            elif op == 0x94:  # MEMOIZE
                memo = _remember(memo, len(memo), stack[-1])
                op = data[at := at + 1]
            while op == 0x68 and at <= safe:  # BINGET
                stack.append(memo[data[at + 1]])
                op = data[at := at + 2]
            while op == 0x4B and at <= safe:  # BININT1
                stack.append(data[at + 1])
                op = data[at := at + 2]
            if op == 0x28:  # MARK
                marks.append(stack)
                stack = []
                at += 1
            elif op == 0x74:  # TUPLE
                marked, stack = stack, marks.pop()
                stack.append(tuple(marked))
                at += 1
            elif op == 0x86:  # TUPLE2
                last = stack.pop()
                stack.append((stack.pop(), last))
                at += 1
            elif op == 0x58 and (stop := at + 5 + u32(data, at)[0]) < at + _SHORT_TEXT:  # BINUNICODE
                stack.append(data[at + 5 : stop].decode("utf-8", "surrogatepass"))
                at = stop
            elif op == 0x52 or op == 0x81:  # REDUCE, NEWOBJ
                args = stack.pop()
                stack.append(Call(stack.pop(), args))
                at += 1
            elif op == 0x4D:  # BININT2
                stack.append(u16(data, at)[0])
                at += 3
            elif op == 0x89:  # NEWFALSE
                stack.append(False)
                at += 1
            elif op == 0x29:  # EMPTY_TUPLE
                stack.append(())
                at += 1
            elif op == 0x51:  # BINPERSID
                stack.append(reference := Persistent(stack.pop()))
                persistent.append(reference)
                at += 1
            elif op == 0x85:  # TUPLE1
                stack.append((stack.pop(),))
                at += 1
            elif op in (0x72, 0x94, 0x68, 0x4B):
                continue
            elif op == 0x71:  # BINPUT
                memo = _remember(memo, data[at + 1], stack[-1])
                at += 2
            elif op == 0x6A:  # LONG_BINGET
                stack.append(memo[u32(data, at)[0]])
                at += 5
            elif op == 0x87:  # TUPLE3
                stack[-3:] = [(stack[-3], stack[-2], stack[-1])]
                at += 1
            elif op == 0x8C:  # SHORT_BINUNICODE
                stop = at + 2 + data[at + 1]
                stack.append(data[at + 2 : stop].decode("utf-8", "surrogatepass"))
                at = stop
            elif op in _CONSTANTS:
                stack.append(_CONSTANTS[op]())
                at += 1
            elif op == 0x62:  # BUILD
                _build(stack.pop(), stack[-1])
                at += 1
                if self._trailers and (trailer := self._trailers.get(stack[-1].path)):
                    cursor.at = at
                    self.stored_bytes += trailer(stack[-1], cursor)
                    at, safe = cursor.at, -1
            elif op in _AFTER_MARK:
                marked, stack = stack, marks.pop()
                _close_mark(chr(op), marked, stack)
                at += 1
            elif op == 0x2E:  # STOP
                cursor.at = at + 1
                if marks or len(stack) != 1:
                    raise ValueError("the pickle stops with values left over")
                return stack[0]
            else:
                cursor.at = at + 1
                if op == 0x70:  # PUT
                    memo = _remember(memo, _text_index(cursor), stack[-1])
                else:
                    self._rare(chr(op), stack, memo)
                if cursor.data is not data:
                    data, safe = cursor.data, -1
                at = cursor.at

    def _rare(self, op: str, stack: list[Any], memo: _Memo) -> None:
        cursor = self._cursor
        if op in _COUNTED:
            width, kind = _COUNTED[op]
            stack.append(self._counted(int.from_bytes(cursor.take(width), "little"), kind))
        elif op == "J":
            stack.append(cursor.unpack(_I32)[0])
        elif op == "G":
            stack.append(cursor.unpack(_DOUBLE)[0])
        elif op == "a":
            _append(stack[-2], [stack.pop()])
        elif op == "s":
            _set_items(stack[-3], [stack.pop(-2), stack.pop()])
        elif op in _LINES:
            stack.append(_LINES[op](cursor.line()))
        elif op == "c":
            stack.append(_global(cursor.line().decode(), cursor.line().decode()))
        elif op == "\x93":  # STACK_GLOBAL
            stack.append(_global(stack.pop(-2), stack.pop()))
        elif op == "\x92":  # NEWOBJ_EX
            keywords, args = stack.pop(), stack.pop()
            stack[-1] = Call(stack[-1], (*args, keywords))
        elif op == "P":
            stack.append(Persistent(cursor.line().decode()))
            self.persistent.append(stack[-1])
        elif op == "g":
            stack.append(memo[_text_index(cursor)])
        elif op == "0":
            stack.pop()
        elif op == "2":
            stack.append(stack[-1])
        elif op in _IGNORED:
            cursor.take(_IGNORED[op])
        elif op == "\x97":
            raise cursor.file.unsupported(
                "a pickle whose buffers are kept outside it", "Save it without buffer_callback."
            )
        else:
            raise ValueError(f"the pickle has an unknown opcode 0x{ord(op):02x} at byte {cursor.position - 1:,}")

    def _counted(self, size: int, kind: str) -> Any:
        cursor = self._cursor
        if kind != "int" and size >= (_LONG_TEXT if kind == "text" else _LONG_BYTES):
            self.stored_bytes += size
            return Stored(Record(cursor.file.blob, cursor.skip(size), size), kind == "text")
        data = cursor.take(size)
        if kind == "int":
            return int.from_bytes(data, "little", signed=True)
        return data if kind == "bytes" else data.decode("utf-8" if kind == "text" else "latin-1", "surrogatepass")


def _close_mark(op: str, marked: list[Any], stack: list[Any]) -> None:
    if op == "d":
        stack.append({})
    if op in "ud":
        _set_items(stack[-1], marked)
    elif op in "e\x90":
        _append(stack[-1], marked)
    elif op in "l\x91":
        stack.append(marked)
    elif op == "o":
        stack.append(Call(marked[0], tuple(marked[1:])))


#: SETITEMS, DICT, APPENDS, ADDITEMS, LIST, FROZENSET, OBJ, POP_MARK. Sets become lists, so nothing is hashed.
_AFTER_MARK = frozenset(b"ude\x90l\x91o1")
#: NONE, NEWTRUE, EMPTY_DICT, EMPTY_LIST, EMPTY_SET.
_CONSTANTS: dict[int, Any] = {0x4E: type(None), 0x88: lambda: True, 0x7D: dict, 0x5D: list, 0x8F: list}
#: The width of the length, and what follows it. Python 2's "str" may be text or an array's bytes.
_COUNTED = {
    "X": (4, "text"), "\x8d": (8, "text"), "U": (1, "str"), "T": (4, "str"),
    "C": (1, "bytes"), "B": (4, "bytes"), "\x8e": (8, "bytes"), "\x96": (8, "bytes"),
    "\x8a": (1, "int"), "\x8b": (4, "int"),
}  # fmt: skip
#: Protocol 0's values, each a line of text.
_LINES: dict[str, Any] = {
    "I": lambda line: line == b"01" if line in (b"00", b"01") else int(line),
    "L": lambda line: int(line.removesuffix(b"L")),
    "F": float,
    "S": lambda line: codecs.escape_decode(line[1:-1])[0].decode("latin-1"),
    "V": lambda line: line.decode("raw-unicode-escape"),
}
#: PROTO, FRAME and READONLY_BUFFER, with the bytes that follow them.
_IGNORED = {"\x80": 1, "\x95": _U64.size, "\x98": 0}
