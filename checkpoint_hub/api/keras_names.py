"""Which of a checkpoint's tensors each variable of a Keras model is."""

import re
import sys
from collections import Counter
from typing import Any

from checkpoint_hub.engine.source import TensorSource
from checkpoint_hub.model.errors import OptionError


class _Recorder:
    """Stands in for Keras's weights file, to learn the path under which each variable would be saved."""

    def __init__(self, found: dict[int, str], path: str = "") -> None:
        self._found, self._path = found, path

    def __bool__(self) -> bool:
        return True

    def make(self, path: str, metadata: Any = None) -> _Recorder:
        return _Recorder(self._found, path.replace("\\", "/"))

    def __setitem__(self, key: str, variable: Any) -> None:
        if hasattr(variable, "assign"):
            self._found.setdefault(id(variable), f"{self._path}/vars/{key}".lstrip("/"))


def _saved_paths(model: Any) -> dict[int, str]:
    """By a variable's id. Keras 3 has no public way to ask; without this one, only the variables' own paths match."""
    found: dict[int, str] = {}
    saving = sys.modules.get("keras.src.saving.saving_lib")
    if saving and hasattr(saving, "_save_state"):
        # Keras insists on its own class of store.
        store = type("Recorder", (_Recorder, saving.H5IOStore), {})(found)
        saving._save_state(model, store, None, inner_path="", visited_saveables=set())
    # An optimizer hands over copies of its values, but in the order of its variables.
    variables = getattr(getattr(model, "optimizer", None), "variables", ()) if found else ()
    return found | {id(variable): f"optimizer/vars/{at}" for at, variable in enumerate(variables)}


def variable_path(variable: Any) -> str:
    return str(getattr(variable, "path", variable.name)).removesuffix(":0")


def keras_variables(model: Any, source: TensorSource) -> dict[str, Any]:
    """The variables by the checkpoint's names for them, or else by their own paths."""
    if not model.weights:
        raise OptionError("The Keras model has no weights yet. Build it, or call it once, before load_into().")
    known = {label: name for name, label in source.details.labels().items()} | {name: name for name in source.names()}
    # A Keras file keeps its names when it is converted.
    saved = _saved_paths(model) if any("vars/" in name for name in source.names()) else {}
    if source.details.format == "keras":
        # The old HDF5 layout has each variable's path inside its layer's group.
        known = {re.sub(r"^(model_weights/)?[^/]+/|:0$", "", name): name for name in source.names()} | known
    optimizer = getattr(getattr(model, "optimizer", None), "variables", ())
    wanted = [*model.weights, *(variable for variable in optimizer if saved.get(id(variable)) in known)]
    names = []
    for variable in wanted:
        path = variable_path(variable)
        spellings = saved.get(id(variable)), path, path.removeprefix(f"{model.name}/")
        names.append(next((known[one] for one in spellings if one in known), path))
    if repeated := [name for name, uses in Counter(names).items() if uses > 1]:
        raise OptionError(f"Several of the model's variables are called {repeated[0]!r}. Pass a dict of them instead.")
    return dict(zip(names, wanted, strict=True))
