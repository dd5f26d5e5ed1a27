"""A JSON index that spreads tensors over several files of any format."""

import json
from bisect import bisect_left
from functools import cache

from checkpoint_hub.formats._common.flatten import Flattener
from checkpoint_hub.formats.backend import Context
from checkpoint_hub.model.catalog import Catalog
from checkpoint_hub.storage.parallel import run_all


def _has_entry(names: list[str], key: str) -> bool:
    """Whether sorted `names` have `key`, or the contents of a container by that name."""
    same, inner = (names[at : at + 1] for at in (bisect_left(names, key), bisect_left(names, f"{key}.")))
    return same == [key] or any(name.startswith(f"{key}.") for name in inner)


def describe(file: Context) -> Catalog:
    index = json.loads(file.read(0, file.size))
    # Keras maps groups of weights to lists of files.
    homes = {name: [home] if isinstance(home, str) else home for name, home in index["weight_map"].items()}
    paths = list(dict.fromkeys(path for group in homes.values() for path in group))
    shards = dict(
        zip(
            paths,
            run_all(file.describe, [file.sibling(path) for path in paths], file.blob.waiting_threads),
            strict=True,
        )
    )
    catalog = Catalog(format=next((shard.format for shard in shards.values()), ""))
    Flattener(file, catalog).flatten(index.get("metadata") or {}, file.size)
    held = cache(lambda path: sorted([*shards[path].tensors, *shards[path].skipped, *shards[path].metadata]))
    for name, (path, *_) in homes.items():
        if name in shards[path].tensors:
            catalog.add(name, shards[path].tensors[name], shards[path].quantization.get(name))
        elif catalog.format != "keras" and not _has_entry(held(path), name):
            raise file.corrupt(f"it puts tensor {name!r} in {path!r}, which has no such tensor")
    for shard in shards.values():
        for key, value in shard.metadata.items():
            if key not in catalog.metadata or repr(catalog.metadata[key]) != repr(value):
                catalog.note(key, value)
        catalog.skipped |= shard.skipped
        for name, location in shard.tensors.items():
            if name not in homes:
                catalog.add(name, location, shard.quantization.get(name))
    catalog.labels = lambda: {name: label for shard in shards.values() for name, label in shard.labels().items()}
    return catalog
