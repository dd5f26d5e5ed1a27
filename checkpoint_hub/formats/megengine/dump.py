"""One graph of a dump, in either version, as the same few lists."""

import struct
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

from checkpoint_hub.formats.backend import Context
from checkpoint_hub.formats.megengine.flatbuffer import U32, Buffer, Table
from checkpoint_hub.formats.megengine.operators import plain_type, type_of, usual_outputs
from checkpoint_hub.model.info import Operator, Output
from checkpoint_hub.model.locations import Record

#: By magic, the rest of the header: it ends with the length of the tensor area.
V1_HEADERS = {b"MGBS": struct.Struct("<8xQ"), b"MGBC": struct.Struct("<16xQ")}
HASH_SEED = 0x4B4E74B36B5D11
#: The parameter type of Host2DeviceCopy.
_INPUT_TAG = 63
#: Fields that a Tensor table has in both versions.
TENSOR_NAME, TENSOR_SHAPE, TENSOR_DTYPE = 0, 1, 3


class StoredTensor(NamedTuple):
    operator: int
    #: Empty where the file has none.
    name: str
    table: Table
    record: Record
    is_input: bool


class Dump(ABC):
    buffer: Buffer

    @abstractmethod
    def tensors(self) -> Iterator[StoredTensor]: ...

    @abstractmethod
    def structure(self) -> tuple[list[Operator], list[Output]]: ...

    @abstractmethod
    def metadata(self) -> dict[str, Any]: ...

    def _options(self, table: Table | None, user_info: int, options: int) -> dict[str, Any]:
        found = {"writer_version": self.buffer.root.number(0)}
        if table and table.number(0, "?"):
            found |= {
                "graph_modified": table.number(1, "?"),
                "optimize_options": table.number(options, "Q"),
                "user_info": table.raw(user_info),
            }
        return found


class DumpV1(Dump):
    """The tensors' bytes lie before the buffer, back to back in the order of the operators."""

    def __init__(self, file: Context, start: int, magic: bytes) -> None:
        header = V1_HEADERS[magic]
        self._file, self.magic, self.data_start = file, magic, start + header.size
        self.buffer = Buffer(file, self.data_start + header.unpack(file.read(start, header.size))[0], b"mgb1")
        self.buffer.prefetch([(self.buffer.start, self.buffer.stop)])
        self._operators = self.buffer.root.tables(3)

    def tensors(self) -> Iterator[StoredTensor]:
        position = self.data_start
        for index, operator in enumerate(self._operators):
            tables = operator.tables(7)
            names = operator.texts(5) if tables else []
            for at, table in enumerate(tables):
                size, skipped = table.number(4), table.number(5)
                name = (
                    table.text(TENSOR_NAME)
                    or "".join(names[at : at + 1])
                    or (operator.text(12) if len(tables) == 1 else "")
                )
                record = self._file.record(position + skipped, size - skipped)
                yield StoredTensor(index, name, table, record, operator.number(1, "B") == _INPUT_TAG)
                position += size
        if position != self.buffer.start:
            raise self._file.corrupt("the sizes of its tensors do not add up to its tensor area")

    def structure(self) -> tuple[list[Operator], list[Output]]:
        operators, named, variables = [], [], 0
        names: dict[int, str] = {}
        for table in self._operators:
            kind, inputs, own = type_of(table.number(0, "Q")), table.numbers(3), table.texts(5)
            count = len(own) or table.vector(7, U32.size)[1] or usual_outputs(kind, len(inputs))
            names.update(enumerate(own, variables))
            named += [own] * bool(own)
            operators.append(
                Operator(kind, table.text(12), inputs, tuple(range(variables, variables := variables + count)))
            )
        numbers = self.buffer.root.numbers(4, per_item=2)
        wanted = sorted(set(numbers[::2]))
        # Counting outputs can go wrong with an unknown operator; where only the outputs are named, it is not needed.
        if len(named) == len(wanted) and all(len(own) == 1 for own in named):
            names = {variable: own[0] for variable, own in zip(wanted, named, strict=True)}
        elif not names.keys() >= set(wanted):
            names = {}
        return operators, [
            Output(names.get(index, f"var{index}"), index, original)
            for index, original in zip(numbers[::2], numbers[1::2], strict=True)
        ]

    def content_hash(self) -> int:
        """It covers the description of the graph, from the list of outputs on, and not the weights."""
        from xxhash import xxh64_intdigest

        start = self.buffer.root.target(4) or self.buffer.stop
        return xxh64_intdigest(self.buffer.read(start, self.buffer.stop - start), HASH_SEED) or 1

    def metadata(self) -> dict[str, Any]:
        stored = self.buffer.root.number(1, "Q")
        matches = stored == self.content_hash()
        # MegEngine never checks it, and tools that edit a graph leave it as it was.
        if not matches and self._file.verify:
            warnings.warn(
                f"{self._file.name}: the graph does not match its content hash. It was edited or is damaged.",
                stacklevel=1,
            )
        hashes = {"version": 1, "content_hash": f"{stored:016x}", "content_hash_matches": matches}
        return hashes | self._options(self.buffer.root.table(5), user_info=2, options=3)


