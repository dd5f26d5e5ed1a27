"""These tests need the real frameworks: `make test-frameworks`."""

import os
import subprocess
from pathlib import Path

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
VENVS = Path(__file__).resolve().parents[2] / ".venvs"


def _runner(venv):
    def run(script, *arguments):
        command = [VENVS / venv / "bin" / "python", "-c", script, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr[-3000:]
        return done.stdout

    return run


@pytest.fixture(scope="session")
def run_megengine():
    """Runs a script under MegEngine's Python 3.9, and returns what it printed."""
    return _runner("megengine")


@pytest.fixture(scope="session")
def run_adept():
    """Runs a script under Adept's Python 3.12, and returns what it printed."""
    return _runner("adept")
