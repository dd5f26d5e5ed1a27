"""An .npy file is a header and the elements. An .npz file is a zip of them."""

import re

from checkpoint_hub.formats._common.numpy_layout import NoArray, fortran_order, numpy_tensor
from checkpoint_hub.formats.backend import Context
from checkpoint_hub.model.catalog import Catalog
from checkpoint_hub.model.locations import Location, Record, raw_bytes
from checkpoint_hub.storage.parallel import run_all

MAGIC = b"\x93NUMPY"
_USUAL_HEADER = 256


def _field(header: str, pattern: str) -> str:
    found = re.search(pattern, header)
    if not found:
        raise ValueError("an array's header lacks a field")
    return found[1]


def _array(file: Context, record: Record, start: bytes) -> Location:
    if not start.startswith(MAGIC):
        raise ValueError("an array has no header")
    text_start = 10 if start[6] == 1 else 12
    end = text_start + int.from_bytes(start[8:text_start], "little")
    file.limits.check("max_index_bytes", end, file.name, "the size of an array's header")
    header = (start if end <= len(start) else record.blob.read(record.offset, end))[text_start:end].decode("latin-1")
    code = _field(header, r"""['"]descr['"]:\s*['"]?(\[|[^'"]*)""")
    if code == "[" or code.lstrip("<>|=").startswith("O"):
        raise NoArray("it is a structured array" if code == "[" else "it holds pickled Python objects")
    sizes = _field(header, r"""['"]shape['"]:\s*\(([\d\sL,]*)\)""")
    shape = tuple(int(size) for size in re.findall(r"\d+", sizes))
    file.limits.check("max_rank", len(shape), file.name, "the rank of a tensor")
    is_fortran = _field(header, r"""['"]fortran_order['"]:\s*(True|False)""") == "True"
    return numpy_tensor(code, shape, fortran_order(shape) if is_fortran else None, record, end)


def describe(file: Context) -> Catalog:
    if file.head.startswith(MAGIC):
        records = {"tensor": file.record(0, file.size)}
    else:
        records = {name.removesuffix(".npy"): file.zip.record(member) for name, member in file.zip.members.items()}
        file.zip.locate(list(records.values()))

    def start_of(record: Record) -> bytes:
        return record.blob.read(record.offset, min(record.size, _USUAL_HEADER))

    catalog = Catalog()
    starts = run_all(start_of, list(records.values()), file.blob.waiting_threads)
    for (name, record), start in zip(records.items(), starts, strict=True):
        try:
            catalog.add(name, _array(file, record, start))
        except NoArray as reason:
            catalog.skip(name, str(reason))
    # Damage to a header could make its array look empty or unreadable.
    unread = [
        record for name, record in records.items() if name not in catalog.tensors or 0 in catalog.tensors[name].shape
    ]
    if unread:
        file.check(list(map(raw_bytes, unread)))
    return catalog
