"""The object graph, by whose edges `tf.train.Checkpoint` finds each variable."""

import posixpath
import re
from collections.abc import Mapping
from typing import Any

from checkpoint_hub.formats._common.wire import varint
from checkpoint_hub.formats._messages.tensorflow_pb2 import BundleEntry, BundleHeader, ObjectGraph
from checkpoint_hub.formats.backend import Context
from checkpoint_hub.formats.tensorflow.bundle import data_file, string_checksums
from checkpoint_hub.formats.tensorflow.labels import OBJECT_GRAPH, VARIABLE_SUFFIX
from checkpoint_hub.formats.tensorflow.table import U32, Table
from checkpoint_hub.model.errors import parsing
from checkpoint_hub.storage.checksums import mismatch

ATTRIBUTES, _SLOT = "/.ATTRIBUTES/", "/.OPTIMIZER_SLOT/"
#: These objects store their attribute under longer keys: a hash table's two halves, and an iterator's state.
_KEY_ENDINGS = re.compile(r"(?<=^table)-(keys|values)$|(?<=^ITERATOR)_STATE$")


def stored_graph(index: Context) -> bytes | None:
    """A bundle's own graph. Unlike the keys, it has every route to a variable, and restoring may need any of them."""
    with parsing(index.name, "its object graph"):
        table = Table(index).items()
        if OBJECT_GRAPH.encode() not in table:
            return None
        header, entry = BundleHeader.FromString(table[b""]), BundleEntry.FromString(table[OBJECT_GRAPH.encode()])
        prefix = posixpath.basename(index.path).removesuffix(".index")
        shard = index.companion(data_file(prefix, entry.shard_id, header.num_shards))
        stored = shard.read(entry.offset, entry.size)
        graph = stored[varint(stored, 0)[1] + U32.size :]
    if index.verify and string_checksums([len(graph)], graph, "<>"[header.endianness == 1])[1] != entry.crc32c:
        raise mismatch(shard.name, "its object graph", "crc32c")
    return graph


def graph_key(name: str) -> str:
    """The key of a variable that lies at `name`, in which both `.` and `/` lead to a child."""
    return name if ATTRIBUTES in name else name.replace(".", "/") + VARIABLE_SUFFIX


def _unescaped(part: str) -> str:
    return part.replace("..", "\0").replace(".S", "/").replace("\0", ".")


def graph_of(keys: Mapping[str, str]) -> bytes:
    """A tree with a route to each key. `keys` goes by the tensors' own names, which become the variables'."""
    graph, ids = ObjectGraph(), {"": 0}
    graph.nodes.add()

    def node_id(path: str) -> int:
        if path not in ids:
            variable, is_slot, route = path.rpartition(_SLOT)
            parent, _, last = route.rpartition("/")
            owner: Any = graph.nodes[node_id(parent)]
            original = node_id(variable) if is_slot else 0
            ids[path] = len(graph.nodes)
            graph.nodes.add()
            if is_slot:
                owner.slot_variables.add(
                    original_variable_node_id=original, slot_name=_unescaped(last), slot_variable_node_id=ids[path]
                )
            else:
                owner.children.add(node_id=ids[path], local_name=_unescaped(last))
        return ids[path]

    for name, key in keys.items():
        path, _, stored = key.rpartition(ATTRIBUTES)
        attribute, attributes = _KEY_ENDINGS.sub("", stored), graph.nodes[node_id(path)].attributes
        if all(other.name != attribute for other in attributes):
            full_name = "" if name == key else name
            attributes.add(name=attribute, full_name=full_name, checkpoint_key=path + ATTRIBUTES + attribute)
    return graph.SerializeToString()
