"""GGUF: metadata, a table of tensors, then their aligned data."""

import posixpath
import re
import struct
from math import prod
from typing import Any

from checkpoint_hub.formats._common.cursor import Cursor
from checkpoint_hub.formats.backend import Context
from checkpoint_hub.model.catalog import Catalog
from checkpoint_hub.model.dtypes import ITEMSIZE
from checkpoint_hub.model.info import Quantization
from checkpoint_hub.model.locations import Shape, Strided
from checkpoint_hub.storage.parallel import run_all

DTYPES = {0: "float32", 1: "float16", 24: "int8", 25: "int16", 26: "int32", 27: "int64", 28: "float64", 30: "bfloat16"}
#: Name, elements in a block, bytes in a block.
BLOCK_TYPES = {
    2: ("Q4_0", 32, 18), 3: ("Q4_1", 32, 20), 6: ("Q5_0", 32, 22), 7: ("Q5_1", 32, 24), 8: ("Q8_0", 32, 34),
    9: ("Q8_1", 32, 40), 10: ("Q2_K", 256, 84), 11: ("Q3_K", 256, 110), 12: ("Q4_K", 256, 144), 13: ("Q5_K", 256, 176),
    14: ("Q6_K", 256, 210), 15: ("Q8_K", 256, 292), 16: ("IQ2_XXS", 256, 66), 17: ("IQ2_XS", 256, 74),
    18: ("IQ3_XXS", 256, 98), 19: ("IQ1_S", 256, 50), 20: ("IQ4_NL", 32, 18), 21: ("IQ3_S", 256, 110),
    22: ("IQ2_S", 256, 82), 23: ("IQ4_XS", 256, 136), 29: ("IQ1_M", 256, 56), 34: ("TQ1_0", 256, 54),
    35: ("TQ2_0", 256, 66), 39: ("MXFP4", 32, 17), 40: ("NVFP4", 64, 36), 41: ("Q1_0", 128, 18),
}  # fmt: skip
_NUMBER_CODES = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_SPLIT = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf")


class _Header:
    def __init__(self, file: Context) -> None:
        self.file, self._cursor = file, Cursor(file, 4)
        self.order = "<" if file.head[4] else ">"
        self._length = struct.Struct(f"{self.order}Q")
        if (version := self._numbers("I")[0]) not in (2, 3):
            raise file.unsupported(f"GGUF version {version}", "Convert it with a current llama.cpp.")
        tensors, values = self._numbers("Q", 2)
        file.limits.check("max_tensors", tensors, file.name, "the number of tensors")
        self.metadata = {self._text(): self._value(self._numbers("I")[0]) for _ in range(values)}
        self.tensors = [self._tensor() for _ in range(tensors)]
        self.data_start = self._cursor.position + -self._cursor.position % self.metadata.get("general.alignment", 32)

    def _numbers(self, code: str, count: int = 1) -> tuple[Any, ...]:
        data = self._cursor.take(count * struct.calcsize(code))
        return struct.unpack(f"{self.order}{count}{code}", data)

    def _text(self) -> str:
        take = self._cursor.take
        return take(self._length.unpack(take(8))[0]).decode(errors="surrogateescape")

    def _value(self, kind: int, depth: int = 0) -> Any:
        if kind != _ARRAY:
            return self._text() if kind == _STRING else self._numbers(_NUMBER_CODES[kind])[0]
        self.file.limits.check("max_depth", depth, self.file.name, "the depth of its metadata")
        (kind,), (count,) = self._numbers("I"), self._numbers("Q")
        if kind in _NUMBER_CODES:
            return list(self._numbers(_NUMBER_CODES[kind], count))
        return [self._value(kind, depth + 1) for _ in range(count)]

    def _tensor(self) -> tuple[str, Shape, int, int]:
        name, (rank,) = self._text(), self._numbers("I")
        self.file.limits.check("max_rank", rank, self.file.name, "the rank of a tensor")
        # Sizes are stored fastest first.
        return name, self._numbers("Q", rank)[::-1], self._numbers("I")[0], self._numbers("Q")[0]

    def add_tensors(self, catalog: Catalog) -> None:
        for name, shape, kind, offset in self.tensors:
            if kind in DTYPES:
                record = self.file.record(self.data_start + offset, prod(shape) * ITEMSIZE[DTYPES[kind]])
                catalog.add(name, Strided(DTYPES[kind], shape, record, big_endian=self.order == ">"))
            elif kind in BLOCK_TYPES and self.order == "<":
                label, elements, size = BLOCK_TYPES[kind]
                if shape[-1] % elements:
                    raise self.file.corrupt(f"the rows of tensor {name!r} are not whole {label} blocks")
                raw = (*shape[:-1], shape[-1] // elements * size)
                record = self.file.record(self.data_start + offset, prod(raw))
                catalog.add(name, Strided("uint8", raw, record), Quantization(None, type=label, shape=shape))
            else:
                catalog.skip(name, f"its type number {kind} is unknown, or in big-endian blocks")


def describe(file: Context) -> Catalog:
    headers = [_Header(file)]
    if (count := headers[0].metadata.get("split.count", 1)) > 1:
        own = posixpath.basename(file.path)
        split = _SPLIT.fullmatch(own)
        if not split or int(split[2]) != count:
            raise file.corrupt(
                f"it is one of {count} parts, and is not named like one (NAME-00001-of-{count:05d}.gguf)"
            )
        names = [f"{split[1]}-{part + 1:05d}-of-{split[2]}.gguf" for part in range(count)]
        parts = [file if name == own else file.companion(name) for name in names]
        headers = run_all(lambda part: headers[0] if part is file else _Header(part), parts, file.blob.waiting_threads)
    catalog = Catalog(metadata=headers[0].metadata)
    for header in headers:
        header.add_tensors(catalog)
    return catalog
