"""HDF5 files, bare or in a `.keras` zip, with Keras's layer names as labels."""

import json
import re
from collections import Counter
from functools import partial

from checkpoint_hub.formats._common.flatten import Flattener
from checkpoint_hub.formats.backend import Context
from checkpoint_hub.formats.keras.hdf5 import Hdf5
from checkpoint_hub.model.catalog import Catalog


def _label(path: str, layer_names: dict[str, str]) -> str:
    parts = path.split("/")
    if parts[-2:-1] == ["vars"]:
        # Keras 3 builds paths from class names, and keeps each layer's own name on its `vars` group.
        names = [layer_names.get("/".join([*parts[:depth], "vars"])) for depth in range(1, len(parts) - 1)]
        return "/".join([*filter(None, names), parts[-1]]) if any(names) else path
    # Before that, a layer's group repeated its name.
    return re.sub(r"^(?:model_weights/)?(?:([^/]+)/(?=\1/))?|:0$", "", path)


def _labels(paths: list[str], layer_names: dict[str, str]) -> dict[str, str]:
    labels = {path: _label(path, layer_names) for path in paths}
    uses = Counter(labels.values())
    return {path: label if uses[label] == 1 else path for path, label in labels.items()}


def describe(file: Context) -> Catalog:
    catalog = Catalog()
    if file.head.startswith(b"PK"):
        from checkpoint_hub.storage.archives import member_blob

        members = file.zip.members
        config, *about = file.zip.read([members[name] for name in ("config.json", "metadata.json") if name in members])
        Flattener(file, catalog).flatten(json.loads(about[0]) if about else {}, file.size)
        catalog.note("config", config.decode())
        for name in members:
            if name.startswith("assets/") and not name.endswith("/"):
                catalog.skip(name, "it is a file in the archive, such as a vocabulary; unzip the archive to get it")
        file = file.within(member_blob(file.zip, members["model.weights.h5"], file.scope.access))
        # Where the member is small its checksum is checked now, before HDF5 sees damaged bytes.
        file.blob.confirm()
    hdf5 = Hdf5(file)
    hdf5.list_into(catalog)
    catalog.labels = file.lazily("its layer names", partial(_labels, list(catalog.tensors), hdf5.layer_names))
    return catalog
