"""load_into: streaming a checkpoint into the memory that a model already has."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from checkpoint_hub.api.foreign import Foreign, foreign, is_tensor, is_torch
from checkpoint_hub.api.handover import torch_tensor
from checkpoint_hub.api.in_memory import flattened
from checkpoint_hub.api.keras_names import keras_variables
from checkpoint_hub.engine.casting import cast
from checkpoint_hub.engine.source import TensorSource
from checkpoint_hub.model.dtypes import Array, is_floating, numpy_dtype
from checkpoint_hub.model.errors import CheckpointError
from checkpoint_hub.model.info import TensorInfo
from checkpoint_hub.model.text import some
from checkpoint_hub.porting.value_steps import holds


class ModelMismatchError(CheckpointError, ValueError):
    """The checkpoint does not fit the model, which is left as it was."""


@dataclass(frozen=True)
class LoadReport:
    loaded: list[str]
    #: The model's tensors that keep their values.
    missing: list[str]
    #: The checkpoint's tensors that the model has no place for.
    unexpected: list[str]


def _targets(model: Any, source: TensorSource) -> dict[str, Any]:
    if hasattr(model, "trainable_weights"):  # Before torch, of whose Module a Keras model can be a subclass.
        return keras_variables(model, source)
    tree = model.state_dict(keep_vars=True) if hasattr(model, "named_parameters") else model
    if not isinstance(tree, Mapping):
        raise TypeError(f"expected a torch module, a Keras model or a dict of arrays, not {type(model).__name__}")
    return {name: value for name, value in flattened(tree).items() if is_tensor(value)}


def _misfit(info: TensorInfo, place: Foreign, target: Any) -> str | None:
    if info.shape != place.shape:
        return f"has shape {info.shape}, and the model's has {place.shape}"
    if is_torch(target):
        writable = not target.is_quantized and target.layout == sys.modules["torch"].strided
    else:
        writable = target.flags.writeable if isinstance(target, np.ndarray) else hasattr(target, "assign")
    if not writable:
        return "cannot be changed in place in the model; use load()"
    if info.quantization and info.dtype != place.dtype:
        return "is quantised; load from dequantize()"
    if not (holds(place.dtype, info.dtype) or (is_floating(info.dtype) and is_floating(place.dtype))):
        return f"is {info.dtype}, which the model's {place.dtype} cannot hold"
    return None


def _flat_view(target: Any) -> Any:
    """The target's own memory in one dimension, so that it can be filled in pieces; None if there is no such view."""
    if is_torch(target):
        return target.detach().view(-1) if target.is_contiguous() else None
    return np.asarray(target).reshape(-1) if isinstance(target, np.ndarray) and target.flags.c_contiguous else None


def _store(target: Any, values: Array) -> None:
    if is_torch(target):
        target.detach().copy_(torch_tensor(sys.modules["torch"], values))
    elif isinstance(target, np.ndarray):
        target[...] = values
    else:
        target.assign(values)


def fill(model: Any, source: TensorSource, strict: bool) -> LoadReport:
    targets, names, file = _targets(model, source), source.names(), source.details.name
    places = {name: foreign(name, target) for name, target in targets.items()}
    loaded = [name for name in names if name in targets]
    # Savers often keep just one name of tied weights.
    filled = {places[name].identity for name in loaded}
    missing = [name for name, place in places.items() if place.identity not in filled]
    unexpected = [name for name in names if name not in targets]
    reasons = {name: _misfit(source.info(name), places[name], targets[name]) for name in loaded}
    problems = [f"{name!r} {reason}" for name, reason in reasons.items() if reason][:8]
    if strict or not loaded:
        problems += [f"the checkpoint lacks {some(missing)}"] * bool(missing)
        problems += [f"the model has no {some(unexpected)}"] * bool(unexpected)
    if problems:
        lenient = ", or pass strict=False to fill only the names that both have" * bool(strict and loaded)
        advice = f"Rename or reshape tensors with port(){lenient}."
        raise ModelMismatchError("\n  ".join([f"{file} does not fit the model:", *problems]) + f"\n{advice}")

    def fitted(name: str, values: Array) -> Array:
        dtype = places[name].dtype
        if values.dtype == numpy_dtype(dtype):
            return values
        return cast(values, dtype, f"{file}: tensor {name!r}") if is_floating(dtype) else values.astype(dtype)

    flat = {name: view for name in loaded if (view := _flat_view(targets[name])) is not None}
    for name, values, start in source.chunks(list(flat)):
        _store(flat[name][start : start + values.size], fitted(name, values))
    for name, array in source.stream([name for name in loaded if name not in flat]):
        _store(targets[name], fitted(name, array))
    return LoadReport(loaded, missing, unexpected)
