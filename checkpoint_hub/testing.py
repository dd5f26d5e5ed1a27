"""The contract that every backend keeps, as pytest tests. Subclass `BackendContract` and give it a `sample` fixture."""

import io
import pickle
import random
import shutil
import warnings
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from uuid import uuid4

import fsspec
import numpy as np
import pytest

import checkpoint_hub as ch
from checkpoint_hub.model.dtypes import Array, dtype_name

_INDICES: tuple[Any, ...] = (
    ...,
    np.s_[1:],
    np.s_[::-1],
    np.s_[..., ::2],
    np.s_[None, ..., -1:],
    np.s_[2:1],
    np.s_[..., None],
)


@dataclass(frozen=True)
class Sample:
    """A small checkpoint in a folder of its own. `tensors` should come from the format's own library."""

    path: Path
    format: str
    tensors: Mapping[str, Array]
    #: What `open` needs besides the path.
    options: Mapping[str, Any] = field(default_factory=dict)
    #: Whether checksums cover all its names and values, so that no damage may go unnoticed.
    checksummed: bool = False


def _contents(array: Array) -> tuple[str, tuple[int, ...], Any]:
    return dtype_name(array.dtype), array.shape, array.tolist() if array.dtype.hasobject else array.tobytes()


def _all_contents(arrays: Mapping[str, Array]) -> dict[str, Any]:
    return {name: _contents(array) for name, array in arrays.items()}


class BackendContract:
    #: How many flipped bits, and a fifth as many cuts, each sample gets.
    damage_trials = 50

    @pytest.fixture
    def checkpoint(self, sample: Sample) -> Iterator[ch.Checkpoint]:
        with ch.open(sample.path, **sample.options) as opened:
            yield opened

    def test_is_recognised(self, sample: Sample, checkpoint: ch.Checkpoint) -> None:
        assert ch.identify(sample.path) == checkpoint.format == sample.format

    def test_lists_what_it_loads(self, sample: Sample, checkpoint: ch.Checkpoint) -> None:
        arrays = checkpoint.load()
        assert _all_contents(arrays) == _all_contents(sample.tensors)
        assert list(arrays) == list(checkpoint)
        assert not arrays.keys() & checkpoint.skipped.keys()
        for name, array in arrays.items():
            info = checkpoint.info(name)
            assert (info.name, info.dtype, info.shape, info.nbytes) == (name, *_contents(array)[:2], array.nbytes)

    def test_arrays_are_the_callers_own(self, sample: Sample) -> None:
        with ch.open(sample.path, **sample.options) as checkpoint:
            arrays = checkpoint.load()
            for name, array in arrays.items():
                assert (
                    array.flags.c_contiguous and array.flags.writeable and array.flags.aligned and array.dtype.isnative
                )
                assert _contents(array) == _contents(sample.tensors[name])
                array.reshape(-1).view(object if array.dtype.hasobject else np.uint8).fill(1)
            again = checkpoint.load()
        assert _all_contents(again) == _all_contents(sample.tensors)

    def test_every_way_to_read_agrees(self, sample: Sample, checkpoint: ch.Checkpoint) -> None:
        wanted, names = _all_contents(sample.tensors), list(checkpoint)[:100]
        assert _all_contents(dict(checkpoint.items())) == wanted
        assert _all_contents(ch.load(sample.path, mmap=True, **sample.options)) == wanted
        assert _all_contents(pickle.loads(pickle.dumps(checkpoint)).load()) == wanted
        with ThreadPoolExecutor(4) as threads:
            assert [_contents(array) for array in threads.map(checkpoint.__getitem__, names)] == [
                wanted[name] for name in names
            ]

    def test_slices_are_numpys(self, sample: Sample, checkpoint: ch.Checkpoint) -> None:
        for name, array in list(sample.tensors.items())[:40]:
            for index in _INDICES if array.ndim else (..., None):
                assert _contents(checkpoint.read(name, index)) == _contents(array[index]), (name, index)

    def test_reads_from_another_store(self, sample: Sample) -> None:
        memory, root = fsspec.filesystem("memory"), f"/{uuid4()}"
        for path in _files(sample):
            memory.pipe_file(f"{root}/{path.relative_to(sample.path.parent).as_posix()}", path.read_bytes())
        try:
            assert _all_contents(ch.load(f"memory://{root}/{sample.path.name}", **sample.options)) == _all_contents(
                sample.tensors
            )
        finally:
            memory.rm(root, recursive=True)

    def test_reads_from_a_file_object(self, sample: Sample, checkpoint: ch.Checkpoint) -> None:
        """A checkpoint of one file needs no path; one of several says that it does."""
        file = io.BytesIO(Path(checkpoint.files[0]).read_bytes())
        if len(checkpoint.files) > 1:
            file.name = checkpoint.files[0]
        try:
            assert _all_contents(ch.load(file, **sample.options)) == _all_contents(sample.tensors)
        except ch.CheckpointError:
            assert len(checkpoint.files) > 1

    def test_verifies(self, sample: Sample, checkpoint: ch.Checkpoint) -> None:
        report = checkpoint.verify()
        assert sorted(report.checked + report.without_checksum) == sorted(sample.tensors)
        assert not (sample.checksummed and report.without_checksum)

    def test_an_absent_name_is_a_key_error(self, checkpoint: ch.Checkpoint) -> None:
        assert checkpoint.get("no such tensor") is None
        with pytest.raises(KeyError, match="no such tensor"):
            checkpoint["no such tensor"]

    def test_damage_gives_typed_errors(self, sample: Sample, checkpoint: ch.Checkpoint, tmp_path: Path) -> None:
        copy = Path(shutil.copytree(sample.path.parent, tmp_path / "damaged", copy_function=shutil.copyfile))
        files = [copy / Path(file).relative_to(sample.path.parent) for file in checkpoint.files]
        files, chance = [file for file in files if file.stat().st_size], random.Random(0)
        wanted, limits = _all_contents(sample.tensors), ch.Limits(max_expanded_bytes=1 << 26)
        for trial in range(self.damage_trials * 6 // 5):
            file = chance.choice(files)
            whole = file.read_bytes()
            at, bit = chance.randrange(len(whole)), 1 << chance.randrange(8)
            file.write_bytes(whole[:at] + bytes([whole[at] ^ bit]) + whole[at + 1 :] if trial % 6 else whole[:at])
            try:
                with (
                    warnings.catch_warnings(action="ignore"),
                    ch.open(copy / sample.path.name, limits=limits, **sample.options) as damaged,
                ):
                    arrays = damaged.load()
                    assert not sample.checksummed or _all_contents(arrays) == wanted, (file.name, at, bit)
                    _ = damaged.labels, damaged.graphs, [damaged.source_at(name, 0) for name in damaged.code]
            except ch.CheckpointError:
                pass
            file.write_bytes(whole)


def _files(sample: Sample) -> list[Path]:
    return [path for path in sample.path.parent.rglob("*") if path.is_file()]