class DumpV2(Dump):
    """The descriptions lie between the weights. The vectors at the front say where, so two rounds get them."""

    def __init__(self, file: Context, start: int) -> None:
        self._file = file
        self.buffer = buffer = Buffer(file, start, b"mgv2")
        self._operators, self._variables = buffer.root.tables(2), buffer.root.tables(3)
        around = [(table.position - 128, table.position + 1024) for table in (*self._operators, *self._variables)]
        buffer.prefetch([*around, (buffer.stop - 1024, buffer.stop)])
        self._tensors = [operator.tables(11) for operator in self._operators]
        buffer.prefetch((table.position - 128, table.position + 512) for tables in self._tensors for table in tables)

    def _variable_name(self, index: int) -> str:
        return self._variables[index].text(0) if index < len(self._variables) else ""

    def tensors(self) -> Iterator[StoredTensor]:
        for index, (operator, tables) in enumerate(zip(self._operators, self._tensors, strict=True)):
            outputs = operator.numbers(8) if tables else ()
            for at, table in enumerate(tables):
                name = table.text(TENSOR_NAME) or "".join(map(self._variable_name, outputs[at : at + 1]))
                name = name or (operator.text(2) if len(tables) == 1 else "")
                yield StoredTensor(
                    index, name, table, self._file.record(*table.vector(6)), operator.number(3, "B") == _INPUT_TAG
                )

    def structure(self) -> tuple[list[Operator], list[Output]]:
        operators = [
            Operator(
                plain_type(table.text(0)) or type_of(table.number(1, "Q")),
                table.text(2),
                table.numbers(7),
                table.numbers(8),
            )
            for table in self._operators
        ]
        pairs = [(table.number(0), table.number(1)) for table in self.buffer.root.tables(4)]
        outputs = [Output(self._variable_name(index) or f"var{index}", index, original) for index, original in pairs]
        by_original = {output.original_id: output for output in outputs}
        aliases = [(table.text(1), by_original[table.number(0)]) for table in self.buffer.root.tables(5)]
        return operators, [
            Output(name, output.id, output.original_id, output.name) for name, output in aliases
        ] or outputs

    def metadata(self) -> dict[str, Any]:
        return {"version": 2} | self._options(self.buffer.root.table(7), user_info=3, options=2)


def dumps(file: Context) -> Iterator[tuple[Dump, int | None]]:
    """Each graph of a file. With the graphs that only hold test data comes the number of their case."""
    start, cases = (12, range(U32.unpack_from(file.head, 8)[0])) if file.head.startswith(b"mgbtest0") else (0, range(0))
    position = -1  # The model comes before case 0.
    while start < file.size or position < len(cases):
        magic = file.read(start, 4)
        dump = (
            DumpV1(file, start, magic)
            if magic in V1_HEADERS and file.read(start + 8, 4) != b"mgv2"
            else DumpV2(file, start)
        )
        yield dump, position if position in cases else None
        start, position = dump.buffer.stop, position + 1
