"""The names and shapes that a port must produce."""

from collections.abc import Callable
from dataclasses import dataclass, field

from checkpoint_hub.engine.source import TensorSource
from checkpoint_hub.model.info import TensorInfo


@dataclass
class Target:
    #: A dtype is "" where any will do.
    infos: dict[str, TensorInfo]
    labels: Callable[[], dict[str, str]] = dict
    #: For a live model, the class of the layer that holds each tensor.
    classes: dict[str, str] = field(default_factory=dict)
    #: Only ever compared with the source's, by `suggest`.
    values: Callable[[], TensorSource] | None = None

    @classmethod
    def of(cls, source: TensorSource) -> Target:
        return cls({name: source.info(name) for name in source.names()}, source.details.labels, values=lambda: source)
