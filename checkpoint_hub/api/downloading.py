"""download: a checkpoint's files, copied to a folder."""

import filecmp
import os
import posixpath
import shutil
import time
from collections.abc import Iterable
from contextlib import closing, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from filelock import FileLock

from checkpoint_hub.api import reading
from checkpoint_hub.api.opening import OpenFiles, Request, open_files
from checkpoint_hub.model.errors import ChecksumError, OptionError, UnsafePathError, os_errors
from checkpoint_hub.model.text import printable, some
from checkpoint_hub.storage.blob import Blob
from checkpoint_hub.storage.download import copy_blobs
from checkpoint_hub.storage.folder import inside
from checkpoint_hub.storage.parallel import run_all
from checkpoint_hub.storage.resolve import Url
from checkpoint_hub.storage.urls import local_path, redacted

_SECOND = 10**9


def download(
    url: Url, folder: str | os.PathLike[str], extra: Iterable[str] = (), *, overwrite: bool = True, **options: Any
) -> Path:
    """Copy a checkpoint's files, and the `extra` files beside them, into `folder`. Returns the path to open.

    Files appear only once all are complete and verified. An interrupted download is resumed, and a finished one is not
    repeated. Takes `open`'s options.
    """
    if (path := local_path(folder)) is None:
        advice = "Pass a local folder, or use convert to write to a store."
        raise OptionError(f"Cannot download to {printable(redacted(os.fspath(folder)))}, which is a URL. {advice}")
    target = Path(path)
    opened = open_files(Request(url, **options))
    with closing(opened.access), os_errors(printable(str(target))):
        blobs = _wanted(opened, [extra] if isinstance(extra, str) else extra)
        stamps = dict(zip(blobs, run_all(_stamp, list(blobs.values()), opened.folder.profile.streams), strict=True))
        main = next(iter(blobs))
        staging = target / f".partial-{sha256(os.fsencode(main)).hexdigest()[:12]}"
        if all(_is_current(target / name, blobs[name], stamps[name]) for name in blobs):
            return target / main
        with FileLock(staging / "lock"):
            stale = [name for name in blobs if not _is_current(target / name, blobs[name], stamps[name])]
            if stale:
                staged = staging / "files"
                fetched = [name for name in blobs if name in stale or not _linked(target / name, staged / name)]
                copy_blobs(
                    {staged / name: blobs[name] for name in fetched}, staging / "journals", opened.access.progress
                )
                try:
                    _check(opened, staged / main)
                except ChecksumError:
                    shutil.rmtree(staging, ignore_errors=True)
                    raise
                _publish(staged, target, main, {name: stamps[name] for name in stale}, overwrite)
            shutil.rmtree(staging, ignore_errors=True)
    return target / main


def _wanted(opened: OpenFiles, extra: Iterable[str]) -> dict[str, Blob]:
    """By local name, the checkpoint's main file first."""
    if opened.address.url is None:
        raise OptionError("A file object cannot be downloaded. Pass its URL.")
    given, main = (opened.address.container or opened.address).path.rstrip("/"), next(iter(opened.files))
    base = given if main.startswith(f"{given}/") else posixpath.dirname(given)
    blobs = {posixpath.relpath(f"/{path}", f"/{base}"): blob for path, blob in opened.files.items()}
    blobs |= {name: opened.folder.blob(posixpath.join(base, inside(name) or "")) for name in extra if name not in blobs}
    for name in blobs:
        if inside(name) in (None, "."):
            raise UnsafePathError(
                f"{name!r} is not a name inside the folder of {opened.catalog.name}. Download it by its own URL."
            )
    return {inside(name) or name: blob for name, blob in blobs.items()}


def _stamp(blob: Blob) -> int | None:
    """A number for the file's version. It is kept as the nanoseconds of the copy's time, which any edit changes."""
    size, validator = blob.size, blob.revalidate()[1]
    digest = sha256(f"{blob.name} {size} {validator}".encode(errors="replace")).digest()
    return int.from_bytes(digest) % (_SECOND // 100) * 100 if validator else None


def _is_current(path: Path, blob: Blob, stamp: int | None) -> bool:
    return path.is_file() and path.stat().st_mtime_ns % _SECOND == stamp and path.stat().st_size == blob.size


def _linked(existing: Path, staged: Path) -> bool:
    """A file that is here already is needed among the others, to verify them."""
    with suppress(OSError):
        staged.parent.mkdir(parents=True, exist_ok=True)
        staged.unlink(missing_ok=True)
        os.link(existing, staged)
        return True
    return False


def _check(opened: OpenFiles, copy: Path) -> None:
    request = opened.request
    if not request.verify:
        return
    # Where the URL picks a member of an archive, that member is what to verify.
    url = f"{str(opened.address.url).partition('::')[0]}::{copy}" if opened.address.container else copy
    with reading.open(
        url, request.format, limits=request.limits, backend_options=request.backend_options
    ) as checkpoint:
        damaged = checkpoint.verify().damaged
    if damaged:
        for blob in opened.files.values():
            blob.forget()
        advice = "Nothing was kept. If a second try ends the same, the file on the server is damaged."
        raise ChecksumError(f"{opened.catalog.name} arrived damaged, in {some(list(damaged))}. {advice}")


def _publish(staged: Path, target: Path, main: str, stamps: dict[str, int | None], overwrite: bool) -> None:
    different = [
        name
        for name in stamps
        if (target / name).exists() and not filecmp.cmp(target / name, staged / name, shallow=False)
    ]
    if different and not overwrite:
        raise OptionError(
            f"{printable(str(target))} already has another {some(different)}. Pass --force, or choose another folder."
        )
    # The main file leaves first and arrives last, so that old and new files never open as one checkpoint.
    aside = staged.parent / "previous"
    if set(different) - {main} and (target / main).exists():
        os.replace(target / main, aside)
    for name in sorted(stamps, key=main.__eq__):
        now = time.time_ns()
        os.utime(staged / name, ns=(now, now - now % _SECOND - _SECOND + (stamps[name] or 1)))
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        os.replace(staged / name, target / name)
    if main not in stamps and aside.exists():
        os.replace(aside, target / main)
