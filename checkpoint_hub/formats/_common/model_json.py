"""torch's ModelDef as JSON, which late PYTORCH1 files and torch 1.0's zips share. Empty lists are left out of it."""

from collections.abc import Iterator, Mapping
from typing import Any

from checkpoint_hub.formats.backend import Context
from checkpoint_hub.model.catalog import Catalog
from checkpoint_hub.model.dtypes import ITEMSIZE
from checkpoint_hub.model.locations import Record, Shape, Strided, checked_strides

DTYPES = {
    "FLOAT": "float32", "DOUBLE": "float64", "FLOAT16": "float16", "BOOL": "bool",
    "UINT8": "uint8", "INT8": "int8", "INT16": "int16", "INT32": "int32", "INT64": "int64",
}  # fmt: skip


def modules(model: Mapping[str, Any], file: Context) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Each module, with the prefix of its tensors' names. The root's own name is no part of them."""
    pending = [("", model["mainModule"])]
    while pending:
        prefix, module = pending.pop()
        file.limits.check("max_name_length", len(prefix), file.name, "the length of a name")
        yield prefix, module
        pending += ((f"{prefix}{child['name']}.", child) for child in reversed(module.get("submodules", ())))


def view(dtype: str, shape: Shape, record: Record, offset: int, strides: Shape) -> Strided:
    """`offset` counts elements."""
    return Strided(dtype, shape, record, offset * ITEMSIZE[dtype], checked_strides(shape, strides))


def add_tensor(
    catalog: Catalog, name: str, tensor: Mapping[str, Any], layout: Mapping[str, Any], record: Record
) -> None:
    """`layout` is the object that has the offset and strides."""
    if tensor["dataType"] not in DTYPES:
        catalog.skip(name, f"its dtype {tensor['dataType']!r} is unknown")
        return
    shape, strides = tuple(map(int, tensor.get("dims", ()))), tuple(map(int, layout.get("strides", ())))
    catalog.add(name, view(DTYPES[tensor["dataType"]], shape, record, int(layout.get("offset", 0)), strides))


def table_entries(
    model: Mapping[str, Any], file: Context, by_name: bool = False
) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """The names of a model's table of tensors: the parameters, then the constants, which no parameter refers to."""
    table = {tensor["name"] if by_name else str(at): tensor for at, tensor in enumerate(model.get("tensors", ()))}
    unused = dict(table)
    for prefix, module in modules(model, file):
        for parameter in module.get("parameters", ()):
            identifier = str(parameter.get("tensorId", 0))
            unused.pop(identifier, None)
            yield prefix + parameter["name"], table[identifier]
    for identifier, tensor in unused.items():
        yield f"CONSTANTS.c{identifier}", tensor
