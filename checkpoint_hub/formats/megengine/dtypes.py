"""MegEngine's element types. The low-bit ones are widened to a byte each, as MegEngine hands them out."""

from math import prod
from typing import NamedTuple

from checkpoint_hub.formats._common.decoding import dense, packed
from checkpoint_hub.formats.megengine.flatbuffer import Table
from checkpoint_hub.model.info import Quantization
from checkpoint_hub.model.locations import Location, Record, Shape, raw_bytes


class DType(NamedTuple):
    name: str
    dtype: str
    bits: int = 0
    #: What each code of a packed type means, where it is not itself.
    values: tuple[int, ...] | None = None
    #: Whether each row of the last axis starts on a new byte.
    padded_rows: bool = False


def _odd_numbers(bits: int) -> tuple[int, ...]:
    return tuple(range(1 - (1 << bits), 1 << bits, 2))


DTYPES = {
    0: DType("Float32", "float32"),
    1: DType("Uint8", "uint8"),
    2: DType("Int8", "int8"),
    3: DType("Int16", "int16"),
    4: DType("Int32", "int32"),
    5: DType("IntB1", "int8", 1, _odd_numbers(1)),
    6: DType("IntB2", "int8", 2, _odd_numbers(2)),
    7: DType("IntB4", "int8", 4, _odd_numbers(4)),
    8: DType("Byte", "uint8"),
    9: DType("Float16", "float16"),
    11: DType("Quantized8Asymm", "uint8"),
    12: DType("QuantizedS32", "int32"),
    13: DType("QuantizedS8", "int8"),
    14: DType("Quantized4Asymm", "uint8", 4, None, True),
    15: DType("QuantizedS4", "int8", 4, (*range(8), *range(-8, 0)), True),
    16: DType("QuantizedS16", "int16"),
    17: DType("BFloat16", "bfloat16"),
    18: DType("Bool", "bool"),
    19: DType("Uint16", "uint16"),
    20: DType("QuantizedS1", "int8"),
    21: DType("Complex64", "complex64"),
}


def read_dtype(table: Table | None) -> tuple[int, Quantization | None]:
    """The type's code, and its scale if it has one."""
    code = table.number(0, "b") if table else 0
    parameters = table.table(2) if table and table.number(1, "B") == 1 else None
    if parameters is None or code not in DTYPES:
        return code, None
    return code, Quantization(parameters.number(0, "f"), parameters.number(1, "B"), type=DTYPES[code].name)


def location_of(kind: DType, shape: Shape, record: Record) -> Location:
    if not kind.bits:
        return dense(kind.dtype, shape, record)
    return packed(
        kind.dtype, shape, raw_bytes(record), kind.bits, kind.values, prod(shape[:-1]) if kind.padded_rows else 1
    )
