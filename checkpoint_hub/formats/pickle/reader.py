"""Plain pickles, with the conventions of MegEngine, Paddle, joblib and Keras."""

from collections.abc import Iterator
from typing import Any

from checkpoint_hub.formats._common.cursor import Cursor
from checkpoint_hub.formats._common.flatten import Children, Plain
from checkpoint_hub.formats._common.numpy_layout import NoArray
from checkpoint_hub.formats._common.pickled.arrays import numpy_function
from checkpoint_hub.formats._common.pickled.machine import Call, Unpickler
from checkpoint_hub.formats._common.pickled.objects import Meaning, PickledObjects
from checkpoint_hub.formats._common.pickled.values import as_dict, as_shape, attributes, short_name
from checkpoint_hub.formats._common.runs import joined_runs
from checkpoint_hub.formats.backend import Context
from checkpoint_hub.formats.pickle.joblib import TRAILERS
from checkpoint_hub.model.catalog import Catalog
from checkpoint_hub.model.locations import Location

_PADDLE_NAMES, _PADDLE_SPLITS = "StructuredToParameterName@@", "UnpackBigParamInfor@@"
_MEGENGINE_TENSORS = ("Tensor", "Parameter", "Buffer")
#: A module's list of child names; the copy of its tensors that tracing leaves on it; a traced module's graphs.
_MEGENGINE_BOOKKEEPING = ("_modules", "_m_dump_modulestate", "argdef_graph_map", "argdef_outdef_map")


def _is_array(value: Any) -> bool:
    return type(value) is Call and numpy_function(value) in ("_reconstruct", "_frombuffer")


class _Objects(PickledObjects):
    def call(self, call: Call) -> Meaning:
        path, state = call.path, attributes(call)
        if path.startswith("megengine.") and short_name(call.function) in _MEGENGINE_TENSORS:
            return self.interpret(call.args[0] if call.args else state["data"])
        if path == "megengine.traced_module.serialization._ModuleState":
            return Children(self._megengine_module(as_dict(state["state"])))
        if type(state.get("_modules")) is list or "argdef_graph_map" in state:
            return Children(self._megengine_module(state))
        # Paddle saves a tensor as a call of `tuple` on its internal name and its array.
        if (
            path == "builtins.tuple"
            and call.args
            and type(pair := call.args[0]) is tuple
            and len(pair) == 2
            and _is_array(pair[1])
        ):
            return self.paddle_tensor(pair[1])
        if path == "builtins.eval" and _is_array(array := as_dict(call.args[-1]).get("data")):
            return self.paddle_tensor(array)
        if type(call.function) is Call and call.function.args[1:] == ("_unpickle_model",):
            return Children(self._keras_model(call.args[0].state[0]))
        return super().call(call)

    def _keras_model(self, data: Any) -> Iterator[tuple[str, Meaning | NoArray]]:
        """Keras pickles a model as a whole `.keras` file."""
        inner = self.embedded(data)
        yield from inner.tensors.items()
        yield from ((name, Plain(value)) for name, value in inner.metadata.items())
        yield from ((name, NoArray(reason)) for name, reason in inner.skipped.items())

    def paddle_tensor(self, array: Any) -> Meaning:
        """numpy has no bfloat16, so Paddle, which has no uint16, writes that."""
        usual, self.uint16_as = self.uint16_as, "bfloat16"
        try:
            return self.interpret(array)
        finally:
            self.uint16_as = usual

    def _megengine_module(self, state: dict[Any, Any]) -> Iterator[tuple[Any, Any]]:
        yield from ((key, value) for key, value in state.items() if key not in _MEGENGINE_BOOKKEEPING)
        if "argdef_graph_map" in state:
            yield "CONSTANTS", {f"c{at}": value for at, value in enumerate(_graph_constants(state["argdef_graph_map"]))}


def _graph_constants(graphs: Any) -> Iterator[Any]:
    """Tensors that were made inside `forward` exist only in the traced graph."""
    for graph in as_dict(graphs).values():
        for expression in attributes(graph).get("_exprs", ()):
            value = attributes(expression).get("value")
            if (
                type(value) is Call
                and short_name(expression.function) == "Constant"
                and short_name(value.function) in _MEGENGINE_TENSORS
            ):
                yield value


def _paddle_state(entries: dict[Any, Any], objects: _Objects) -> dict[Any, Any]:
    objects.uint16_as = "bfloat16"
    state = {key: value for key, value in entries.items() if key not in (_PADDLE_NAMES, _PADDLE_SPLITS)}
    # Protocols 2 and 3 cannot hold 4 GiB in one piece, so Paddle splits such arrays.
    for name, split in as_dict(entries.get(_PADDLE_SPLITS)).items():
        runs = [
            run
            for key in split["slices"]
            if isinstance(run := objects.interpret(state.pop(str.__str__(key))), Location)
        ]
        state[name] = joined_runs(as_shape(split["OriginShape"]), runs)
    return state


def describe(file: Context) -> Catalog:
    cursor, catalog = Cursor(file), Catalog()
    unpickler, objects = Unpickler(cursor, TRAILERS), _Objects(file, catalog)
    root = unpickler.load()
    if any(type(reference.id) is tuple and reference.id[:1] == ("storage",) for reference in unpickler.persistent):
        advice = "Open the original file, or zip this file's folder again."
        raise file.unsupported("the index from inside a torch file that was unzipped", advice)
    if {_PADDLE_NAMES, _PADDLE_SPLITS} & as_dict(root).keys():
        root = _paddle_state(as_dict(root), objects)
    objects.flatten(root, cursor.position - unpickler.stored_bytes)
    catalog.skip_rest(file.size - cursor.position)
    return catalog
