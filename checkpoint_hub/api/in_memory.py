"""The TensorSource of a dict of any framework's arrays."""

from collections.abc import Collection, Generator, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from checkpoint_hub.api.foreign import Foreign, foreign, is_tensor
from checkpoint_hub.engine.buffers import copied, copy_into, empty
from checkpoint_hub.engine.source import STREAM_BATCH, Chunk, TensorSource, batched
from checkpoint_hub.model.bulk import collector_paused
from checkpoint_hub.model.catalog import Details
from checkpoint_hub.model.dtypes import Array, numpy_dtype
from checkpoint_hub.model.errors import OptionError
from checkpoint_hub.model.info import TensorInfo
from checkpoint_hub.model.limits import Limits
from checkpoint_hub.storage.parallel import one_ahead


def flattened(tree: Any) -> dict[str, Any]:
    """The leaves of nested dicts, lists and tuples, under the dotted names that reading would give them."""
    leaves: dict[str, Any] = {}

    def visit(value: Any, name: str, depth: int) -> None:
        if isinstance(value, np.ndarray) or not isinstance(value, Mapping | list | tuple):
            if name in leaves:
                raise OptionError(f"Two entries would both be named {name!r}. Rename one.")
            leaves[name] = value
        elif depth > Limits.max_depth:
            raise OptionError(f"{name[:80]!r} is nested too deeply, or contains itself. Pass a flatter dict.")
        else:
            for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
                visit(item, f"{name}.{key}" if depth else str(key), depth + 1)

    visit(tree, "", 0)
    return leaves


class InMemory(TensorSource):
    def __init__(self, tensors: Mapping[str, Any]) -> None:
        if not isinstance(tensors, Mapping):
            raise TypeError(f"expected a checkpoint or a dict of arrays, not {type(tensors).__name__}")
        self._given, self._details = tensors, Details()
        self._tensors: dict[str, Foreign] = {}
        self._infos: dict[str, TensorInfo] = {}
        first: dict[Hashable, str] = {}
        # The leaves stay alive with their `Foreign`, so no two can have one address by turns.
        with collector_paused():
            for name, value in flattened(tensors).items():
                if isinstance(value, np.generic):
                    value = np.asarray(value)
                if not is_tensor(value):
                    self._note(name, value)
                    continue
                tensor = self._tensors[name] = foreign(name, value)
                owner = name if 0 in tensor.shape else first.setdefault(tensor.identity, name)
                tied_to = None if owner == name else owner
                self._infos[name] = TensorInfo(name, tensor.dtype, tensor.shape, tensor.quantization, tied_to)

    def _note(self, name: str, value: Any) -> None:
        # Its weights would otherwise pass for one item of metadata that the format has no room for.
        if hasattr(value, "state_dict") or hasattr(value, "weights"):
            raise OptionError(f"{name!r} is a {type(value).__name__}. Pass its state_dict(), or a dict of its weights.")
        self._details.metadata[name] = value

    def __reduce__(self) -> tuple[Any, ...]:
        return InMemory, (self._given,)

    @property
    def details(self) -> Details:
        return self._details

    def names(self) -> Collection[str]:
        return self._infos.keys()

    def info(self, name: str) -> TensorInfo:
        if name not in self._infos:
            raise self.absent(name)
        return self._infos[name]

    def _plain(self, name: str) -> Array:
        """C-contiguous and native-endian: the caller's own memory, if it is that already."""
        dtype, array = numpy_dtype(self.info(name).dtype), self._tensors[name].fetch()
        if array.flags.c_contiguous and array.dtype == dtype:
            return array
        plain = empty(array.shape, dtype)
        copy_into(plain, array)
        return plain

    def read_many(self, names: Sequence[str]) -> dict[str, Array]:
        return {name: copied(self._plain(name)) for name in names}

    def chunks(self, names: Sequence[str]) -> Generator[Chunk]:
        """These only lend the caller's memory, for a writer to read."""

        def fetch(batch: list[str]) -> list[Chunk]:
            chunks = []
            for name in batch:
                flat = self._plain(name).ravel()
                if flat.nbytes <= STREAM_BATCH:
                    chunks.append(Chunk(name, flat, 0))
                else:
                    step = STREAM_BATCH // flat.itemsize
                    chunks += (Chunk(name, flat[at : at + step], at) for at in range(0, flat.size, step))
            return chunks

        batches = batched(names, lambda name: self.info(name).nbytes, STREAM_BATCH)
        for chunks in one_ahead(partial(fetch, batch) for batch in batches):
            yield from chunks
