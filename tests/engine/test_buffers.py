import gc
import mmap
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import checkpoint_hub as ch

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
SIZES = [3_000_001, 5, 700_000, 0, 2 << 20, 40_000, 9_000_000] * 8


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


@pytest.fixture
def path(tmp_path):
    arrays = {f"t{at}": np.full(size, at + 1, np.uint8) for at, size in enumerate(SIZES)}
    return ch.save(arrays, tmp_path / "model.safetensors").url


def test_a_dropped_array_gives_back_its_memory_and_no_other(path):
    kept = ch.load(path)
    full = resident()
    kept = {at: kept[f"t{at}"][1:] for at in range(0, len(SIZES), 3)}
    gc.collect()
    dropped = sum(size for at, size in enumerate(SIZES) if at not in kept and size >= 2 << 20)
    assert full - resident() > 0.9 * dropped
    assert all(array.size == max(SIZES[at] - 1, 0) and (array == at + 1).all() for at, array in kept.items())


def test_arrays_are_whole_in_exit_handlers(path):
    script = (
        "import atexit, sys; atexit.register(lambda: print(sum(int(a.sum()) for a in arrays.values())))\n"
        "import checkpoint_hub as ch; arrays = ch.load(sys.argv[1])"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    assert int(printed) == sum(size * (at + 1) for at, size in enumerate(SIZES))
