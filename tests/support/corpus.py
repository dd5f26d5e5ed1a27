"""Small checkpoints that the real frameworks wrote, each with what that framework reads from it."""

import hashlib
import json
import sys
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1] / "corpus"


@dataclass(frozen=True)
class Case:
    id: str

    @property
    def folder(self):
        return ROOT / self.id

    @cached_property
    def expected(self):
        return json.loads((self.folder / "expected.json").read_text(encoding="utf-8"))

    @property
    def extra(self):
        return self.expected.get("extra", {})

    @property
    def path(self):
        return self.folder / self.expected["open"]

    @property
    def options(self):
        """What `open` needs besides the path."""
        return {"backend_options": {"schema": self.extra["schema"]}} if self.extra.get("layout") == "untyped" else {}

    def check(self, arrays):
        """Assert that `arrays` are the tensors that the framework gave."""
        wanted = {
            name: {key: entry[key] for key in ("dtype", "shape", "sha256")}
            for name, entry in self.expected["tensors"].items()
            if name != "_CHECKPOINTABLE_OBJECT_GRAPH"
        }
        got = {name: summary(array) for name, array in arrays.items()}
        match = self.expected.get("match", "exact")
        if match == "values":
            left = list(got.values())
            for entry in wanted.values():
                assert entry in left
                left.remove(entry)
        else:
            assert (got if match == "exact" else {name: got.get(name) for name in wanted}) == wanted


def readable(ids):
    """Without Keras's files on Python 3.15, unless h5py has been built for it."""
    return [name for name in ids if not name.startswith("keras") or sys.version_info < (3, 15) or find_spec("h5py")]


def cases(pattern="*/*"):
    ids = [path.parent.relative_to(ROOT).as_posix() for path in sorted(ROOT.glob(f"{pattern}/expected.json"))]
    return list(map(Case, readable(ids)))


def path_of(case_id):
    return Case(case_id).path


def summary(array):
    """An array as expected.json describes one."""
    digest = hashlib.sha256()
    if array.dtype.hasobject:
        for item in array.flat:
            digest.update(len(item).to_bytes(8, "little") + item)
    else:
        digest.update(array.tobytes())
    return {
        "dtype": "bytes" if array.dtype.hasobject else array.dtype.name,
        "shape": list(array.shape),
        "sha256": digest.hexdigest(),
    }
