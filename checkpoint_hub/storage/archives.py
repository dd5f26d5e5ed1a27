"""Zip, tar and gzip files as folders. Members are read in place or from a nameless copy, never written by name."""

import io
import posixpath
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from checkpoint_hub.model.errors import CheckpointNotFoundError, UnknownFormatError, corrupt, parsing
from checkpoint_hub.model.text import printable
from checkpoint_hub.storage.access import Access
from checkpoint_hub.storage.blob import MIB, PIECE, Blob, BlobFile, Fill, SliceBlob, filler
from checkpoint_hub.storage.checksums import Piece, gaps, joined, mismatch, updater
from checkpoint_hub.storage.folder import Folder, entries_among, inside
from checkpoint_hub.storage.parallel import run_all
from checkpoint_hub.storage.spool import UnpackedBlob
from checkpoint_hub.storage.zip import LOCAL_MAGIC, DeflatedBlob, Member, ZipArchive


def is_gzip(head: bytes) -> bool:
    return head.startswith(b"\x1f\x8b\x08")


def is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar"


def open_archive(blob: Blob, access: Access) -> Folder:
    if is_gzip(blob.head()):
        blob = gunzipped(blob, access)
    if blob.head().startswith(LOCAL_MAGIC):
        return zip_folder(ZipArchive(blob, access), access)
    if is_tar(blob.head()):
        return tar_folder(blob, access)
    raise UnknownFormatError(f"{blob.name} is neither a zip nor a tar archive. Check the URL.")


class _ArchiveFolder(Folder):
    def __init__(
        self, archive: Blob, members: dict[str, Callable[[], Blob]], links: dict[str, str] | None = None
    ) -> None:
        self._name, self.profile = archive.name, archive.profile
        # A link leads only to another member. It is not listed, or `latest.pt` would count as a second checkpoint.
        self._links = {inside(name): inside(to) for name, to in (links or {}).items()}
        # A member that is named as if it lay outside can be listed by nothing and named by nothing.
        self._members = {path: opener for name, opener in members.items() if (path := inside(name.lstrip("/")))}
        self._opened: dict[str, Blob] = {}

    def blob(self, path: str) -> Blob:
        if path not in self._members and (to := self._links.get(path)) and to in self._members:
            path = to
        if path not in self._members:
            return _Absent(f"{printable(path)} in {self._name}" if path else self._name)
        if path not in self._opened:
            self._opened[path] = self._members[path]()
        return self._opened[path]

    def entries(self, path: str) -> list[str] | None:
        return entries_among(list(self._members), path) or None


class _Absent(SliceBlob):
    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def size(self) -> int:
        raise CheckpointNotFoundError(f"{self.name} does not exist. Check what the archive holds.")

    def forget(self) -> None:
        pass


def gunzipped(blob: Blob, access: Access) -> Blob:
    def unpack() -> Iterator[bytes]:
        from zlib_ng.gzip_ng import GzipNGFile

        # A buffer this large is fetched by several requests at once.
        packed = io.BufferedReader(BlobFile(blob), min(blob.size, 64 * MIB))
        with parsing(blob.name, "its gzip stream"), GzipNGFile(fileobj=packed) as file:  # type: ignore[no-untyped-call]
            yield from iter(partial(file.read, PIECE), b"")

    return UnpackedBlob(unpack, blob, access, blob.name)


def tar_folder(blob: Blob, access: Access) -> Folder:
    import tarfile

    members: dict[str, Callable[[], Blob]] = {}
    links: dict[str, str] = {}
    file = io.BufferedReader(BlobFile(blob), blob.profile.read_ahead)
    with parsing(blob.name, "its tar headers"), tarfile.open(fileobj=file, mode="r:") as archive:
        for count, member in enumerate(archive, 1):
            access.limits.check("max_tensors", count, blob.name, "the number of members")
            if member.isreg() and not member.issparse():
                name = f"{printable(member.name)} in {blob.name}"
                members[member.name] = partial(SliceBlob, blob, member.offset_data, member.size, name)
            elif member.islnk() and member.linkname in members:
                members[member.name] = members[member.linkname]
            elif member.issym():
                links[member.name] = posixpath.join(posixpath.dirname(member.name), member.linkname)
        # tarfile stops without a word at a damaged header or a cut; a whole archive ends in a block of zeros.
        file.seek(archive.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise corrupt(blob.name, "a tar header is unreadable, or the archive is cut short")
    return _ArchiveFolder(blob, members, links)


def zip_folder(archive: ZipArchive, access: Access) -> Folder:
    files = (member for member in archive.members.values() if not member.name.endswith("/"))
    return _ArchiveFolder(
        archive.blob, {member.name: partial(member_blob, archive, member, access) for member in files}
    )


def member_blob(archive: ZipArchive, member: Member, access: Access) -> Blob:
    """A member as a file of its own."""
    record, name = archive.record(member), archive.name_of(member)
    archive.locate([record])
    if not isinstance(record.blob, DeflatedBlob):
        return _StoredMember(record.blob, record.offset, member, name, access)

    def unpack() -> Iterator[bytes]:
        access.limits.check_expansion(member.size, member.stored_size, name, "unpacking it")
        crc = 0
        with record.blob.stream(0, member.size) as fill:
            for at in range(0, member.size, PIECE):
                piece = bytearray(min(PIECE, member.size - at))
                fill((memoryview(piece),))
                crc = updater("crc32")(piece, crc)
                yield bytes(piece)
        if access.verify and crc != member.crc:
            raise mismatch(name, "it")

    return UnpackedBlob(unpack, record.blob, access, name)


class _StoredMember(SliceBlob):
    """One CRC spans the member. It is gathered from the reads as they pass, and checked once little is left unread."""

    def __init__(self, parent: Blob, offset: int, member: Member, name: str, access: Access) -> None:
        super().__init__(parent, offset, member.size, name)
        self.has_checksum, self._crc, self._verify = True, member.crc, access.verify
        self._seen: dict[int, Piece] = {}
        self._confirmed = False
        self._lock = threading.Lock()

    @contextmanager
    def stream(self, offset: int, size: int) -> Iterator[Fill]:
        crc = count = 0

        def read_and_sum(buffer: memoryview) -> int:
            nonlocal crc, count
            fill((buffer,))
            crc, count = updater("crc32")(buffer, crc), count + len(buffer)
            return len(buffer)

        with super().stream(offset, size) as fill:
            yield fill if self._confirmed else filler(read_and_sum, self.name)
        self._seen[offset] = offset, count, crc

    def _skim(self, gap: tuple[int, int]) -> Piece:
        self.read_into(gap[0], memoryview(bytearray(gap[1])))
        return self._seen[gap[0]]

    def confirm(self, thorough: bool = False) -> None:
        super().confirm(thorough)
        with self._lock:
            if self._confirmed or not (self._verify or thorough):
                return
            pieces: list[Piece] = []
            for piece in sorted(self._seen.copy().values()):
                if not pieces or piece[0] >= pieces[-1][0] + pieces[-1][1]:
                    pieces.append(piece)
            unread = gaps(pieces, 0, self.size)
            if not thorough and sum(size for _, size in unread) > max(MIB, self.size // 4):
                return
            spans = [
                (at, min(MIB, start + size - at)) for start, size in unread for at in range(start, start + size, MIB)
            ]
            if joined(pieces + run_all(self._skim, spans, self.profile.streams), "crc32") != self._crc:
                self._seen.clear()
                self.forget()
                raise mismatch(self.name, "it")
            self._confirmed = True
