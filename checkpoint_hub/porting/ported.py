"""The lazy view that carries out a plan."""

from collections import Counter
from collections.abc import Collection, Generator, Sequence
from contextlib import closing
from functools import cached_property, partial
from itertools import groupby
from typing import Any

import numpy as np

from checkpoint_hub.engine.buffers import copied
from checkpoint_hub.engine.source import STREAM_BATCH, Chunk, TensorSource, batched
from checkpoint_hub.model.catalog import Details
from checkpoint_hub.model.dtypes import Array
from checkpoint_hub.model.errors import UnsupportedTensorError
from checkpoint_hub.model.info import TensorInfo, VerifyReport
from checkpoint_hub.porting.errors import Misfit
from checkpoint_hub.porting.plan import Move, Plan
from checkpoint_hub.porting.steps import Spec, run
from checkpoint_hub.storage.parallel import CORES, one_ahead, run_all


class Ported(TensorSource):
    def __init__(self, source: TensorSource, plan: Plan) -> None:
        self.source, self.plan = source, plan

    def __reduce__(self) -> tuple[Any, ...]:
        return Ported, (self.source, self.plan)

    @cached_property
    def _details(self) -> Details:
        # Labels, graphs and code speak of the old names.
        return self.source.details.but(labels=dict, graphs=list, code=dict, source_map=None)

    @property
    def details(self) -> Details:
        return self._details

    def names(self) -> Collection[str]:
        return self.plan.infos.keys()

    def info(self, name: str) -> TensorInfo:
        if name not in self.plan.infos:
            raise self.absent(name)
        return self.plan.infos[name]

    def close(self) -> None:
        self.source.close()

    def _move(self, name: str) -> Move:
        return self.plan.moves[self.info(name).name]

    def _inputs(self, name: str) -> tuple[str, ...]:
        move = self._move(name)
        return () if move.zeros else move.sources

    def _is_renamed(self, name: str) -> bool:
        return bool(self._inputs(name)) and not self._move(name).steps

    def _fetch(self, names: Sequence[str]) -> tuple[Sequence[str], dict[str, Array]]:
        return names, self.source.read_many(list(dict.fromkeys(one for name in names for one in self._inputs(name))))

    def _compute(self, names: Sequence[str], inputs: dict[str, Array]) -> dict[str, Array]:
        wanted, moves = set(names), list(dict.fromkeys(map(self._move, names)))
        uses = Counter(one for move in moves if not move.zeros for one in move.sources)

        def outputs(move: Move) -> dict[str, Array]:
            if move.zeros:
                infos = [self.info(name) for name in move.targets if name in wanted]
                return {info.name: Spec(info.shape, info.dtype).zeros() for info in infos}
            given = [inputs[name] for name in move.sources]
            try:
                arrays = dict(zip(move.targets, run(move.steps, given), strict=True))
            except (Misfit, UnsupportedTensorError) as error:
                raise self._failure(move, str(error)) from None
            # A view of an input that serves several outputs, or only a part of one, is not the caller's own.
            whole = uses[move.sources[0]] == 1 and len(arrays) == 1
            for name in wanted.intersection(arrays):
                array, info = arrays[name], self.info(name)
                if Spec.of(array) != (info.shape, info.dtype):
                    raise self._failure(move, "a function's shape or dtype must not depend on the values.")
                shared = np.may_share_memory(array, given[0]) and not (whole and array.size == given[0].size)
                if shared or not array.flags.c_contiguous:
                    arrays[name] = copied(array) if array.ndim else array.copy()
            return arrays

        done = {name: array for arrays in run_all(outputs, moves, CORES) for name, array in arrays.items()}
        inputs.clear()
        return {name: done[name] for name in names}

    def _failure(self, move: Move, cause: str) -> UnsupportedTensorError:
        return UnsupportedTensorError(f"{self.details.name}: porting {move.sources[0]!r} (line {move.line}): {cause}")

    def stream(self, names: Sequence[str]) -> Generator[tuple[str, Array]]:
        # Neighbours that come from one split stay together, so that it is fetched once.
        runs = [list(run) for _, run in groupby(names, self._move)]
        batches = batched(runs, lambda run: sum(self.source.info(n).nbytes for n in self._inputs(run[0])), STREAM_BATCH)
        fetches = (partial(self._fetch, [name for run in batch for name in run]) for batch in batches)
        # One batch is fetched while the one before is rearranged, and the one before that is used.
        with closing(one_ahead(fetches)) as fetched:
            for arrays in one_ahead(partial(self._compute, *batch) for batch in fetched):
                for name in list(arrays):
                    yield name, arrays.pop(name)

    def read_many(self, names: Sequence[str]) -> dict[str, Array]:
        # Renamed tensors need no second buffer, so they go in one pass. The rest never holds all inputs at once.
        arrays = self._compute(*self._fetch([name for name in names if self._is_renamed(name)]))
        place = {name: at for at, name in enumerate(self.plan.infos)} if names[1:] else {}
        arrays.update(
            self.stream(sorted((name for name in names if name not in arrays), key=lambda n: place.get(n, 0)))
        )
        return {name: arrays[name] for name in names}

    def read_slice(self, name: str, index: Any) -> Array:
        if self._is_renamed(name):
            return self.source.read_slice(self._inputs(name)[0], index)
        return super().read_slice(name, index)

    def chunks(self, names: Sequence[str]) -> Generator[Chunk]:
        for in_pieces, group in groupby(names, lambda n: self._is_renamed(n) and self.info(n).nbytes > STREAM_BATCH):
            if in_pieces:
                for name in group:
                    yield from (chunk._replace(name=name) for chunk in self.source.chunks(self._inputs(name)))
            else:
                yield from super().chunks(list(group))

    def verify_tensors(self, names: Sequence[str]) -> VerifyReport:
        found = self.source.verify_tensors(list(dict.fromkeys(one for name in names for one in self._inputs(name))))
        report, checked = VerifyReport([], [], {}), set(found.checked)
        for name in names:
            inputs = self._inputs(name)
            if damage := [found.damaged[one] for one in inputs if one in found.damaged]:
                report.damaged[name] = damage[0]
            else:
                (report.checked if inputs and checked.issuperset(inputs) else report.without_checksum).append(name)
        return report
