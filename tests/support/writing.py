"""What the tests of the writers share."""

import re

import numpy as np

import checkpoint_hub as ch
from tests.support.corpus import summary

FORMATS = ("safetensors", "torch", "tf-bundle", "pytorch1", "megengine-graph", "pickle", "adept", "npz")


def weights(seed=0, count=4, shape=(5, 7)):
    random = np.random.default_rng(seed)
    return {f"layer{at}.weight": random.standard_normal(shape, np.float32) for at in range(count)}


def summaries(arrays):
    return {name: summary(np.asarray(array)) for name, array in arrays.items()}


def stored(url, **options):
    return summaries(ch.load(url, **options))


def contents(folder):
    """Every file, hidden ones too."""
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def converted(case, target, format, **options):
    """Write what `format` can hold of a corpus case. Returns the report, and the arrays that were left out.

    Whatever is left out must have been refused first, by name and for its dtype, its scales, its shape or its name.
    """
    with ch.open(case.path, **case.options) as checkpoint:
        try:
            return ch.save(checkpoint, target, format, **options), {}
        except ch.UnsupportedTensorError as error:
            refused = error.reasons if len(checkpoint) else {}
        assert all(
            re.match("the format has no|its quantisation scales|it has shape|its name is not safe", why)
            for why in refused.values()
        )
        rest = checkpoint.select(exclude=list(refused)) if len(refused) < len(checkpoint) else None
        return rest and ch.save(rest, target, format, **options), checkpoint.read_many(list(refused))
