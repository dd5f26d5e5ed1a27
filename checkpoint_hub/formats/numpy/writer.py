"""Writes an uncompressed .npz."""

import io
from functools import lru_cache
from itertools import chain
from typing import Any

from numpy.lib.format import write_array_header_1_0

from checkpoint_hub.engine.contents import Contents
from checkpoint_hub.formats._common.numpy_writer import NUMPY_DTYPES
from checkpoint_hub.formats.writers import Writer
from checkpoint_hub.model.dtypes import numpy_dtype
from checkpoint_hub.model.errors import UnsupportedTensorError
from checkpoint_hub.model.info import TensorInfo
from checkpoint_hub.model.locations import Shape
from checkpoint_hub.storage.folder import inside
from checkpoint_hub.storage.sink import Sink
from checkpoint_hub.storage.zip_writer import LONGEST_NAME, ZipWriter

_SUFFIX = ".npy"


@lru_cache(maxsize=4096)
def _header(dtype: str, shape: Shape) -> bytes:
    buffer = io.BytesIO()
    write_array_header_1_0(buffer, {"descr": numpy_dtype(dtype).str, "fortran_order": False, "shape": shape})
    return buffer.getvalue()


class NpzWriter(Writer):
    dtypes = NUMPY_DTYPES

    def objection(self, info: TensorInfo) -> str | None:
        member = info.name + _SUFFIX
        if inside(member) is None or len(member.encode()) > LONGEST_NAME:
            return "its name is not safe as a path in a zip"
        return None

    def prepare(self, contents: Contents, target: str) -> dict[str, Any]:
        names = {info.name for info in contents.infos}
        for info in contents.infos:
            if info.name + _SUFFIX in names:
                raise UnsupportedTensorError(
                    f"Cannot write {target}: numpy would give {info.name!r} for {info.name + _SUFFIX!r}. Rename one."
                )
        return {}

    def write(self, contents: Contents, sink: Sink) -> None:
        archive = ZipWriter(sink)
        for info, pieces in contents.payloads(contents.infos):
            header = _header(info.dtype, info.shape)
            archive.add(info.name + _SUFFIX, chain([memoryview(header)], pieces), len(header) + info.nbytes)
        archive.finish()
