"""A version 1 dump whose outputs are its tensors. Unlike version 2, it streams, and may pass 2 GiB."""

from collections.abc import Sequence
from typing import Any

from flatbuffers import Builder  # type: ignore[import-untyped]
from xxhash import xxh64_intdigest

from checkpoint_hub.engine.contents import Contents
from checkpoint_hub.formats._common.numpy_writer import megengine_scale_type
from checkpoint_hub.formats.megengine.dtypes import DTYPES
from checkpoint_hub.formats.megengine.dump import HASH_SEED, TENSOR_DTYPE, TENSOR_NAME, TENSOR_SHAPE, V1_HEADERS
from checkpoint_hub.formats.megengine.operators import TYPE_SEED
from checkpoint_hub.model.info import TensorInfo
from checkpoint_hub.storage.sink import Sink

#: The reader's table has the plain type of each dtype first.
CODES = {kind.dtype: code for code, kind in reversed(DTYPES.items())}
MOST_AXES, LARGEST_TENSOR = 7, 0xFFFFFFFF
_CODES_BY_NAME = {kind.name: code for code, kind in DTYPES.items()}
_MAGIC, _IDENTIFIER = b"MGBC", b"mgb1"
#: Release 1.13.0, the one that these files are tested with.
_WRITER_VERSION = 101300
#: MegEngine merges equal ImmutableTensors as it loads them, and all but one of their names would be lost.
_OPERATOR = xxh64_intdigest(b"SharedDeviceTensor\0", TYPE_SEED)
_ANY_DEVICE = "xpux:0"


def _table(builder: Any, *fields: tuple[int, str, Any]) -> int:
    """Each field is an id, the builder's name for its type, and a value. "Ref" stands for what was built before."""
    builder.StartObject(1 + max(field for field, _, _ in fields))
    for field, kind, value in fields:
        getattr(builder, f"Prepend{'UOffsetTRelative' if kind == 'Ref' else kind}Slot")(field, value, 0)
    return int(builder.EndObject())


def _vector(builder: Any, items: Sequence[int], kind: str = "UOffsetTRelative", per_item: int = 1) -> int:
    builder.StartVector(4 * per_item, len(items) // per_item, 4)
    for item in reversed(items):
        getattr(builder, f"Prepend{kind}")(item)
    return int(builder.EndVector())


def _dtype(builder: Any, info: TensorInfo) -> int:
    how, scale_type = info.quantization, megengine_scale_type(info)
    if how is None or scale_type is None:
        return _table(builder, (0, "Int8", CODES[info.dtype]))
    parameters = _table(builder, (0, "Float32", how.scale), (1, "Uint8", how.zero_point))
    return _table(builder, (0, "Int8", _CODES_BY_NAME[scale_type]), (1, "Uint8", 1), (2, "Ref", parameters))


def _operator(builder: Any, info: TensorInfo, device: int) -> int:
    name = builder.CreateString(info.name)
    tensor = _table(
        builder,
        (TENSOR_NAME, "Ref", name),
        (TENSOR_SHAPE, "Ref", _vector(builder, info.shape, "Uint32")),
        (2, "Ref", device),
        (TENSOR_DTYPE, "Ref", _dtype(builder, info)),
        (4, "Uint32", info.nbytes),
    )
    output_names, tensors = _vector(builder, [name]), _vector(builder, [tensor])
    return _table(builder, (0, "Uint64", _OPERATOR), (5, "Ref", output_names), (7, "Ref", tensors), (12, "Ref", name))


def _graph(infos: Sequence[TensorInfo]) -> bytes:
    builder = Builder()
    device = _table(builder, (0, "Ref", builder.CreateString(_ANY_DEVICE)))
    operators = _vector(builder, [_operator(builder, info, device) for info in infos])
    # Pairs of a variable's index and its original id.
    outputs = _vector(builder, [at for at in range(len(infos)) for _ in range(2)], "Uint32", per_item=2)
    # The buffer grows backwards, so this is all from the outputs to its end.
    content_hash = xxh64_intdigest(bytes(builder.Bytes[builder.Head() :]), HASH_SEED) or 1
    counts = (0, "Uint32", _WRITER_VERSION), (2, "Uint32", len(infos))
    root = _table(builder, (1, "Uint64", content_hash), *counts, (3, "Ref", operators), (4, "Ref", outputs))
    builder.FinishSizePrefixed(root, _IDENTIFIER)
    return bytes(builder.Output())


def write_constants(contents: Contents, sink: Sink) -> None:
    header = V1_HEADERS[_MAGIC].pack(sum(info.nbytes for info in contents.infos))
    sink.write(_MAGIC + header[len(_MAGIC) :])
    for _, pieces in contents.payloads(contents.infos):
        sink.write_all(pieces)
    sink.write(_graph(contents.infos))
