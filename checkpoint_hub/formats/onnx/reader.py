"""An ONNX model's initializers, constants and graphs."""

import struct
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from checkpoint_hub.formats._common.numpy_layout import NoArray
from checkpoint_hub.formats._common.wire import text
from checkpoint_hub.formats._messages import onnx_pb2 as messages
from checkpoint_hub.formats.backend import Context
from checkpoint_hub.formats.onnx.outline import outline
from checkpoint_hub.formats.onnx.tensors import DTYPES, location_of, sparse_location
from checkpoint_hub.model.catalog import Catalog
from checkpoint_hub.model.errors import parsing
from checkpoint_hub.model.info import Graph, Operator, Output, TensorInfo
from checkpoint_hub.model.locations import Location

_FLOAT, _INT64, _STRING = 1, 7, 8


def _tensor_of(values: Sequence[Any], dims: list[int], kind: type) -> messages.Tensor:
    if kind is bytes:
        return messages.Tensor(data_type=_STRING, dims=dims, string_data=values)
    data_type, code = (_FLOAT, "f") if kind is float else (_INT64, "q")
    return messages.Tensor(data_type=data_type, dims=dims, raw_data=[struct.pack(f"<{len(values)}{code}", *values)])


def _literal(attribute: messages.Attribute) -> messages.Tensor | None:
    """A Constant node's value, where it is given as plain numbers or text."""
    choices: dict[str, tuple[Any, Any]] = {
        "value_float": (attribute.f, attribute.floats),
        "value_int": (attribute.i, attribute.ints),
        "value_string": (attribute.s, attribute.strings),
    }
    one, many = choices.get(text(attribute.name).removesuffix("s"), (None, None))
    # In a function, the value may be left to each caller.
    if many is None or attribute.ref_attr_name:
        return None
    return (
        _tensor_of(many, [len(many)], type(one)) if attribute.name.endswith(b"s") else _tensor_of([one], [], type(one))
    )


def _held_by(file: Context, node: messages.Node) -> Iterator[tuple[str, Callable[[], Location]]]:
    for attribute in node.attribute:
        constant = node.op_type == b"Constant"
        name = text(node.output[0] if constant else (node.name or b"".join(node.output[:1])) + b"." + attribute.name)
        if attribute.HasField("sparse_tensor"):
            yield name, partial(sparse_location, file, attribute.sparse_tensor)
        elif attribute.HasField("t"):
            yield name, partial(location_of, file, attribute.t)
        elif constant and (literal := _literal(attribute)):
            yield name, partial(location_of, file, literal)
        elif node.domain == b"ai.onnx.ml" and (values := attribute.floats or attribute.ints or attribute.strings):
            # Linear models and trees keep what they have learned in lists.
            yield name, partial(location_of, file, _tensor_of(values, [len(values)], type(values[0])))
        yield from ((f"{name}.{at}", partial(location_of, file, tensor)) for at, tensor in enumerate(attribute.tensors))


class _Lister:
    def __init__(self, file: Context) -> None:
        self._file, self.catalog = file, Catalog()
        self.graphs: list[Callable[[], Graph]] = []

    def _add(self, name: str, locate: Callable[[], Location]) -> str | None:
        with parsing(self._file.name, f"tensor {name!r}"):
            try:
                return self.catalog.add(name or "tensor", locate())
            except NoArray as reason:
                self.catalog.skip(name, str(reason))
                return None

    def add_graph(self, graph: messages.Graph) -> None:
        stored = {
            tensor.name: self._add(text(tensor.name), partial(location_of, self._file, tensor))
            for tensor in graph.initializer
        }
        for sparse in graph.sparse_initializer:
            name = sparse.values.name
            stored[name] = self._add(text(name), partial(sparse_location, self._file, sparse))
        held: list[list[str | None]] = []
        self.graphs.append(partial(_graph, graph, stored, held))
        held += self.add_nodes(graph.node)

    def add_nodes(self, nodes: Sequence[messages.Node]) -> list[list[str | None]]:
        held = [[self._add(*entry) for entry in _held_by(self._file, node)] for node in nodes]
        for attribute in (attribute for node in nodes for attribute in node.attribute):
            for body in (*[attribute.g] * attribute.HasField("g"), *attribute.graphs):
                self.add_graph(body)
        return held


def _graph(graph: messages.Graph, stored: dict[bytes, str | None], held: list[list[str | None]]) -> Graph:
    def described(value: messages.Value) -> TensorInfo:
        tensor = value.type.tensor_type
        shape = tuple(dim.dim_value if dim.HasField("dim_value") else -1 for dim in tensor.shape.dim)
        return TensorInfo(text(value.name), DTYPES.get(tensor.elem_type, "unknown"), shape)

    operators = [
        Operator(
            text(node.op_type),
            text(node.name),
            tuple(map(text, node.input)),
            tuple(map(text, node.output)),
            tuple(filter(None, (*own, *map(stored.get, node.input)))),
        )
        for node, own in zip(graph.node, held, strict=True)
    ]
    # Old models list their initializers among the inputs.
    inputs = [described(value) for value in graph.input if value.name not in stored]
    outputs = [Output(text(value.name), text(value.name)) for value in graph.output]
    return Graph(inputs, outputs, operators, {"name": text(graph.name)})


def describe(file: Context) -> Catalog:
    model, lister = outline(file), _Lister(file)
    if not model.HasField("graph"):
        raise file.corrupt("it has no graph, so it may be cut short")
    lister.add_graph(model.graph)
    for function in model.functions:
        defaults = messages.Node(name=function.name, attribute=function.attribute_proto)
        lister.add_nodes([*function.node, defaults])
    for training in model.training_info:
        for _, graph in training.ListFields():
            lister.add_graph(graph)
    catalog = lister.catalog
    fields = ("ir_version", "producer_name", "producer_version", "domain", "model_version", "doc_string")
    given = ((field, getattr(model, field)) for field in fields)
    catalog.metadata = {field: text(value) if type(value) is bytes else value for field, value in given if value}
    catalog.metadata |= {f"opset.{text(opset.domain) or 'ai.onnx'}": opset.version for opset in model.opset_import}
    for entry in model.metadata_props:
        catalog.note(text(entry.key), text(entry.value))
    catalog.graphs = file.lazily("its graph", lambda: [graph() for graph in lister.graphs])
    return catalog
