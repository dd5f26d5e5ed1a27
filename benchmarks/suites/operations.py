"""Each operation on the 1.3 GB files, through the API and the command, with a warm and a cold page cache."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.data import checkpoint, scratch
from benchmarks.harness import Case, Contender
from benchmarks.peers import ours, peer, with_path
from benchmarks.suites.exploring import NUMPY_DIFF

COMMAND = str(Path(sys.executable).with_name("checkpoint-hub"))
NAME = "embeddings.word.weight"
_SAFE_OPEN = "from safetensors import safe_open; import numpy"
#: The limit of the disk or the page cache: the same bytes, read by every core and thrown away.
_RAW_READ = """
def read(start):
    buffer = bytearray(1 << 19)
    for at in range(start, start + (8 << 20), len(buffer)):
        os.preadv(file, [buffer], at)
file = os.open(path, os.O_RDONLY)
list(ThreadPoolExecutor(os.cpu_count()).map(read, range(0, os.path.getsize(path), 8 << 20)))
"""


def _peer(name: str, setup: str, timed: str, file: str) -> Contender:
    return Contender(name, timed, with_path(setup, "large", file))


def _api() -> Iterator[Case]:
    torch, safe = "model.pt", "model.safetensors"
    mapped = "torch.load(path, mmap=True)"
    operations = {
        "list": (
            "c = ch.open(path); [c.info(n) for n in c]",
            f"[v.shape for v in {mapped}.values()]",
            "f = safe_open(path, 'np'); [f.get_slice(n).get_shape() for n in f.keys()]",
        ),
        "one tensor of 125 MB": (
            f"r = ch.open(path)[{NAME!r}]",
            f"r = {mapped}[{NAME!r}].clone()",
            f"r = safe_open(path, 'np').get_tensor({NAME!r})",
        ),
        "1,000 rows": (
            f"r = ch.open(path).read({NAME!r}, slice(1000))",
            f"r = {mapped}[{NAME!r}][:1000].clone()",
            f"r = safe_open(path, 'np').get_slice({NAME!r})[:1000]",
        ),
    }
    for title, (mine, torchs, theirs) in operations.items():
        yield Case(
            f"{title}, torch",
            ours("large", torch, mine),
            [_peer("torch.load, mmap", "import torch", torchs, torch)],
            recycle=1 << 29,
        )
        yield Case(
            f"{title}, safetensors",
            ours("large", safe, mine),
            [_peer("safe_open", _SAFE_OPEN, theirs, safe)],
            recycle=1 << 29,
        )
    raw = _peer(
        "raw read, nothing kept", "import os; from concurrent.futures import ThreadPoolExecutor", _RAW_READ, torch
    )
    testzip = _peer("zipfile.testzip", "import zipfile", "zipfile.ZipFile(path).testzip()", torch)
    yield Case("verify, torch", ours("large", torch, "assert ch.open(path).verify()"), [testzip, raw])
    yield Case("load, torch", ours("large", torch), [raw])
    yield Case(
        "load, torch, cold",
        ours("large", torch),
        [peer("torch.load", "large", torch), raw],
        cold=[checkpoint("large", torch)],
    )
    views = [peer(name, "large", torch) for name in ("torch.load, mmap", "ztensor, views")]
    yield Case("mmap=True, torch, verified", ours("large", torch, "r = ch.load(path, mmap=True)"), views)
    yield Case(
        "mmap=True, torch, verify=False", ours("large", torch, "r = ch.load(path, mmap=True, verify=False)"), views
    )
    views = [peer(name, "large", safe) for name in ("safetensors.torch, mmap", "ztensor, views")]
    yield Case("mmap=True, safetensors", ours("large", safe, "r = ch.load(path, mmap=True)"), views)


def _commands() -> Iterator[Case]:
    def python(name: str, script: str, target: float | None = None) -> Contender:
        return Contender(name, [sys.executable, "-c", script, path], target=target)

    for model, title in (("large", "`ls`"), ("many", "`ls`, 50,000 tensors")):
        path = str(checkpoint(model, "model.pt"))
        listing = (
            "import sys, torch\nfor k, v in torch.load(sys.argv[1], mmap=True).items(): print(k, v.dtype, v.shape)"
        )
        yield Case(
            f"{title}, whole process",
            Contender("ours", [COMMAND, "ls", path]),
            [python("import torch, load with mmap", listing, 8 if model == "large" else None)],
        )
    path = str(checkpoint("large", "model.pt"))
    row = f"import sys, torch; print(torch.load(sys.argv[1], mmap=True)[{NAME!r}][0])"
    yield Case(
        "`show` of a row, whole process",
        Contender("ours", [COMMAND, "show", path, NAME, "--slice", "0"]),
        [python("import torch, load with mmap", row)],
    )
    yield Case(
        "`verify`, whole process",
        Contender("ours", [COMMAND, "verify", path]),
        [Contender("python -m zipfile -t", [sys.executable, "-m", "zipfile", "-t", path])],
    )
    other, out = str(checkpoint("large", "tuned.pt")), str(scratch("out.safetensors"))
    save = "import os, sys, torch, safetensors.torch as st; state = torch.load(sys.argv[1])\n"
    synced = f"st.save_file(state, {out!r}); os.fsync(os.open({out!r}, os.O_RDONLY))"
    turn = "state = {name: value.t().contiguous() for name, value in state.items()}\n"
    rules = Path(out).with_name("transpose.rules")
    rules.write_text("{name} => {name} | T\n")
    for title, options, script in (
        ("`convert`", [], save),
        ("`convert --rules`", ["--rules", str(rules)], save + turn),
    ):
        yield Case(
            f"{title}, whole process",
            Contender("ours", [COMMAND, "convert", path, out, "--force", *options]),
            [python("import torch, load, save_file, sync", script + synced)],
        )
    # The command's status is 1 where the files differ.
    yield Case(
        "`diff`, whole process",
        Contender("ours", ["sh", "-c", '"$@"; test $? = 1', "sh", COMMAND, "diff", path, other]),
        [
            python(
                "import torch, load, numpy",
                f"import sys, torch, numpy as np; path, other = sys.argv[1], {other!r}" + NUMPY_DIFF,
            )
        ],
    )


def cases() -> Iterator[Case]:
    yield from _api()
    yield from _commands()
