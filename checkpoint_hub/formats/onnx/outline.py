"""An ONNX model without its bulk: each large run of tensor data is replaced by a note of where it lies."""

from checkpoint_hub.formats._common.cursor import Cursor
from checkpoint_hub.formats._common.wire import FIXED_WIDTH, LENGTH_DELIMITED, delimited, varint
from checkpoint_hub.formats._messages.onnx_pb2 import Model, Place, Tensor
from checkpoint_hub.formats.backend import Context

#: For each message on the way to a tensor, the fields that lead on.
_ROUTES = {
    "model": {7: "graph", 20: "training", 25: "function"},
    "training": {1: "graph", 2: "graph"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {},
}
_DATA_FIELDS = {4, 5, 7, 9, 10, 11}
#: Anything shorter is kept as it is.
_LARGE = 2048


def _outline(cursor: Cursor, stop: int, kind: str, depth: int) -> bytes:
    cursor.file.limits.check("max_depth", depth, cursor.file.name, "the depth of its graphs")
    pieces = []
    while cursor.position < stop:
        cursor.ensure(20)
        tag, at = varint(cursor.data, cursor.at)
        number, size = tag >> 3, FIXED_WIDTH.get(tag & 7)
        if size is None:
            value, at = varint(cursor.data, at)
            size = value if tag & 7 == LENGTH_DELIMITED else 0
        head = cursor.take(at - cursor.at)
        if size >= _LARGE and number in _ROUTES[kind]:
            cursor.file.blob.check_range(cursor.position, size, "its graph")
            pieces.append(delimited(number, _outline(cursor, cursor.position + size, _ROUTES[kind][number], depth + 1)))
        elif size >= _LARGE and kind == "tensor" and number in _DATA_FIELDS:
            place = Place(field=number, offset=cursor.skip(size), size=size)
            pieces.append(delimited(Tensor.PLACE_FIELD_NUMBER, place.SerializeToString()))
        else:
            pieces += head, cursor.take(size)
    if cursor.position != stop:
        raise ValueError("a field reaches past its message")
    return b"".join(pieces)


def outline(file: Context) -> Model:
    return Model.FromString(_outline(Cursor(file), file.size, "model", 0))
