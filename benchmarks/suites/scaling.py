"""Ten times the size, beside ourselves at the usual size. Runs only with BENCH_HUGE=1, and needs 30 GB of disk."""

import os
from collections.abc import Iterator
from pathlib import Path

import checkpoint_hub as ch
from benchmarks import data
from benchmarks.harness import OURS, Case, Contender
from benchmarks.peers import ours
from benchmarks.suites.writing import empty_folder


def _huge() -> Path:
    """Ten copies of the large model. They are written by us, since `torch.save` would need them all in memory."""
    path = data.ROOT / "huge-model.pt" / "model.pt"
    if not path.exists():
        arrays = data.tensors("large")

        class Copies(ch.TensorSource):
            def names(self):
                return [f"{copy}.{name}" for copy in range(10) for name in arrays]

            def info(self, name):
                return ch.TensorInfo(name, "float32", arrays[name[2:]].shape)

            def read_many(self, names):
                return {name: arrays[name[2:]].copy() for name in names}

        ch.save(Copies(), path)
    return path


def cases() -> Iterator[Case]:
    if os.environ.get("BENCH_HUGE") != "1":
        return
    for title, file in (("torch zip", "model.pt"), ("safetensors", "model.safetensors")):
        tenth = ours("many", file, name="ours on 50,000")
        yield Case(f"load 500,000 tensors, {title}", ours("most", file), [tenth], recycle=3 << 30)
    sizes = {"ours": _huge(), "ours on 1.3 GB": data.checkpoint("large", "model.pt")}
    for title, timed in (("verify", "assert ch.open(source).verify()"), ("convert", "ch.convert(source, path)")):
        large, tenth = (
            Contender(name, timed, OURS + empty_folder(source, "out.safetensors")) for name, source in sizes.items()
        )
        yield Case(f"{title} 13 GB, torch, cold", large, [tenth], cold=list(sizes.values()), recycle=1 << 28)
    data.scratch("")
