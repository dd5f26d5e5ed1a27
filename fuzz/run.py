"""Coverage-guided fuzzing of the parsers: python -m fuzz.run SECONDS [TARGET ...]

A finding is any error that is not a CheckpointError, a crash, 10 s on one input, or 2 GB of memory.
Its input is saved in .fuzz/, and `python -m fuzz.run replay TARGET FILE` runs it again.
"""

import io
import os
import subprocess
import sys
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["checkpoint_hub"]):
    import pkgutil
    from importlib import import_module

    import checkpoint_hub as ch

    for module in pkgutil.walk_packages(ch.__path__, "checkpoint_hub."):
        if module.name.split(".")[1] in ("formats", "storage", "engine", "porting") and "_pb2" not in module.name:
            import_module(module.name)

from tests.support.corpus import ROOT, path_of

WORK = Path(__file__).resolve().parents[1] / ".fuzz"
LIMITS = ch.Limits(max_expanded_bytes=1 << 24)


def read(url: object) -> None:
    # Without verification, or no change would get past a checksum.
    with suppress(ch.CheckpointError), ch.open(url, verify=False, limits=LIMITS) as checkpoint:
        for name in list(checkpoint)[:3]:
            with suppress(ch.CheckpointError):
                checkpoint.read(name, (..., slice(1, None)) if checkpoint.info(name).shape else ...)
        with suppress(ch.CheckpointError):
            checkpoint.dequantize().load()
        _ = checkpoint.labels, checkpoint.graphs, [checkpoint.source_at(name, 9) for name in checkpoint.code]


def whole_file(data: bytes) -> None:
    read(io.BytesIO(data))


def as_member(case: str, suffix: str):
    """The input stands in for one member of a zip."""
    with zipfile.ZipFile(path_of(case)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}

    def run(data: bytes) -> None:
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, data if name.endswith(suffix) else content)
        read(file)

    return run


def beside(case: str, name: str):
    """The input stands in for one file of a folder."""

    def run(data: bytes) -> None:
        folder = WORK / "folders" / case
        if not folder.exists():
            folder.mkdir(parents=True)
            for path in (ROOT / case).iterdir():
                if path.name != name:
                    os.link(path, folder / path.name)
        (folder / name).write_bytes(data)
        read(folder / name)

    return run


def rules(data: bytes) -> None:
    with suppress(ch.CheckpointError), ch.open(path_of("torch/zip-state-dict")) as source:
        ported = ch.port(source, ch.Rules.parse(data.decode(errors="replace")))
        if ported.nbytes < 1 << 24:
            ported.load()


def files(*patterns: str) -> list[bytes]:
    return [path.read_bytes() for pattern in patterns for path in ROOT.glob(pattern) if path.name != "expected.json"]


def members(pattern: str, suffix: str) -> list[bytes]:
    archives = [zipfile.ZipFile(path) for path in ROOT.glob(pattern) if zipfile.is_zipfile(path)]
    return [
        archive.read(name)
        for archive in archives
        for name in archive.namelist()
        if name.endswith(suffix) and archive.getinfo(name).CRC
    ]


RULE_SEEDS = [
    b"features.{i}.conv.weight => c{i+1}.w | o i h w -> h w i o\n* => drop",
    b"features.0.bn.{weight,bias} => both | s c -> (s c) | cast float16\ngain => {a,b} | zeros\n{rest} => {rest}",
    b"gain => g | take 0 4 3 2 1 0 | add 1 | T # comment\n{rest} => x.{rest}",
]
TARGETS = {
    "pickle": (whole_file, lambda: files("pickle/*/*", "torch/legacy-*/*")),
    "torch-pickle": (as_member("torch/zip-training-ckpt", "data.pkl"), lambda: members("torch*/*/*", "data.pkl")),
    "source-ranges": (as_member("torchscript/ts-frozen", "debug_pkl"), lambda: members("torchscript/*/*", "debug_pkl")),
    "model-json": (
        as_member("torchscript/ts-t10-model-json-views", "model.json"),
        lambda: members("torchscript/*/*", "model.json"),
    ),
    "zip": (whole_file, lambda: files("torch/zip-*/*", "npz/*/*", "tf-bundle/archive-*/*", "torch/tar-*/*")),
    "table": (beside("tf-bundle/sliced-grid", "ckpt.index"), lambda: files("tf-bundle/*/*.index", "tf-v1/*/model*")),
    "flatbuffers": (whole_file, lambda: files("megengine-graph/*/*.mge")),
    "pytorch1": (whole_file, lambda: files("pytorch1/*/*")),
    "headers": (whole_file, lambda: files("safetensors/*/*", "gguf/*/*", "flax/*/*", "adept/*/*", "onnx/*/*.onnx")),
    "shard-index": (
        beside("torch/sharded-bin", "pytorch_model.bin.index.json"),
        lambda: files("*/*/*.index.json", "*/*/checkpoint"),
    ),
    "rules": (rules, lambda: RULE_SEEDS),
}


def fuzz(target: str, *arguments: str) -> None:
    warnings.simplefilter("ignore")
    options = [
        "-timeout=10",
        "-rss_limit_mb=2048",
        "-max_len=16384",
        "-print_final_stats=1",
        f"-artifact_prefix={WORK}/{target}-",
    ]
    atheris.Setup([sys.argv[0], *options, *arguments], TARGETS[target][0])
    atheris.Fuzz()


def main(seconds: str, *targets: str) -> int:
    findings = 0
    for target in targets or TARGETS:
        inputs = WORK / "inputs" / target
        inputs.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(TARGETS[target][1]()):
            (inputs / f"seed-{number}").write_bytes(seed)
        command = [sys.executable, "-m", "fuzz.run", "replay", target, f"-max_total_time={seconds}", str(inputs)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        runs = [line.split()[-1] for line in done.stderr.splitlines() if "number_of_executed_units" in line]
        print(f"{target}: {''.join(runs)} runs, {'FINDING' if done.returncode else 'clean'}", flush=True)
        if done.returncode:
            findings += 1
            print(
                done.stdout[-2500:],
                *[line for line in done.stderr.splitlines() if "ERROR" in line or "written" in line],
                sep="\n",
            )
    return findings


if __name__ == "__main__":
    sys.exit(fuzz(*sys.argv[2:]) if sys.argv[1] == "replay" else main(*sys.argv[1:]))
