"""What each target does with an input, and the inputs that it starts from."""

import io
import shutil
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import checkpoint_hub as ch
from checkpoint_hub.model.dtypes import numpy_dtype
from tests.support.corpus import ROOT, path_of

WORK = Path(__file__).resolve().parents[1] / ".fuzz"
LIMITS = ch.Limits(max_expanded_bytes=1 << 24)


class Target(NamedTuple):
    run: Callable[[bytes], None]
    seeds: Callable[[], list[bytes]]


def read(url: Path | io.BytesIO) -> None:
    # Without verification, or no change would get past a checksum.
    with suppress(ch.CheckpointError), ch.open(url, verify=False, limits=LIMITS) as checkpoint:
        for name in list(checkpoint)[:3]:
            with suppress(ch.CheckpointError):
                checkpoint.read(name, (..., slice(1, None)) if checkpoint.info(name).shape else ...)
        with suppress(ch.CheckpointError):
            checkpoint.dequantize().load()
        _ = checkpoint.labels, checkpoint.graphs, [checkpoint.source_at(name, 9) for name in checkpoint.code]


def _files(*patterns: str) -> list[bytes]:
    paths = (path for pattern in patterns for path in ROOT.glob(pattern))
    return [path.read_bytes() for path in paths if path.is_file() and path.name != "expected.json"]


@cache
def _members(path: Path) -> dict[str, bytes]:
    with zipfile.ZipFile(path) as archive:
        # zipfile refuses the members that torch wrote without a checksum.
        return {one.filename: archive.read(one) for one in archive.infolist() if one.CRC or not one.file_size}


def whole_file(*patterns: str) -> Target:
    return Target(lambda data: read(io.BytesIO(data)), partial(_files, *patterns))


def as_member(case: str, suffix: str, pattern: str) -> Target:
    """The input stands in for one member of a zip."""

    def run(data: bytes) -> None:
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w") as archive:
            for name, content in _members(path_of(case)).items():
                archive.writestr(name, data if name.endswith(suffix) else content)
        read(file)

    def seeds() -> list[bytes]:
        archives = (_members(path) for path in ROOT.glob(pattern) if zipfile.is_zipfile(path))
        return [content for members in archives for name, content in members.items() if name.endswith(suffix)]

    return Target(run, seeds)


def beside(case: str, name: str, *patterns: str) -> Target:
    """The input stands in for one file of a folder."""

    @cache
    def path() -> Path:
        return shutil.copytree(ROOT / case, WORK / "folders" / case, dirs_exist_ok=True) / name

    def run(data: bytes) -> None:
        path().write_bytes(data)
        read(path())

    return Target(run, partial(_files, *patterns))


_MATRIX = np.arange(24, dtype=np.float32).reshape(6, 4)
_TENSORS = {
    "a": _MATRIX,
    "b": _MATRIX.astype(np.float16),
    "c": (_MATRIX * 2000).astype(np.float16),
    "l0.w": _MATRIX.reshape(2, 3, 2, 2),
    "l1.w": _MATRIX.reshape(2, 3, 2, 2) + 1,
    "n/kernel": _MATRIX[0].astype(numpy_dtype("float8_e4m3fn")),
    "e": np.zeros((0, 4), np.float32),
    "i": np.array([-1, 1 << 60]),
    "s": np.array([b"x", b""], object),
    "z": np.array(2.5),
}
_RULES = [
    "l{i}.w => c{2*i+1}/kernel | conv torch keras",
    "l{i}.w => x{i//2}.{i%2} | o i ... -> i (o ...) | flip 1",
    "l{0..1}.w => both | s o i h w -> (s o) i h w | cast float64",
    "{b,c} => d | cast float32 | concat 0 1 1",
    "{b,c} => d | sum",
    "a => {q,k,v} | split 0 4 1 1 | T",
    "a => r | take 1 3 2 1 0 | gates 0 zrn rzn | reshape 2 -1  # why",
    "a => r | rotary interleaved halves head_dim=6 | attention torch keras heads=2",
    "e => f | (x y=3) w -> y x w | pad 1 1 2",
    "{rest}/kernel => {rest}.weight | add 0 1 | slice 0 :2",
    "i => {j,k} | cast int8\ns => t | pad 0 1 0\nz => drop{} | add 1",
    "a => t | tie | optional\nb => u | zeros\nmissing => m* | zeros\n*.w => drop\nz => \\x20\\u00e9",
]


def rules(data: bytes) -> None:
    try:
        # The last line spares each input from having to use every tensor.
        parsed = ch.Rules([data.decode(errors="surrogateescape"), "{name} => {name} | optional"])
    except ch.RuleError:
        return
    source = ch.port(_TENSORS, "{name} => {name}")
    with suppress(ch.CheckpointError):
        ch.port(source, parsed, {"m": (2,)}, limits=LIMITS)
    for known in (None, source):
        with suppress(ch.CheckpointError):
            ported = ch.port(source, parsed, limits=LIMITS)
            ported.load()
            ch.port(ported, parsed.inverse(known), limits=LIMITS).load()


TARGETS = {
    "pickle": whole_file("pickle/*/*", "torch/legacy-*/*"),
    "torch-pickle": as_member("torch/zip-training-ckpt", "data.pkl", "torch*/*/*"),
    "source-ranges": as_member("torchscript/ts-frozen", "debug_pkl", "torchscript/*/*"),
    "model-json": as_member("torchscript/ts-t10-model-json-views", "model.json", "torchscript/*/*"),
    "npy": as_member("npz/npz-stored", ".npy", "npz/*/*"),
    "zip": whole_file("torch/zip-*/*", "npz/*/*", "tf-bundle/archive-*/*", "torch/tar-*/*"),
    "table": beside("tf-bundle/sliced-grid", "ckpt.index", "tf-bundle/*/*.index", "tf-v1/*/model*"),
    "flatbuffers": whole_file("megengine-graph/*/*.mge"),
    "pytorch1": whole_file("pytorch1/*/*"),
    "headers": whole_file("safetensors/*/*", "gguf/*/*", "flax/*/*", "adept/*/*", "onnx/*/*.onnx"),
    "shard-index": beside("torch/sharded-bin", "pytorch_model.bin.index.json", "*/*/*.index.json"),
    "state-file": beside("tf-bundle/tf115-saver", "checkpoint", "*/*/checkpoint"),
    "distributed": beside("torch/dcp-two-ranks", "ckpt/.metadata", "torch/dcp-*/*/.metadata"),
    "rules": Target(rules, lambda: [text.encode() for text in _RULES]),
}
