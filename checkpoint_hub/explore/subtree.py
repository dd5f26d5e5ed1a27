"""A lazy view of one branch of the tree."""

from collections.abc import Collection, Generator, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from checkpoint_hub.engine.source import Chunk, TensorSource
from checkpoint_hub.engine.views import View
from checkpoint_hub.model.catalog import Details
from checkpoint_hub.model.dtypes import Array
from checkpoint_hub.model.errors import OptionError
from checkpoint_hub.model.info import TensorInfo, VerifyReport


class Subtree(View):
    """The tensors under `path`, by the rest of their names."""

    def __init__(self, source: TensorSource, path: str) -> None:
        super().__init__(source)
        self._path = path
        self._prefixes = (path,) if path.endswith((".", "/")) else (f"{path}.", f"{path}/")

    def __reduce__(self) -> tuple[Any, ...]:
        return Subtree, (self.source, self._path)

    def _short(self, name: str) -> str:
        return name[len(self._prefixes[0]) :]

    def _under(self, entries: dict[str, str]) -> dict[str, str]:
        return {self._short(name): value for name, value in entries.items() if name.startswith(self._prefixes)}

    @cached_property
    def _full_names(self) -> dict[str, str]:
        names = [name for name in self.source.names() if name.startswith(self._prefixes)]
        found = {self._short(name): name for name in names}
        if len(found) < len(names):
            choices = " or ".join(map(repr, self._prefixes))
            raise OptionError(f"{self.source.details.name} has two branches called {self._path!r}. Ask for {choices}.")
        return found

    @cached_property
    def _first_tied(self) -> dict[str, str]:
        """For each tensor's owner, which may lie outside, the first name that it has in here."""
        owners = ((self.source.info(full).tied_to or full, name) for name, full in reversed(self._full_names.items()))
        return dict(owners)

    def _full(self, names: Iterable[str]) -> list[str]:
        try:
            return [self._full_names[name] for name in names]
        except KeyError as error:
            raise self.absent(error.args[0]) from None

    @cached_property
    def _details(self) -> Details:
        whole = self.source.details
        return whole.but(
            name=f"{whole.name} [{self._path}]",
            skipped=self._under(whole.skipped),
            labels=lambda: self._under(whole.labels()),
        )

    @property
    def details(self) -> Details:
        return self._details

    def names(self) -> Collection[str]:
        return self._full_names.keys()

    def info(self, name: str) -> TensorInfo:
        info = self.source.info(*self._full([name]))
        first = name if info.tied_to is None else self._first_tied[info.tied_to]
        return replace(info, name=name, tied_to=None if first == name else first)

    def read_many(self, names: Sequence[str]) -> dict[str, Array]:
        return {self._short(name): array for name, array in self.source.read_many(self._full(names)).items()}

    def read_slice(self, name: str, index: Any) -> Array:
        return self.source.read_slice(self._full([name])[0], index)

    def stream(self, names: Sequence[str]) -> Generator[tuple[str, Array]]:
        return ((self._short(name), array) for name, array in self.source.stream(self._full(names)))

    def chunks(self, names: Sequence[str]) -> Generator[Chunk]:
        return (chunk._replace(name=self._short(chunk.name)) for chunk in self.source.chunks(self._full(names)))

    def verify_tensors(self, names: Sequence[str]) -> VerifyReport:
        report = self.source.verify_tensors(self._full(names))
        checked, unchecked = (list(map(self._short, found)) for found in (report.checked, report.without_checksum))
        return VerifyReport(checked, unchecked, self._under(report.damaged))
