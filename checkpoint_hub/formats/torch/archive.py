"""The zip that `torch.save` and TorchScript share: pickles, and one member for each storage."""

from collections.abc import Sequence
from typing import Any

from checkpoint_hub.formats._common.cursor import Cursor
from checkpoint_hub.formats._common.pickled.machine import Global, Unpickler
from checkpoint_hub.formats._common.pickled.objects import PickledObjects
from checkpoint_hub.formats._common.pickled.tensors import Storage, storage_type
from checkpoint_hub.formats.backend import Context
from checkpoint_hub.formats.signatures import zip_prefix
from checkpoint_hub.model.catalog import Catalog
from checkpoint_hub.model.locations import Record
from checkpoint_hub.storage.blob import MemoryBlob
from checkpoint_hub.storage.zip import HAS_DESCRIPTOR, LOCAL_HEADER, OVERFLOW, STORED, Member

#: A local header, and the id and length of the extra field with which torch pads it.
_FIXED_HEADER = LOCAL_HEADER.size + 4
_DESCRIPTOR, _DESCRIPTOR64 = 16, 24
_USUAL_NAMES = (
    "data/", "tensors/", "code/", "data.pkl", "constants.pkl", "model.json", "byteorder", "version",
    ".data/", ".format_version", ".storage_alignment",
)  # fmt: skip


class TorchArchive:
    """`records` are the small members to fetch at once, where they exist."""

    def __init__(self, file: Context, records: Sequence[str]) -> None:
        self.file, self._zip, self.prefix = file, file.zip, zip_prefix(file)
        # Told not to compute CRCs, torch writes 0 for every member. Otherwise a 0 is checked like any other value.
        self._has_crcs = any(member.crc for member in self._zip.members.values())
        self.contents = self.read([name for name in (*records, "byteorder", ".storage_alignment") if self.has(name)])
        order = self.contents.get("byteorder", b"little")
        if order not in (b"little", b"big"):
            raise file.corrupt("its byte order is neither little nor big")
        self._big_endian = order == b"big"
        self._alignment = max(int(self.contents.get(".storage_alignment", b"64")), 1)
        _, name_length, _ = LOCAL_HEADER.unpack_from(file.head)
        padded = file.head.startswith(b"FB", LOCAL_HEADER.size + name_length)
        self._records = self._predicted_records() if padded else {}
        # A damaged name could hide a record such as `byteorder`. Locating a member compares its two names.
        usual = tuple(self.prefix + start for start in _USUAL_NAMES)
        self._zip.locate(
            [self._zip.record(member) for name, member in self._zip.members.items() if not name.startswith(usual)]
        )

    def has(self, name: str) -> bool:
        return self.prefix + name in self._zip.members

    def names(self) -> list[str]:
        return [
            name[len(self.prefix) :] for name in self._zip.members if name.startswith(self.prefix) and name[-1] != "/"
        ]

    def _member(self, name: str) -> Member:
        member = self._zip.members.get(self.prefix + name)
        if member is None:
            raise self.file.corrupt(f"its zip has no member {name!r}")
        return member

    def read(self, names: Sequence[str]) -> dict[str, bytes]:
        return dict(zip(names, self._zip.read(list(map(self._member, names)), check=self._has_crcs), strict=True))

    def record(self, name: str) -> Record:
        member = self._member(name)
        if member.name not in self._records:
            self._records[member.name] = record = self._zip.record(member)
            record.checksum = member.crc if self._has_crcs else None
        return self._records[member.name]

    def _predicted_records(self) -> dict[str, Record]:
        """The members that lie where torch would put them, counting back from the next one. That saves requests."""
        blob, ends, alignment = self.file.blob, self._zip.ends, self._alignment
        records = {}
        for name, member in self._zip.members.items():
            header, size = member.header, member.size
            start, descriptor = header + _FIXED_HEADER + member.name_length, _DESCRIPTOR if size else 0
            if size >= OVERFLOW or header >= OVERFLOW:
                start, descriptor = start + 4 + 16 * (size >= OVERFLOW) + 8 * (header >= OVERFLOW), _DESCRIPTOR64
            start += -start % alignment
            # A tool that edits the zip may drop the descriptors and keep the padding, which can add up the same.
            as_torch_does = (
                member.method == STORED and size == member.stored_size and (member.flags & HAS_DESCRIPTOR or not size)
            )
            if as_torch_does and start + size + descriptor == ends.get(header):
                records[name] = Record(blob, start, size, member.crc if self._has_crcs else None)
        return records

    def unpickle(self, data: bytes) -> tuple[Any, Context]:
        inner = self.file.within(MemoryBlob(data, self.file.name, self._has_crcs and self.file.verify))
        return Unpickler(Cursor(inner)).load(), inner

    def objects(self, inner: Context, catalog: Catalog, folder: str) -> PickledObjects:
        """For a pickle whose storages are the members of `folder`."""
        types: dict[str, tuple[str, str | None]] = {}
        if folder == "data" and not any(name.startswith(f"{self.prefix}data/") for name in self._zip.members):
            folder = "tensors"  # torch 1.4
        start, records, big_endian = f"{self.prefix}{folder}/", self._records, self._big_endian

        def storage(identifier: tuple[str, Global, str]) -> Storage:
            path, key = identifier[1].path, identifier[2]
            kind, dtype = types.get(path) or types.setdefault(path, storage_type(identifier[1]))
            return Storage(kind, dtype, records.get(start + key) or self.record(f"{folder}/{key}"), big_endian)

        return PickledObjects(inner, catalog, storage)


def describe_zip(file: Context) -> Catalog:
    archive, catalog = TorchArchive(file, ["data.pkl"]), Catalog()
    root, inner = archive.unpickle(archive.contents["data.pkl"])
    archive.objects(inner, catalog, "data").flatten(root, inner.size)
    return catalog
