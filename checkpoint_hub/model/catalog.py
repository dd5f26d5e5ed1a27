"""What a backend returns: every name in a file, and where its bytes lie."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from math import prod
from typing import Any

from checkpoint_hub.model.errors import corrupt
from checkpoint_hub.model.info import Graph, Quantization, SourceRange
from checkpoint_hub.model.limits import Limits
from checkpoint_hub.model.locations import Location, Strided

#: numpy refuses even an empty array whose other axes overflow, and casting or dequantising widens each element.
_MOST_ELEMENTS = 1 << 56

#: For one generated file: ascending byte offsets, each with the source that the code from there on came from.
SourceMap = Sequence[tuple[int, SourceRange | None]]


@dataclass(eq=False, repr=False)
class Details:
    """All that a checkpoint holds besides tensors. The functions run on first use."""

    #: Where the checkpoint is, without credentials.
    name: str = "<memory>"
    format: str = ""
    files: list[str] = field(default_factory=list)
    #: `Folder.home` of the first of those.
    home: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    labels: Callable[[], dict[str, str]] = dict
    graphs: Callable[[], list[Graph]] = list
    code: Callable[[], dict[str, str]] = dict
    source_map: Callable[[str], SourceMap] | None = None
    bytes_fetched: Callable[[], int] = int

    def but(self, **changes: Any) -> Details:
        return Details(**{field.name: getattr(self, field.name) for field in fields(Details)} | changes)


@dataclass(eq=False, repr=False)
class Catalog(Details):
    tensors: dict[str, Location] = field(default_factory=dict)
    quantization: dict[str, Quantization] = field(default_factory=dict)
    _repeats: dict[str, int] = field(default_factory=dict, init=False)

    def add(self, name: str, location: Location, quantization: Quantization | None = None) -> str:
        """List a tensor. Returns its name, which is `name#2`, `name#3`, ... where `name` is taken."""
        if name in self.tensors or name in self.skipped:
            name = self._unused(name)
        self.tensors[name] = location
        if quantization is not None:
            self.quantization[name] = quantization
        return name

    def skip(self, name: str, reason: str) -> None:
        """List an entry that has no array."""
        self.skipped[self._unused(name) if name in self.tensors or name in self.skipped else name] = reason

    def skip_rest(self, size: int) -> None:
        """List the bytes, if any, that follow the first of several things saved to one file."""
        if size:
            self.skip("<rest of the file>", f"{size:,} bytes follow what was read")

    def note(self, name: str, value: Any) -> None:
        """List a value that is no tensor."""
        self.metadata[self._unused(name) if name in self.metadata else name] = value

    def _unused(self, name: str) -> str:
        while True:
            self._repeats[name] = self._repeats.get(name, 1) + 1
            candidate = f"{name}#{self._repeats[name]}"
            if not any(candidate in taken for taken in (self.tensors, self.skipped, self.metadata)):
                return candidate

    @cached_property
    def ties(self) -> dict[str, str]:
        """For each tensor that repeats an earlier one's elements, that one's name."""
        owners = {at.record if type(at) is Strided else at for at in self.tensors.values()}
        if len(owners) == len(self.tensors):
            return {}
        first: dict[Hashable, str] = {}
        ties = {}
        for name, at in self.tensors.items():
            key = (at.record, at.offset, at.dtype, at.shape, at.strides) if type(at) is Strided else at
            if 0 not in at.shape and (earlier := first.setdefault((key, self.quantization.get(name)), name)) != name:
                ties[name] = earlier
        return ties

    def validate(self, limits: Limits, file: str) -> None:
        limits.check("max_tensors", len(self.tensors), file, "the number of tensors")
        limits.check("max_name_length", max(map(len, self.tensors), default=0), file, "the length of a name")
        for shape in {at.shape for at in self.tensors.values()}:
            limits.check("max_rank", len(shape), file, "the rank of a tensor")
            whole_numbers = all(type(size) is int and size >= 0 for size in shape)
            if not whole_numbers or prod(size or 1 for size in shape) >= _MOST_ELEMENTS:
                name = next(name for name, at in self.tensors.items() if at.shape == shape)
                raise corrupt(file, f"tensor {name!r} has an impossible shape")
