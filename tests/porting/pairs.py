"""The pairs in tests/ports, and the scoring of suggested rules."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import checkpoint_hub as ch
from tests.support.corpus import readable

PORTS = Path(__file__).resolve().parents[1] / "ports"
NAMES = readable(sorted(folder.name for folder in PORTS.iterdir() if folder.is_dir()))
PRESETS = {"tf1-bert": "tf-bert", "tf1-gpt2": "tf-gpt2", "meta-llama": "meta-llama:head_dim=6"}


def described(array):
    return {
        "dtype": array.dtype.name,
        "shape": list(array.shape),
        "sha256": hashlib.sha256(array.tobytes()).hexdigest(),
    }


class Pair:
    def __init__(self, name):
        self.folder = PORTS / name
        self.expected = json.loads((self.folder / "expected.json").read_text())
        self.source, self.target = self.folder / self.expected["source"], self.folder / "target.safetensors"
        self.rules = PRESETS.get(name, self.folder / "port.rules")


@dataclass
class Score:
    decidable: int
    right: int
    doubted: int
    total: int
    silently_wrong: list


def score(source, target, expected, undecidable=(), **options):
    """`expected` describes each right tensor. One that is absent or differs is wrong."""
    rules = ch.suggest(source, target, **options)
    with ch.port(source, str(rules), target) as ported:
        right = {name for name, array in ported.items() if described(array) == expected.get(name)}
    decidable = expected.keys() - set(undecidable)
    silent = [name for name in expected if name not in right and name not in rules.doubts]
    return Score(len(decidable), len(right & decidable), len(expected.keys() & rules.doubts), len(expected), silent)
