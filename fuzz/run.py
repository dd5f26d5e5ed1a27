"""Coverage-guided fuzzing of the parsers: python -m fuzz.run SECONDS [TARGET ...]

A finding is any error that is not a CheckpointError, a crash, 10 s on one input, or 2 GB of memory.
Its input is saved in .fuzz/, and `python -m fuzz.run replay TARGET FILE` runs it again.
"""

import io
import pkgutil
import re
import subprocess
import sys
import warnings
from contextlib import redirect_stderr
from importlib import import_module

import atheris

_INSTRUMENTED = ("formats", "storage", "engine", "porting")
#: Longer seeds are cut, and a zip or a table cut short has no index.
_LONGEST_INPUT = 48 << 10


def replay(target: str, *arguments: str) -> None:
    """Hands this process over to libFuzzer. The package must not have been imported yet."""
    # atheris announces each module that it instruments.
    with redirect_stderr(io.StringIO()), atheris.instrument_imports(include=["checkpoint_hub"]):
        for module in pkgutil.walk_packages(import_module("checkpoint_hub").__path__, "checkpoint_hub."):
            if module.name.split(".")[1] in _INSTRUMENTED and "_pb2" not in module.name:
                import_module(module.name)
    from fuzz.targets import TARGETS, WORK

    warnings.simplefilter("ignore")
    options = [
        "-timeout=10",
        "-rss_limit_mb=2048",
        f"-max_len={_LONGEST_INPUT}",
        "-print_final_stats=1",
        f"-artifact_prefix={WORK}/{target}-",
    ]
    atheris.Setup([sys.argv[0], *options, *arguments], TARGETS[target].run)
    atheris.Fuzz()


def main(seconds: str, *targets: str) -> int | str:
    from fuzz.targets import TARGETS, WORK

    if not seconds.isdecimal() or not int(seconds) or not TARGETS.keys() >= set(targets):
        return f"Give a number of seconds, and then any of: {', '.join(TARGETS)}"
    failed = False
    for target in targets or TARGETS:
        inputs = WORK / "inputs" / target
        inputs.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(TARGETS[target].seeds()):
            (inputs / f"seed-{number}").write_bytes(seed)
        command = [sys.executable, "-m", "fuzz.run", "replay", target, f"-max_total_time={seconds}", str(inputs)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        runs = "".join(re.findall(r"number_of_executed_units: *(\d+)", done.stderr)) or 0
        print(f"{target}: {runs} runs, {'FINDING' if done.returncode else 'clean'}", flush=True)
        if done.returncode:
            failed = True
            verdicts = [line for line in done.stderr.splitlines() if "ERROR" in line or "written" in line]
            print(done.stdout[-2500:], *verdicts or [done.stderr[-2500:]], sep="\n", flush=True)
    return int(failed)


if __name__ == "__main__":
    mode, *rest = sys.argv[1:] or [""]
    sys.exit(replay(*rest) if mode == "replay" else main(mode, *rest))
