"""h5py finds where each dataset lies, and the engine reads it. Its low-level interface lists three times as fast."""

import io
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from typing import Any

from checkpoint_hub.formats._common.decoding import strings
from checkpoint_hub.formats._common.numpy_layout import NoArray, numpy_tensor
from checkpoint_hub.formats.backend import Context
from checkpoint_hub.formats.keras.pages import Pages
from checkpoint_hub.model.catalog import Catalog
from checkpoint_hub.model.dtypes import ITEMSIZE, Array, numpy_dtype
from checkpoint_hub.model.errors import parsing, require
from checkpoint_hub.model.locations import Decoded, Location, raw_bytes


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    # h5py's empty values and references mean nothing once the file is closed.
    return None if type(value).__module__.startswith("h5py") else value


def _dead_end(h5py: Any) -> Any:
    """Link settings under which every other file is empty. A forged name can lead through a link to one."""
    files, links = h5py.h5p.create(h5py.h5p.FILE_ACCESS), h5py.h5p.create(h5py.h5p.LINK_ACCESS)
    files.set_fileobj_driver(h5py.h5fd.fileobj_driver, io.BytesIO())
    links.set_elink_fapl(files)
    return links


class Hdf5:
    def __init__(self, file: Context) -> None:
        self._file, self._h5py = file, require("h5py", "keras", f"Reading {file.name}")
        self._types: dict[bytes, tuple[Any, str, bool]] = {}
        self._index = Pages(file.blob)
        #: By the path of a `vars` group, the name that Keras 3 has given it.
        self.layer_names: dict[str, str] = {}

    def _open(self, path: str | None) -> Any:
        if path:
            # Faster, but gives no reason for a refusal. The usual driver would share a file that the caller has open.
            with suppress(OSError):
                return self._h5py.File(path, "r", driver="stdio", locking=False)
        return self._h5py.File(self._index, "r")

    def list_into(self, catalog: Catalog) -> None:
        # h5py's word for damage is OSError, which the blob would take for a failure of the disk.
        with self._file.blob.pathname() as name, parsing(self._file.name, "its HDF5 index"), self._open(name) as root:
            top = self._h5py.h5o.get_info(root.id).addr
            if self._file.blob.waiting_threads > 1:
                self._index.fetch_tree(top, root.userblock_size, self._file.limits.max_index_bytes)
            catalog.metadata |= {key: _plain(value) for key, value in root.attrs.items()}
            seen: dict[int, Location | NoArray] = {top: _again("/")}
            # Closed at once, since HDF5 crashes at exit over settings that still hold a Python object.
            with closing(_dead_end(self._h5py)) as link_settings:
                for path, found in self._walk(root.id, "", seen, link_settings):
                    if isinstance(found, NoArray):
                        catalog.skip(path, str(found))
                    else:
                        catalog.add(path, found)

    def _walk(
        self, group: Any, prefix: str, seen: dict[int, Location | NoArray], link_settings: Any
    ) -> Iterator[tuple[str, Location | NoArray]]:
        """`seen` is by address: an object can have several names, and a group can hold itself."""
        h5py, file = self._h5py, self._file
        file.limits.check("max_depth", prefix.count("/"), file.name, "the depth of its groups")
        links: list[tuple[bytes, int, int]] = []
        # Asked to sort them, HDF5 1.14 crashes if a read fails on the way.
        group.links.iterate(lambda name, to: links.append((name, to.type, to.u)), info=True, order=h5py.h5.ITER_NATIVE)
        for name, kind, address in sorted(links):
            path = prefix + name.decode(errors="surrogateescape")
            if kind != h5py.h5l.TYPE_HARD:
                yield path, NoArray("it is a link to another name or file, which is not followed")
            elif address in seen:
                yield path, seen[address]
            elif type(item := h5py.h5o.open(group, name, link_settings)) is h5py.h5g.GroupID:
                seen[address] = _again(path)
                if name == b"vars" and h5py.h5a.exists(item, b"name"):
                    self.layer_names[path] = str(_plain(h5py.Group(item).attrs["name"]))
                yield from self._walk(item, f"{path}/", seen, link_settings)
            elif type(item) is h5py.h5d.DatasetID:
                try:
                    seen[address] = self._location(path, item)
                except NoArray as reason:
                    seen[address] = NoArray(str(reason))
                yield path, seen[address]

    def _type_of(self, dataset: Any) -> tuple[Any, str, bool]:
        """Its numpy dtype, that one's name, and whether the stored bits are laid out as numpy's are."""
        stored = dataset.get_type()
        if (key := stored.encode()) not in self._types:
            try:
                dtype = stored.dtype
            except TypeError, ValueError:
                raise NoArray("numpy has no dtype like its HDF5 type") from None
            as_numpy = not dtype.hasobject and stored == self._h5py.h5t.py_create(dtype, logical=True)
            self._types[key] = dtype, dtype.name, as_numpy
        return self._types[key]

    def _location(self, path: str, dataset: Any) -> Location:
        file, offset = self._file, dataset.get_offset()
        # First, since asking for a virtual dataset's shape opens the files that it names.
        if offset is None or not (size := dataset.get_storage_size()):
            self._check_readable(dataset)
            # A dataset that was never written has no storage, and behind a user block its offset is not even None.
            offset = None
        if (shape := dataset.shape) is None:
            raise NoArray("it has no values")
        stored, dtype, as_numpy = self._type_of(dataset)
        if stored.kind == "V":  # Keras says what an opaque type really is.
            dtype = str(_plain(self._h5py.Dataset(dataset).attrs.get("dtype")))
        if stored.kind == "S" or (stored.kind == "O" and (stored.metadata or {}).get("vlen") in (str, bytes)):
            dtype = "bytes"
        elif dtype == "bytes" or ITEMSIZE.get(dtype) != stored.itemsize:
            raise NoArray(f"its HDF5 type {stored} is not supported")
        if offset is not None and as_numpy:
            code = stored.str[0] + dtype if stored.kind == "V" else stored.str
            return numpy_tensor(code, shape, None, file.record(offset, size))
        # The one byte of input ties it to its file, for the limits and for checks of change.
        return Decoded(dtype, shape, (raw_bytes(file.record(0, 1)),), partial(self._through_h5py, path, dtype))

    def _check_readable(self, dataset: Any) -> None:
        made = dataset.get_create_plist()
        if made.get_external_count() or made.get_layout() == self._h5py.h5d.VIRTUAL:
            raise NoArray("its values are not in this file")
        for number, *_ in map(made.get_filter, range(made.get_nfilters())):
            if not self._h5py.h5z.filter_avail(number):
                raise NoArray(f"it needs HDF5's filter {number}, which importing hdf5plugin may provide")

    def _through_h5py(self, path: str, dtype: str, _: Array) -> Array:
        """For datasets that are chunked, compressed, or of a type that has to be converted."""
        import numpy as np

        with self._h5py.File(self._index.copy(), "r") as root:
            dataset = root[path.encode(errors="surrogateescape")]
            # With forged names, a path can lead to another dataset than the one that was listed.
            self._check_readable(dataset.id)
            values = dataset[...]
        if dtype == "bytes":
            return strings(map(bytes, values.reshape(-1).tolist()))
        return np.ascontiguousarray(
            values.view(numpy_dtype(dtype)) if values.dtype.kind == "V" else values, numpy_dtype(dtype)
        )


def _again(path: str) -> NoArray:
    return NoArray(f"it is another name for the group {path!r}")
