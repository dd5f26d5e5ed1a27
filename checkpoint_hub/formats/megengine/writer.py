"""Writes a graph dump: a new one that only holds tensors, or a copy of one with other weights."""

from typing import Any

from checkpoint_hub.engine.contents import Contents
from checkpoint_hub.engine.source import TensorSource
from checkpoint_hub.formats._common.numpy_writer import megengine_scale_type
from checkpoint_hub.formats.megengine.writer_constants import CODES, LARGEST_TENSOR, MOST_AXES, write_constants
from checkpoint_hub.formats.megengine.writer_like import Template
from checkpoint_hub.formats.writers import Writer
from checkpoint_hub.model.errors import OptionError, UnsupportedTensorError
from checkpoint_hub.model.info import TensorInfo
from checkpoint_hub.storage.sink import Sink


class GraphWriter(Writer):
    dtypes = CODES

    def __init__(self, like: TensorSource | None = None, partial: bool = False) -> None:
        if partial and like is None:
            raise OptionError("partial=True keeps weights of the dump given as like=. Pass that too.")
        self._template, self._partial = None if like is None else Template(like), partial

    def objection(self, info: TensorInfo) -> str | None:
        if self._template:
            return self._template.objection(info)
        if not info.name or "\0" in info.name:
            return "its name is empty or has a zero byte"
        if not 0 < len(info.shape) <= MOST_AXES or not 0 < info.nbytes <= LARGEST_TENSOR:
            return f"it has shape {info.shape}, and a dump's tensors have 1 to {MOST_AXES} axes and 1 byte to 4 GiB"
        return None

    def keeps_scale(self, info: TensorInfo) -> bool:
        return self._template.has_scale_of(info) if self._template else megengine_scale_type(info) is not None

    def prepare(self, contents: Contents, target: str) -> dict[str, Any]:
        if self._template:
            return {"operators": self._template.operators, "kept": self._template.kept(contents, self._partial, target)}
        if not contents.infos:
            raise UnsupportedTensorError(f"Cannot write {target}: a graph needs an output. Give it a tensor.")
        return {"operators": len(contents.infos)}

    def write(self, contents: Contents, sink: Sink) -> None:
        (self._template.write if self._template else write_constants)(contents, sink)
