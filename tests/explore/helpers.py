import os
import shutil

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import checkpoint_hub as ch
from checkpoint_hub.model.catalog import Details
from checkpoint_hub.model.dtypes import dtype_name
from tests.support.corpus import path_of

SEEDED = settings(max_examples=60, derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)

#: Markup for a browser, for rich, for a terminal and for Graphviz, and text that cannot be encoded.
HOSTILE = [
    "<script>document.title='ran'</script>",
    "</b></details><img src=x onerror=alert(1)>",
    "[bold red]rich[/]",
    "\x1b[31mred\x1b]0;title\x07\x9b2J",
    "line\nbreak\r\u202e",
    '"]; evil [label="\\N &lt; \\',
    "lone\ud800surrogate",
]


class Arrays(ch.TensorSource):
    """Tensors under names that no writer would take."""

    def __init__(self, arrays, **details):
        self.arrays, self._details = arrays, Details(**details)

    @property
    def details(self):
        return self._details

    def names(self):
        return self.arrays.keys()

    def info(self, name):
        if name not in self.arrays:
            raise self.absent(name)
        return ch.TensorInfo(name, dtype_name(self.arrays[name].dtype), self.arrays[name].shape)

    def read_many(self, names):
        return {name: self.arrays[name].copy() for name in names}


def holding(arrays, **details):
    return ch.Checkpoint(Arrays(arrays, **details))


def named(names, shape=(2,)):
    return holding(dict.fromkeys(names, np.ones(shape, np.float32)))


def corpus(case):
    return ch.open(path_of(case))


def hostile():
    texts = {text: text for text in HOSTILE}
    inputs = [ch.TensorInfo(text, text, (1,)) for text in HOSTILE]
    operators = [ch.Operator(text, text, (text,), (at,), (text,)) for at, text in enumerate(HOSTILE)]
    graph = ch.Graph(inputs, [ch.Output(text, at) for at, text in enumerate(HOSTILE)], operators, texts)
    arrays = {f"{text}{ending}": np.array([1, np.nan, 2]) for text in HOSTILE for ending in ("", ".a", ".b")}
    return holding(
        arrays, name="".join(HOSTILE), metadata=texts, skipped=texts, graphs=lambda: [graph], code=texts.copy
    )


def hostile_views():
    checkpoint = hostile()
    other = holding({name: array * 2 for name, array in list(checkpoint.items())[::2]})
    views = [checkpoint.tree(), checkpoint.health(), checkpoint.graph(), checkpoint.listing()]
    return [*views, ch.diff(checkpoint, other), *map(checkpoint.stats, HOSTILE)]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def program(name):
    if found := shutil.which(name):
        return found
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on the PATH")
