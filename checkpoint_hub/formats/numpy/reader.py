"""An .npy file is a header and the elements. An .npz file is a zip of them."""

import re
from typing import NamedTuple

from checkpoint_hub.formats._common.cursor import Cursor
from checkpoint_hub.formats._common.numpy_layout import NoArray, fortran_order, numpy_tensor, stored_size
from checkpoint_hub.formats.backend import Context
from checkpoint_hub.model.catalog import Catalog
from checkpoint_hub.model.locations import Location, Record, Shape, raw_bytes
from checkpoint_hub.storage.checksums import updater
from checkpoint_hub.storage.parallel import run_all

MAGIC = b"\x93NUMPY"
_USUAL_HEADER = 256
_DESCRIPTION = re.compile(r"""['"]descr['"]:\s*['"]?(\[|[^'"]*)""")
_SHAPE = re.compile(r"""['"]shape['"]:\s*\(([\d\sL,]*)\)""")
_FORTRAN = re.compile(r"""['"]fortran_order['"]:\s*(True|False)""")


class _Header(NamedTuple):
    stored: bytes
    code: str
    shape: Shape
    is_fortran: bool


def _field(header: str, pattern: re.Pattern[str]) -> str:
    found = pattern.search(header)
    if not found:
        raise ValueError("an array's header lacks a field")
    return found[1]


def _layout(header: str) -> tuple[str, Shape, bool]:
    """The type code, the shape, and whether the order is Fortran's."""
    code = _field(header, _DESCRIPTION)
    if code == "[" or code.lstrip("<>|=").startswith("O"):
        raise NoArray("it is a structured array" if code == "[" else "it holds pickled Python objects")
    sizes = _field(header, _SHAPE).replace("L", "").replace(",", " ").split()
    return code, tuple(map(int, sizes)), _field(header, _FORTRAN) == "True"


def _header(file: Context, record: Record, start: bytes) -> _Header:
    if not start.startswith(MAGIC):
        raise ValueError("an array has no header")
    text_start = 10 if start[6] == 1 else 12
    end = text_start + int.from_bytes(start[8:text_start], "little")
    if end > record.size:
        raise ValueError("an array's header is cut short")
    file.limits.check("max_index_bytes", end, file.name, "the size of an array's header")
    header = start[:end] if end <= len(start) else record.blob.read(record.offset, end)
    code, shape, is_fortran = _layout(header[text_start:].decode("latin-1"))
    file.limits.check("max_rank", len(shape), file.name, "the rank of a tensor")
    return _Header(header, code, shape, is_fortran)


def _array(record: Record, header: _Header) -> Location:
    stored, code, shape, is_fortran = header
    end = len(stored)
    seed = 0 if record.checksum is None else updater(record.algorithm)(stored, 0)
    elements = Record(record.blob, record.offset + end, record.size - end, record.checksum, seed=seed)
    return numpy_tensor(code, shape, fortran_order(shape) if is_fortran else None, elements)


def _describe_npy(file: Context) -> Catalog:
    """`np.save` can be called on one open file again and again."""
    catalog, cursor = Catalog(), Cursor(file)
    while left := file.size - cursor.position:
        cursor.ensure(_USUAL_HEADER)
        start = cursor.data[cursor.at : cursor.at + _USUAL_HEADER]
        if not start.startswith(MAGIC):
            catalog.skip_rest(left)
            break
        try:
            header = _header(file, file.record(cursor.position, left), start)
            size = len(header.stored) + stored_size(header.code, header.shape)
            catalog.add("tensor", _array(file.record(cursor.skip(size), size), header))
        except NoArray as reason:
            catalog.skip("tensor", f"{reason}, so the file is read no further")
            break
        file.limits.check("max_tensors", len(catalog.tensors), file.name, "the number of tensors")
    return catalog


def describe(file: Context) -> Catalog:
    if file.head.startswith(MAGIC):
        return _describe_npy(file)
    members = {name[:-4]: member for name, member in file.zip.members.items() if name.endswith(".npy")}
    arrays = dict(zip(members, file.zip.peek(list(members.values()), _USUAL_HEADER), strict=True))

    def start_of(array: tuple[Record, bytes]) -> bytes:
        record, known = array
        wanted = min(record.size, _USUAL_HEADER)
        return known if len(known) >= wanted else record.blob.read(record.offset, wanted)

    catalog, unread = Catalog(), []
    starts = run_all(start_of, list(arrays.values()), file.blob.waiting_threads)
    for (name, (record, _)), start in zip(arrays.items(), starts, strict=True):
        try:
            catalog.add(name, _array(record, _header(file, record, start)))
        except NoArray as reason:
            catalog.skip(name, str(reason))
        # Damage to a header could make its array look empty or unreadable.
        if name not in catalog.tensors or 0 in catalog.tensors[name].shape:
            unread.append(raw_bytes(record))
    for name, member in file.zip.members.items():
        if not name.endswith(".npy"):
            file.zip.peek([member], 0)  # Compares its two names, in case damage has made it look like a note.
            catalog.skip(name, "it is a file in the archive, and no array")
    if unread:
        file.check(unread)
    return catalog
