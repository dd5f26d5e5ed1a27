"""Copying blobs to local files, in parallel, so that an interrupted copy goes on where it stopped."""

import os
import re
import threading
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from checkpoint_hub.storage.blob import MIB, PIECE, Blob
from checkpoint_hub.storage.checksums import updater
from checkpoint_hub.storage.parallel import run_all
from checkpoint_hub.storage.progress import Progress

_PART = 8 * MIB


class Wanted(NamedTuple):
    blob: Blob
    #: Its `Folder.home`.
    home: str

    def version(self) -> str:
        """Differs between files and between versions of one; empty where the store marks no versions."""
        size, validator = self.blob.size, self.blob.revalidate()[1]
        # A server's validator may be no more than a time, which two files can share.
        home = os.path.realpath(self.home) if os.path.isabs(self.home) else self.home
        return validator and sha256(f"{home} {size} {validator}".encode(errors="replace")).hexdigest()


class _Copy:
    """A journal beside the file lists its finished parts, with checksums in case the machine went down."""

    def __init__(self, wanted: Wanted, path: Path, journal: Path) -> None:
        self.blob, self._path, self._journal, self._lock = wanted.blob, path, journal, threading.Lock()
        size, header, lines = self.blob.size, wanted.version(), []
        with suppress(OSError):
            lines = journal.read_text(errors="replace").split("\n")
        # With no validator, there is no telling whether earlier parts are of this version.
        if not (header and lines[:1] == [header] and path.exists()):
            lines = []
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            journal.write_text(header + "\n")
        with open(path, "ab") as file:
            file.truncate(size)
        done = {int(found[1]): int(found[2]) for line in lines[1:] if (found := re.fullmatch(r"(\d+) (\d+)", line))}
        self.missing = [at for at in range(0, size, _PART) if at not in done or done[at] != self._checksum(at)]

    def length(self, start: int) -> int:
        return min(_PART, self.blob.size - start)

    def _checksum(self, start: int) -> int:
        with open(self._path, "rb") as file:
            file.seek(start)
            return updater("crc32")(file.read(self.length(start)), 0)

    def fetch(self, start: int, progress: Progress) -> None:
        size, checksum, buffer = self.length(start), 0, memoryview(bytearray(PIECE))
        with self.blob.stream(start, size) as fill, open(self._path, "r+b") as file:
            file.seek(start)
            for at in range(0, size, PIECE):
                piece = buffer[: size - at]
                fill((piece,))
                checksum = updater("crc32")(piece, checksum)
                file.write(piece)
                progress.advance(len(piece))
        with self._lock, open(self._journal, "a") as journal:
            journal.write(f"\n{start} {checksum}\n")

    def finish(self) -> None:
        try:
            self.blob.confirm()
        except OSError:
            self._journal.unlink()
            raise
        with open(self._path, "r+b") as file:
            os.fsync(file.fileno())


def copy_blobs(files: Mapping[Path, Wanted], journals: Path, show_progress: bool | None) -> None:
    """Write each blob to its path. `journals` is a folder that keeps track from one attempt to the next."""
    journals.mkdir(parents=True, exist_ok=True)
    copies = [
        _Copy(file, path, journals / f"{updater('crc32')(os.fsencode(path), 0):08x}") for path, file in files.items()
    ]
    parts = [(copy, start) for copy in copies for start in copy.missing]
    streams = max((copy.blob.profile.streams for copy in copies), default=1)
    with Progress(show_progress, "download", lambda: sum(copy.length(start) for copy, start in parts)) as progress:
        run_all(lambda part: part[0].fetch(part[1], progress), parts, streams)
    run_all(_Copy.finish, copies, streams)
