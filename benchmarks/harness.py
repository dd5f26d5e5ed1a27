"""Times contenders side by side: each run in a fresh process, in alternation, keeping the fastest."""

from __future__ import annotations  # MegEngine's Python 3.9 imports this too.

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

VENVS = Path(__file__).resolve().parents[1] / ".venvs"

#: Imports are not timed, and ours load on first use, so they are all done beforehand.
OURS = """
import importlib, pkgutil, crc32c, zlib_ng.zlib_ng, ml_dtypes, xxhash, numpy as np, checkpoint_hub as ch
for module in pkgutil.walk_packages(ch.__path__, "checkpoint_hub."):
    if not module.name.endswith(("__main__", ".testing")):
        importlib.import_module(module.name)
from checkpoint_hub.formats import registry; list(registry.backends())
"""
_CHILD = """
import glob, json, mmap, os, sys, time
def status(key):
    return int(next(line for line in open("/proc/self/status") if line.startswith(key)).split()[1]) * 1024
scope = {}
exec(sys.argv[1], scope)
timed = compile(sys.argv[2], "timed", "exec")
# A virtual machine may drop idle files from its page cache.
for name in (name for key in ("path", "other") if key in scope and sys.argv[4] == "warm" for name in glob.glob(os.path.dirname(scope[key]) + "/**", recursive=True)):
    if os.path.isfile(name):
        with open(name, "rb") as file, open(os.devnull, "wb") as null:
            while os.sendfile(null.fileno(), file.fileno(), None, 1 << 30): pass
# Pages that a virtual machine has never touched cost several times more than recycled ones.
with mmap.mmap(-1, int(sys.argv[3]), flags=mmap.MAP_PRIVATE) as pages:
    pages.madvise(mmap.MADV_HUGEPAGE)
    pages[::4096] = bytes(len(pages) // 4096)
open("/proc/self/clear_refs", "w").write("5")
before, start = status("VmRSS"), time.perf_counter()
exec(timed, scope)
seconds = time.perf_counter() - start
note = scope.get("note", "")
print(json.dumps([seconds, status("VmHWM") - before, str(note() if callable(note) else note)]))
"""


@dataclass
class Contender:
    """`timed` is Python, run after `setup`; it may set `note`, to text or a function. A list is a command, timed as a whole process.

    If `setup` sets `path` or `other`, the files beside those are brought into the page cache first.
    """

    name: str
    timed: str | Sequence[str]
    setup: str = OURS
    #: For a peer: how many times faster than it we aim to be.
    target: float | None = None
    python: str | Path = sys.executable


@dataclass
class Case:
    title: str
    ours: Contender
    peers: list[Contender] = field(default_factory=list)
    #: Files to drop from the page cache before each run.
    cold: Sequence[Path] = ()
    #: Bytes of memory to touch and free before each run.
    recycle: int = 2 << 30


@dataclass
class Timing:
    seconds: float
    #: Growth of peak resident memory while timed; None for a command.
    memory: int | None
    note: str = ""


def _run(contender: Contender, case: Case) -> Timing:
    for path in case.cold:
        with open(path, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    is_python = isinstance(contender.timed, str)
    command = (
        [
            contender.python,
            "-c",
            _CHILD,
            contender.setup,
            contender.timed,
            str(case.recycle),
            "cold" if case.cold else "warm",
        ]
        if is_python
        else contender.timed
    )
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - start
    if done.returncode:
        raise RuntimeError(f"{case.title}, {contender.name}: {done.stderr[-2000:]}")
    return Timing(*json.loads(done.stdout.splitlines()[-1])) if is_python else Timing(seconds, None)


def measure(case: Case, rounds: int) -> list[Timing]:
    """Ours, then each peer's."""
    runs = [[_run(contender, case) for contender in (case.ours, *case.peers)] for _ in range(rounds)]
    return [min(timings, key=lambda timing: timing.seconds) for timings in zip(*runs, strict=True)]


HEADER = "| case | ours | peak memory | peer | its time | its memory | peer ÷ ours | target |\n|---|--:|--:|---|--:|--:|--:|---|"


def _time(timing: Timing) -> str:
    text = f"{timing.seconds:.2f} s" if timing.seconds >= 1 else f"{timing.seconds * 1000:.3g} ms"
    return f"{text} ({timing.note})" if timing.note else text


def _memory(timing: Timing) -> str:
    return "" if timing.memory is None else f"{max(timing.memory, 0) / 1e6:,.0f} MB"


def rows(case: Case, timings: list[Timing]) -> list[str]:
    ours, *others = timings
    lines, start = [], f"| {case.title} | {_time(ours)} | {_memory(ours)} |"
    for peer, timing in zip(case.peers, others, strict=True):
        ratio = timing.seconds / ours.seconds
        verdict = f"{peer.target:.3g}: {'met' if ratio >= peer.target else '**missed**'}" if peer.target else ""
        lines.append(f"{start} {peer.name} | {_time(timing)} | {_memory(timing)} | {ratio:.2f} | {verdict} |")
        start = "| | | |"
    return lines or [f"{start} | | | | |"]
