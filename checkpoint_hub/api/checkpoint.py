"""Checkpoint: the TensorSource that users hold."""

from __future__ import annotations

from collections.abc import Callable, ItemsView, Iterator, Mapping, Sequence, ValuesView
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from checkpoint_hub.api.exploring import Exploring
from checkpoint_hub.engine.source import TensorSource
from checkpoint_hub.engine.views import Selected
from checkpoint_hub.model.dtypes import Array
from checkpoint_hub.model.errors import OptionError, TensorNotFoundError, no_such_tensor
from checkpoint_hub.model.info import Graph, SourceRange, VerifyReport
from checkpoint_hub.model.text import some

if TYPE_CHECKING:
    from checkpoint_hub.api.filling import LoadReport


class _Items(ItemsView[str, Array]):
    _mapping: Checkpoint

    def __iter__(self) -> Iterator[tuple[str, Array]]:
        return self._mapping.stream(list(self._mapping))


class _Values(ValuesView[Array]):
    _mapping: Checkpoint

    def __iter__(self) -> Iterator[Array]:
        return (array for _, array in self._mapping.items())


class Checkpoint(Exploring, Mapping[str, Array]):
    """A lazy mapping from names to numpy arrays. Only asking for values reads any."""

    # Mapping's own would read every tensor.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return len(self.names())

    def __iter__(self) -> Iterator[str]:
        return iter(self.names())

    def __contains__(self, name: object) -> bool:
        return name in self.names()

    def __getitem__(self, name: str) -> Array:
        return self.read_many([name])[name]

    def get(self, name: str, default: Any = None) -> Any:
        # Spares the search for close matches, which only an error needs.
        return self[name] if name in self or name in self.skipped else default

    def items(self) -> ItemsView[str, Array]:
        """Pairs of name and array, streamed with bounded read-ahead."""
        return _Items(self)

    def values(self) -> ValuesView[Array]:
        return _Values(self)

    @property
    def format(self) -> str:
        return self.details.format

    @property
    def files(self) -> list[str]:
        """The files that make it up, without credentials."""
        return self.details.files

    @property
    def nbytes(self) -> int:
        """The memory that `load()` would take."""
        return sum(self.info(name).nbytes for name in self)

    @property
    def metadata(self) -> dict[str, Any]:
        """What the file holds that is no tensor, under flat names."""
        return self.details.metadata

    @property
    def skipped(self) -> dict[str, str]:
        """Entries that have no array, and why."""
        return self.details.skipped

    @property
    def labels(self) -> dict[str, str]:
        """Friendlier names, where the file has them."""
        return self.details.labels()

    @property
    def graphs(self) -> list[Graph]:
        return self.details.graphs()

    @property
    def code(self) -> dict[str, str]:
        """The generated source of a scripted model, by file."""
        return self.details.code()

    @property
    def bytes_fetched(self) -> int:
        """Bytes that have come over the network since it was opened."""
        return self.details.bytes_fetched()

    def source_at(self, file: str, byte_offset: int) -> SourceRange | None:
        """The original Python behind a position in one of `code`'s files, if it is recorded."""
        from bisect import bisect_right

        if file not in self.code:
            raise OptionError(
                f"{self.details.name} has no code file {file!r}. It has {some(list(self.code)) or 'none'}."
            )
        if self.details.source_map is None or byte_offset >= len(self.code[file].encode()):
            return None
        ranges = self.details.source_map(file)
        after = bisect_right(ranges, byte_offset, key=lambda entry: entry[0])
        return ranges[after - 1][1] if after else None

    def read(self, name: str, index: Any = ...) -> Array:
        """Part of a tensor, by numpy's basic indexing. Only what the part needs is fetched, so it is not verified."""
        return self.read_slice(name, index)

    def select(self, *patterns: str | Sequence[str], exclude: str | Sequence[str] = ()) -> Checkpoint:
        """A lazy view of the tensors that match any of `patterns`, in which only `*` and `?` are special."""
        wanted = [one for given in patterns or ["*"] for one in ([given] if isinstance(given, str) else given)]
        unwanted = [exclude] if isinstance(exclude, str) else list(exclude)
        selected = Selected(self.source, wanted, unwanted)
        if selected.names():
            return Checkpoint(selected)
        if len(wanted) == 1 and not unwanted:
            raise no_such_tensor(self.details.name, wanted[0], self)
        but = f" but not {some(unwanted)}" if unwanted else ""
        raise TensorNotFoundError(
            f"{self.details.name} has no tensor that matches {some(wanted)}{but}. List it to see its names."
        )

    def dequantize(self) -> Checkpoint:
        """A lazy view in which quantised tensors have their real values, as float32."""
        from checkpoint_hub.engine.dequantizing import Dequantized

        return Checkpoint(Dequantized(self.source))

    def load(
        self, framework: str = "numpy", dtype: Any = None, device: Any = None, *, share_tied: bool = False
    ) -> dict[str, Any]:
        """Every tensor, in one planned parallel pass.

        `framework` is "numpy", "torch", "jax" or "tensorflow", and `device` one of its devices.
        `dtype` casts floating-point tensors only. With `share_tied`, tied names get one and the same array.
        """
        source: TensorSource = self.source
        if dtype is not None:
            from checkpoint_hub.engine.casting import Cast

            source = Cast(source, dtype)
        read: Callable[[Sequence[str]], dict[str, Any]] = source.read_many
        if framework != "numpy" or device is not None:
            from checkpoint_hub.api.handover import tensors_for

            read = partial(tensors_for, framework, device, source)
        if not share_tied:
            return read(list(self))
        owners = {name: source.info(name).tied_to or name for name in self}
        arrays = read(list(dict.fromkeys(owners.values())))
        return {name: arrays[owner] for name, owner in owners.items()}

    def load_into(self, model: Any, *, strict: bool = True) -> LoadReport:
        """Fill a `torch.nn.Module`, a Keras model or a dict of arrays in place, checking names and shapes first.

        Without `strict`, names that only one side has are reported, not refused.
        """
        from checkpoint_hub.api.filling import fill

        return fill(model, self.source, strict)

    def to_dask(self, name: str, chunks: Any = None) -> Any:
        """A lazy `dask.array.Array`. Each chunk is a `read`; by default, of whole rows."""
        from checkpoint_hub.api.dask_arrays import dask_array

        return dask_array(self.source, name, chunks)

    def verify(self) -> VerifyReport:
        """Check every checksum, and that every tensor's bytes are there. Damage is reported, not raised."""
        return self.verify_tensors(list(self))
