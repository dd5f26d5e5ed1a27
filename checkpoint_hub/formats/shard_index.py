"""A JSON index that spreads tensors over several files of any format."""

import json

from checkpoint_hub.formats._common.flatten import Flattener
from checkpoint_hub.formats.backend import Context
from checkpoint_hub.model.catalog import Catalog
from checkpoint_hub.storage.parallel import run_all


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
    for name, (path, *_) in homes.items():
        if name in shards[path].tensors:
            catalog.add(name, shards[path].tensors[name], shards[path].quantization.get(name))
        elif name not in shards[path].skipped and name not in shards[path].metadata and catalog.format != "keras":
            raise file.corrupt(f"it puts tensor {name!r} in {path!r}, which has no such tensor")
    for shard in shards.values():
        catalog.metadata = shard.metadata | catalog.metadata
        catalog.skipped |= shard.skipped
        for name, location in shard.tensors.items():
            if name not in homes:
                catalog.add(name, location, shard.quantization.get(name))
    catalog.labels = lambda: {name: label for shard in shards.values() for name, label in shard.labels().items()}
    return catalog
