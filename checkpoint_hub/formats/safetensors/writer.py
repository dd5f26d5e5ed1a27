"""Writes safetensors. The format has no ties, so each name gets its own bytes."""

import json
from typing import Any

import msgspec

from checkpoint_hub.engine.contents import Contents
from checkpoint_hub.formats.safetensors.reader import DTYPES, HEADER_LENGTH, Entry
from checkpoint_hub.formats.writers import JsonIndex, Writer
from checkpoint_hub.model.dtypes import ITEMSIZE
from checkpoint_hub.model.errors import UnsupportedTensorError
from checkpoint_hub.model.info import TensorInfo
from checkpoint_hub.storage.sink import Sink

_CODES = {dtype: code for code, dtype in DTYPES.items()}
_METADATA = "__metadata__"
#: The safetensors library opens no file with a longer header.
_LONGEST_HEADER = 100_000_000


def _text(value: Any) -> str:
    """The header holds only text, so other values go in as JSON."""
    return value if isinstance(value, str) else json.dumps(value)


class SafetensorsWriter(Writer):
    dtypes = _CODES

    def objection(self, info: TensorInfo) -> str | None:
        return "the format reserves its name" if info.name == _METADATA else None

    def keeps_value(self, key: str, value: Any) -> bool:
        try:
            (key + _text(value)).encode()
        except TypeError, ValueError:
            return False
        return True

    def layout(self, name: str) -> JsonIndex:
        return JsonIndex(name)

    def write(self, contents: Contents, sink: Sink) -> dict[str, int]:
        # No gaps are allowed, so the widest elements go first to keep every tensor aligned.
        stored, ranges, end = sorted(contents.infos, key=lambda info: -ITEMSIZE[info.dtype]), {}, 0
        for info in stored:
            ranges[info.name] = end, (end := end + info.nbytes)
        header: dict[str, Any] = {}
        if contents.metadata:
            header[_METADATA] = {key: _text(value) for key, value in contents.metadata.items()}
        for info in contents.infos:
            header[info.name] = Entry(_CODES[info.dtype], info.shape, ranges[info.name])
        text = msgspec.json.encode(header)
        text += b" " * (-len(text) % 8)
        if len(text) > _LONGEST_HEADER:
            raise UnsupportedTensorError(
                f"{contents.source.details.name} needs a header of {len(text):,} bytes, more than safetensors allows. "
                "Pass a smaller max_shard_size, or keep_metadata=False."
            )
        sink.write(HEADER_LENGTH.pack(len(text)) + text)
        for _, pieces in contents.payloads(stored):
            sink.write_all(pieces)
        return JsonIndex.sizes(contents)
