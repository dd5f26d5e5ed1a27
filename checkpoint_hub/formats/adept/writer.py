"""Writes Adept's typed layout."""

import struct
from typing import Any

from checkpoint_hub.engine.contents import Contents
from checkpoint_hub.formats.adept.reader import DTYPES, TYPED_VALUE
from checkpoint_hub.formats.signatures import ADEPT_BLOCK
from checkpoint_hub.formats.writers import Writer
from checkpoint_hub.model.errors import UnsupportedTensorError
from checkpoint_hub.model.info import TensorInfo
from checkpoint_hub.storage.sink import Sink


class AdeptWriter(Writer):
    dtypes = DTYPES

    def objection(self, info: TensorInfo) -> str | None:
        return None if info.shape and info.size else f"it has shape {info.shape}, and Adept has no 0-d or empty tensors"

    def prepare(self, contents: Contents, target: str) -> dict[str, Any]:
        if not contents.infos:
            raise UnsupportedTensorError(f"Cannot write {target}: Adept opens no file without tensors. Give it one.")
        return {}

    def write(self, contents: Contents, sink: Sink) -> None:
        for info, pieces in contents.payloads(contents.infos):
            name, rank = info.name.encode(), len(info.shape)
            sizes = struct.pack(f"<{rank + 1}Q", *info.shape, info.nbytes)
            head = name + TYPED_VALUE.pack(DTYPES.index(info.dtype), rank) + sizes
            sink.write(ADEPT_BLOCK.pack(ADEPT_BLOCK.size + len(head) + info.nbytes, len(name)) + head)
            sink.write_all(pieces)
