"""Friendly names from the object graph."""

import re
from collections import Counter
from collections.abc import Collection

from checkpoint_hub.formats._messages.tensorflow_pb2 import ObjectGraph
from checkpoint_hub.formats.backend import Context
from checkpoint_hub.model.errors import CheckpointNotFoundError
from checkpoint_hub.model.locations import Location

OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
VARIABLE_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"
_UNNAMED = re.compile(r"(.*/)?(Variable(_\d+)?)?")


def _path(key: str) -> str:
    """The route to a variable, with TensorFlow's markers dropped and its escapes undone."""
    route = re.sub(r"/\.(OPTIMIZER_SLOT|ATTRIBUTES)/", "/", key.removesuffix(VARIABLE_SUFFIX))
    return re.sub(r"\.[.S]", lambda escape: "." if escape[0] == ".." else "/", route)


def labels(file: Context, graph: Location, keys: Collection[str]) -> dict[str, str]:
    """A variable's own name where it has one that no other has; otherwise its route. No two are equal."""
    try:
        nodes = ObjectGraph.FromString(file.read_arrays([graph])[0].item()).nodes
        own = {attribute.checkpoint_key: attribute.full_name for node in nodes for attribute in node.attributes}
    except CheckpointNotFoundError:  # The graph is in a data shard, and routes need only the index.
        own = {}
    uses = Counter(own.values())
    chosen = {
        key: name if uses[name := own.get(key, "")] == 1 and not _UNNAMED.fullmatch(name) else _path(key)
        for key in keys
    }
    for fallback in (_path, str):
        uses = Counter(chosen.values())
        chosen = {key: label if uses[label] == 1 else fallback(key) for key, label in chosen.items()}
    return chosen
