"""The names and shapes of a live model, or of a dict."""

import os
import sys
from collections.abc import Iterator, Mapping
from numbers import Integral
from typing import Any

from checkpoint_hub.api.foreign import any_dtype_name
from checkpoint_hub.api.in_memory import InMemory
from checkpoint_hub.api.keras_names import variable_path
from checkpoint_hub.engine.source import TensorSource
from checkpoint_hub.model.errors import OptionError
from checkpoint_hub.model.info import TensorInfo
from checkpoint_hub.porting.target import Target


def is_url(target: Any) -> bool:
    return isinstance(target, str | os.PathLike) or hasattr(target, "seek")


def _is_shape(value: Any) -> bool:
    return isinstance(value, tuple | list) and all(isinstance(size, Integral) for size in value)


def _leaves(tree: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
        if _is_shape(value) or not isinstance(value, Mapping | list | tuple):
            yield f"{prefix}{key}", value
        else:
            yield from _leaves(value, f"{prefix}{key}.")


def _info(name: str, value: Any) -> TensorInfo:
    """Only `shape` and `dtype` are touched, so that meta tensors and abstract arrays serve too."""
    if _is_shape(value):
        return TensorInfo(name, "", tuple(map(int, value)))
    if not hasattr(value, "shape") or not hasattr(value, "dtype"):
        raise OptionError(f"The target's {name!r} is a {type(value).__name__}. Give a shape or an array.")
    return TensorInfo(name, any_dtype_name(value.dtype), tuple(map(int, value.shape)))


def _keras(model: Any) -> tuple[dict[str, Any], dict[str, str]]:
    paths = {id(weight): variable_path(weight) for weight in model.weights}
    if not paths or len(set(paths.values())) < len(paths):
        raise OptionError("The Keras model has no weights yet, or two with one path. Build it, with distinct names.")
    classes, layers = dict[str, str](), [model]
    for layer in layers:  # Inner layers come later, and so have the last word.
        classes |= {paths[id(weight)]: type(layer).__name__ for weight in layer.weights if id(weight) in paths}
        layers += getattr(layer, "layers", [])
    return {paths[id(weight)]: weight for weight in model.weights}, classes


def _contents(model: Any) -> tuple[Mapping[str, Any], dict[str, str]]:
    """A model's tensors, and the class of the layer that holds each."""
    if isinstance(model, Mapping):
        return (model.to_pure_dict() if hasattr(model, "to_pure_dict") else model), {}
    if hasattr(model, "trainable_weights"):
        return _keras(model)
    if hasattr(model, "state_dict"):
        state = {name: value for name, value in model.state_dict().items() if hasattr(value, "shape")}
        layers = dict(model.named_modules()) if hasattr(model, "named_modules") else {}
        owners = {name: layers.get(name.rpartition(".")[0]) for name in state}
        return state, {name: type(layer).__name__ for name, layer in owners.items() if layer is not None}
    nnx: Any = sys.modules.get("flax.nnx")
    if nnx and isinstance(model, nnx.Module):
        return nnx.state(model, nnx.Not(nnx.RngState)).to_pure_dict(), {}
    raise OptionError(
        f"A {type(model).__name__} cannot be a target. Give a checkpoint, a URL, a model or a dict of shapes."
    )


def target_of(target: Any) -> Target:
    if isinstance(target, TensorSource):
        return Target.of(target)
    tree, classes = _contents(target)
    leaves = dict(_leaves(tree))
    infos = {name: _info(name, value) for name, value in leaves.items()}
    arrays = {name: v for name, v in leaves.items() if hasattr(v, "__array__") and not getattr(v, "is_meta", False)}
    return Target(infos, classes=classes, values=lambda: InMemory(arrays))
