"""The tensors and graphs of a dump."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from checkpoint_hub.formats.backend import Context
from checkpoint_hub.formats.megengine.dtypes import DTYPES, location_of, read_dtype
from checkpoint_hub.formats.megengine.dump import TENSOR_DTYPE, TENSOR_SHAPE, Dump, dumps
from checkpoint_hub.model.catalog import Catalog
from checkpoint_hub.model.errors import parsing
from checkpoint_hub.model.info import Graph, TensorInfo


def add_graph(file: Context, catalog: Catalog, dump: Dump, prefix: str) -> Callable[[], Graph]:
    """List a graph's tensors now; the function gives the graph itself."""
    inputs: list[TensorInfo] = []
    held: defaultdict[int, list[str]] = defaultdict(list)
    for count, stored in enumerate(dump.tensors()):
        name, shape = prefix + (stored.name or f"const_{count}"), stored.table.numbers(TENSOR_SHAPE)
        file.limits.check("max_rank", len(shape), file.name, "the rank of a tensor")
        code, quantization = read_dtype(stored.table.table(TENSOR_DTYPE))
        kind = DTYPES.get(code)
        if stored.is_input:
            inputs.append(TensorInfo(stored.name, kind.dtype if kind else f"unknown ({code})", shape, quantization))
            if not stored.record.size:  # Otherwise it has a default value.
                continue
        if kind is None:
            catalog.skip(name, f"its dtype number {code} is not supported")
            continue
        with parsing(file.name, f"tensor {name!r}, which a plugin may have compressed or encrypted,"):
            held[stored.operator].append(catalog.add(name, location_of(kind, shape, stored.record), quantization))
    metadata = dump.metadata()

    def graph() -> Graph:
        operators, outputs = dump.structure()
        return Graph(
            inputs,
            outputs,
            [replace(op, tensors=tuple(held[at])) if at in held else op for at, op in enumerate(operators)],
            metadata,
        )

    if not catalog.metadata:
        catalog.metadata = dict(metadata)
    return graph


def describe(file: Context) -> Catalog:
    catalog = Catalog()
    graphs = [
        add_graph(file, catalog, dump, "" if case is None else f"test_case.{case}.") for dump, case in dumps(file)
    ]
    catalog.graphs = file.lazily("its graph", lambda: [graph() for graph in graphs])
    return catalog
