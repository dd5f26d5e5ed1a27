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
from checkpoint_hub.storage.destination import CheckpointExistsError
from checkpoint_hub.storage.download import Wanted, copy_blobs
from checkpoint_hub.storage.folder import inside
from checkpoint_hub.storage.parallel import run_all
from checkpoint_hub.storage.resolve import Url
from checkpoint_hub.storage.urls import local_path, redacted

_SECOND = 10**9


def download(
    url: Url,
    folder: str | os.PathLike[str],
    extra: Iterable[str | os.PathLike[str]] = (),
    *,
    overwrite: bool = True,
    **options: Any,
) -> Path:
    """Copy a checkpoint's files, and the `extra` files beside them, into `folder`. Returns the path to open.

    Files appear only once all are complete and verified. An interrupted download is resumed, and a finished one is not
    repeated. Takes `open`'s options.
    """
    if (path := local_path(folder)) is None:
        advice = "Pass a local folder, or use convert to write to a store."
        raise OptionError(f"Cannot download to {printable(redacted(os.fspath(folder)))}, which is a URL. {advice}")
    target = Path(path)
    if target.is_file():
        raise OptionError(f"{printable(path)} is a file, where a folder is needed. Choose another name.")
    extras = [extra] if isinstance(extra, str | os.PathLike) else extra
    opened = open_files(Request(url, **options))
    with closing(opened.access), os_errors(printable(str(target))):
        files = _wanted(opened, [os.fspath(name) for name in extras])
        stamps = dict(zip(files, run_all(_stamp, list(files.values()), opened.folder.profile.streams), strict=True))
        main = next(iter(files))
        staging = target / f".partial-{sha256(os.fsencode(main)).hexdigest()[:12]}"

        def stale_names() -> list[str]:
            return [name for name in files if not _is_current(target / name, files[name], stamps[name])]

        if not stale_names():
            return target / main
        if not overwrite:
            present = (name for name in files if (target / name).exists())
            _refuse(target, [name for name in present if (target / name).stat().st_size != files[name].blob.size])
        with FileLock(staging / "lock"):
            if stale := stale_names():
                staged = staging / "files"
                fetched = [name for name in files if name in stale or not _linked(target / name, staged / name)]
                copy_blobs(
                    {staged / name: files[name] for name in fetched}, staging / "journals", opened.access.progress
                )
                try:
                    _check(opened, staged / main)
                    _publish(staged, target, main, {name: stamps[name] for name in stale}, overwrite)
                except ChecksumError, CheckpointExistsError:
                    shutil.rmtree(staging, ignore_errors=True)
                    raise
            shutil.rmtree(staging, ignore_errors=True)
    return target / main


def _wanted(opened: OpenFiles, extra: Iterable[str]) -> dict[str, Wanted]:
    """By local name, the checkpoint's main file first."""
    if opened.address.url is None:
        raise OptionError("A file object cannot be downloaded. Pass its URL.")
    given, main = (opened.address.container or opened.address).path.rstrip("/"), next(iter(opened.files))
    base, folder = given if main.startswith(f"{given}/") else posixpath.dirname(given), opened.folder
    paths = {posixpath.relpath(f"/{path}", f"/{base}"): path for path in opened.files}
    paths |= {name: posixpath.join(base, inside(name) or "") for name in extra if name not in paths}
    for name in paths:
        if inside(name) in (None, "."):
            raise UnsafePathError(
                f"{name!r} is not a name inside the folder of {opened.catalog.name}. Download it by its own URL."
            )
    return {
        inside(name) or name: Wanted(opened.files.get(path) or folder.blob(path), folder.home(path))
        for name, path in paths.items()
    }


def _stamp(file: Wanted) -> int | None:
    """A number for the file's version. It is kept as the nanoseconds of the copy's time, which any edit changes."""
    version = file.version()
    return int(version, 16) % (_SECOND // 100) * 100 if version else None


def _is_current(path: Path, file: Wanted, stamp: int | None) -> bool:
    if not path.is_file():
        return False
    is_the_source = os.path.isabs(file.home) and path.samefile(file.home)
    return is_the_source or (path.stat().st_mtime_ns % _SECOND == stamp and path.stat().st_size == file.blob.size)


def _refuse(target: Path, different: list[str]) -> None:
    if different:
        advice = "Choose another folder, or pass overwrite=True (--force)."
        raise CheckpointExistsError(f"{printable(str(target))} already has another {some(different)}. {advice}")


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
    if not overwrite:
        _refuse(target, different)
    for name in stamps:
        with suppress(FileNotFoundError):  # A private file stays private.
            shutil.copymode(target / name, staged / name)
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
