"""TorchScript archives."""

import json
from functools import cache

from checkpoint_hub.formats._common.model_json import add_tensor, table_entries
from checkpoint_hub.formats.backend import Context
from checkpoint_hub.formats.torch.archive import TorchArchive
from checkpoint_hub.formats.torch.source_ranges import source_map_of
from checkpoint_hub.model.catalog import Catalog, SourceMap
from checkpoint_hub.model.errors import parsing

_RANGES = ".debug_pkl"


def describe(file: Context) -> Catalog:
    archive, catalog = TorchArchive(file, ["data.pkl", "constants.pkl", "model.json"]), Catalog()
    if "data.pkl" in archive.contents:
        root, inner = archive.unpickle(archive.contents["data.pkl"])
        archive.objects(inner, catalog, "data").flatten(root, inner.size)
        constants, inner = archive.unpickle(archive.contents["constants.pkl"])
        # Named as the generated code names them. Freezing moves every weight here.
        named = {f"c{position}": constant for position, constant in enumerate(constants)}
        archive.objects(inner, catalog, "constants").flatten(named, inner.size, "CONSTANTS")
    else:
        for name, tensor in table_entries(json.loads(archive.contents["model.json"]), file):
            add_tensor(catalog, name, tensor, tensor, archive.record(tensor["data"]["key"]))
    names = archive.names()
    for name, data in archive.read([name for name in names if name.startswith("extra/")]).items():
        text = data.decode(errors="replace")
        catalog.note(name, text if text.encode() == data else data)

    def code() -> dict[str, str]:
        files = archive.read([name for name in names if name.startswith("code/") and name.endswith(".py")])
        return {name: data.decode() for name, data in files.items()}

    @cache
    def source_map(name: str) -> SourceMap:
        if not archive.has(name + _RANGES):
            return []
        with parsing(file.name, f"the source ranges of {name!r}"):
            return source_map_of(*archive.unpickle(archive.read([name + _RANGES])[name + _RANGES]))

    catalog.code, catalog.source_map = file.lazily("its code", code), source_map
    return catalog
