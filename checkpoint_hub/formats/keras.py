"""Keras's HDF5 files, bare or in a `.keras` zip. h5py finds where each dataset lies, and the engine reads it."""

import json
import re
from collections import Counter
from functools import partial
from typing import Any

from checkpoint_hub.formats._common.decoding import strings
from checkpoint_hub.formats._common.flatten import Flattener
from checkpoint_hub.formats._common.numpy_layout import NoArray, numpy_tensor
from checkpoint_hub.formats.backend import Context
from checkpoint_hub.model.catalog import Catalog
from checkpoint_hub.model.dtypes import ITEMSIZE, Array, numpy_dtype
from checkpoint_hub.model.errors import require
from checkpoint_hub.model.locations import Decoded, Location, raw_bytes
from checkpoint_hub.storage.blob import Blob, BlobFile


class _Pages(BlobFile):
    """HDF5 makes many small reads, and comes back to the same places."""

    def __init__(self, blob: Blob) -> None:
        super().__init__(blob)
        self._size, self._pages = blob.profile.read_ahead, dict[int, bytes]()

    def fetch(self, offset: int, size: int) -> bytes:
        if size > self._size:
            return super().fetch(offset, size)
        numbers = range(offset // self._size, (offset + size - 1) // self._size + 1)
        for start in (number * self._size for number in numbers):
            if start not in self._pages:
                self._pages[start] = super().fetch(start, min(self._size, self.blob.size - start))
        return b"".join(self._pages[number * self._size] for number in numbers)[offset % self._size :][:size]


def _open(file: Context) -> Any:
    return require("h5py", "keras", f"Reading {file.name}").File(_Pages(file.blob), "r")


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _through_h5py(file: Context, path: str, dtype: str, _: Array) -> Array:
    import numpy as np

    with _open(file) as root:
        values = root[path][...]
    if dtype == "bytes":
        return strings(map(bytes, values.reshape(-1).tolist()))
    return np.ascontiguousarray(
        values.view(numpy_dtype(dtype)) if values.dtype.kind == "V" else values, numpy_dtype(dtype)
    )


def _location(file: Context, path: str, dataset: Any) -> Location:
    if dataset.shape is None or dataset.external or dataset.is_virtual:
        raise NoArray("it has no values in this file")
    kind, dtype = dataset.dtype.kind, dataset.dtype.name
    if kind == "V":  # Keras says what an opaque type really is.
        dtype = _plain(dataset.attrs.get("dtype"))
    if kind == "S" or (kind == "O" and (dataset.dtype.metadata or {}).get("vlen") in (str, bytes)):
        dtype = "bytes"
    elif dtype not in ITEMSIZE or ITEMSIZE[dtype] != dataset.dtype.itemsize:
        raise NoArray(f"its HDF5 type {dataset.dtype} is not supported")
    offset = dataset.id.get_offset()
    if offset is not None and kind != "O":
        code = dataset.dtype.str[0] + dtype if kind == "V" else dataset.dtype.str
        return numpy_tensor(code, dataset.shape, None, file.record(offset, dataset.id.get_storage_size()))
    # Chunked or compressed. The one byte of input ties it to its file, for the limits and for checks of change.
    return Decoded(dtype, dataset.shape, (raw_bytes(file.record(0, 1)),), partial(_through_h5py, file, path, dtype))


def _label(path: str, layer_names: dict[str, str]) -> str:
    parts = path.split("/")
    if parts[-2:-1] == ["vars"]:
        # Keras 3 builds paths from class names, and keeps each layer's own name on its `vars` group.
        names = [layer_names.get("/".join([*parts[:depth], "vars"])) for depth in range(1, len(parts) - 1)]
        return "/".join([*filter(None, names), parts[-1]]) if any(names) else path
    # Before that, a layer's group repeated its name.
    return re.sub(r"^(?:model_weights/)?(?:([^/]+)/(?=\1/))?|:0$", "", path)


def _describe_hdf5(file: Context, catalog: Catalog) -> None:
    layer_names: dict[str, str] = {}

    def visit(path: str, item: Any) -> None:
        if not hasattr(item, "dtype"):
            if path.endswith("vars") and "name" in item.attrs:
                layer_names[path] = str(_plain(item.attrs["name"]))
            return
        try:
            catalog.add(path, _location(file, path, item))
        except NoArray as reason:
            catalog.skip(path, str(reason))

    with _open(file) as root:
        catalog.metadata |= {key: _plain(value) for key, value in root.attrs.items()}
        root.visititems(visit)
    labels = {path: _label(path, layer_names) for path in catalog.tensors}
    uses = Counter(labels.values())
    catalog.labels = partial(dict, {path: label if uses[label] == 1 else path for path, label in labels.items()})


def describe(file: Context) -> Catalog:
    catalog = Catalog()
    if file.head.startswith(b"PK"):
        from checkpoint_hub.storage.archives import member_blob

        members = file.zip.members
        config, *about = file.zip.read([members[name] for name in ("config.json", "metadata.json") if name in members])
        Flattener(file, catalog).flatten(json.loads(about[0]) if about else {}, file.size)
        catalog.note("config", config.decode())
        file = file.within(member_blob(file.zip, members["model.weights.h5"], file.scope.access))
        # Where the member is small its checksum is checked now, before HDF5 sees damaged bytes.
        file.blob.confirm()
    _describe_hdf5(file, catalog)
    return catalog
