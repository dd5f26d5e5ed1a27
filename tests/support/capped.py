"""Running the package in a child process with little memory and time, so that a crash or a hang is a failed test."""

import os
import subprocess
import sys
from pathlib import Path

_PRELUDE = """
import contextlib, resource, sys, numpy, checkpoint_hub as ch
with contextlib.suppress(ImportError): import h5py
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + ({megabytes} << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, ({seconds},) * 2)
"""


def run_capped(script, *arguments, megabytes=768, seconds=30):
    """What the script printed. It has `sys` and `ch`."""
    command = [
        sys.executable,
        "-c",
        _PRELUDE.format(megabytes=megabytes, seconds=seconds) + script,
        *map(str, arguments),
    ]
    environment = os.environ | {"MALLOC_ARENA_MAX": "2", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(
        command, capture_output=True, text=True, env=environment, cwd=Path(__file__).parents[2], check=False
    )
    assert done.returncode == 0, f"exit status {done.returncode}\n{done.stdout[-1000:]}\n{done.stderr[-3000:]}"
    return done.stdout
