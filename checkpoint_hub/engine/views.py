"""Lazy views of another TensorSource."""

import re
from collections.abc import Collection, Generator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from checkpoint_hub.engine.source import Chunk, TensorSource
from checkpoint_hub.model.catalog import Details
from checkpoint_hub.model.dtypes import Array
from checkpoint_hub.model.info import TensorInfo, VerifyReport


class View(TensorSource):
    """Passes everything on to `source`. Subclasses override what they change."""

    def __init__(self, source: TensorSource) -> None:
        self.source = source

    @property
    def details(self) -> Details:
        return self.source.details

    def names(self) -> Collection[str]:
        return self.source.names()

    def info(self, name: str) -> TensorInfo:
        return self.source.info(name)

    def read_many(self, names: Sequence[str]) -> dict[str, Array]:
        return self.source.read_many(names)

    def read_slice(self, name: str, index: Any) -> Array:
        return self.source.read_slice(name, index)

    def stream(self, names: Sequence[str]) -> Generator[tuple[str, Array]]:
        return self.source.stream(names)

    def chunks(self, names: Sequence[str]) -> Generator[Chunk]:
        return self.source.chunks(names)

    def verify_tensors(self, names: Sequence[str]) -> VerifyReport:
        return self.source.verify_tensors(names)

    def close(self) -> None:
        self.source.close()


def _matcher(patterns: Sequence[str]) -> re.Pattern[str]:
    """Only `*` and `?` are special: real names hold brackets."""
    from fnmatch import translate

    return re.compile("|".join(translate(pattern.replace("[", "[[]")) for pattern in patterns) or "(?!)")


class Selected(View):
    """The tensors that match one of `patterns` and none of `exclude`."""

    def __init__(self, source: TensorSource, patterns: Sequence[str], exclude: Sequence[str] = ()) -> None:
        super().__init__(source)
        self._patterns, self._exclude = patterns, exclude

    def __reduce__(self) -> tuple[Any, ...]:
        return Selected, (self.source, self._patterns, self._exclude)

    def _matching(self, names: Collection[str]) -> dict[str, None]:
        wanted, unwanted = _matcher(self._patterns).match, _matcher(self._exclude).match
        return dict.fromkeys(name for name in names if wanted(name) and not unwanted(name))

    @cached_property
    def _names(self) -> dict[str, None]:
        return self._matching(self.source.names())

    @cached_property
    def _details(self) -> Details:
        whole = self.source.details
        return whole.but(
            skipped={name: whole.skipped[name] for name in self._matching(whole.skipped)},
            labels=lambda: {name: label for name, label in whole.labels().items() if name in self._names},
        )

    @property
    def details(self) -> Details:
        return self._details

    @cached_property
    def _first_selected(self) -> dict[str, str]:
        """For each group of tied tensors whose first name is left out, the first that is in."""
        ties = ((self.source.info(name).tied_to, name) for name in reversed(self._names))
        return {first: name for first, name in ties if first is not None}

    def _own(self, names: Sequence[str]) -> Sequence[str]:
        for name in names:
            if name not in self._names:
                raise self.absent(name)
        return names

    def names(self) -> Collection[str]:
        return self._names.keys()

    def info(self, name: str) -> TensorInfo:
        info = self.source.info(self._own([name])[0])
        if info.tied_to is None or info.tied_to in self._names:
            return info
        first = self._first_selected[info.tied_to]
        return replace(info, tied_to=None if first == name else first)

    def read_many(self, names: Sequence[str]) -> dict[str, Array]:
        return self.source.read_many(self._own(names))

    def read_slice(self, name: str, index: Any) -> Array:
        return self.source.read_slice(self._own([name])[0], index)

    def stream(self, names: Sequence[str]) -> Generator[tuple[str, Array]]:
        return self.source.stream(self._own(names))

    def chunks(self, names: Sequence[str]) -> Generator[Chunk]:
        return self.source.chunks(self._own(names))
