import json

import numpy as np
import pytest

import checkpoint_hub as ch


@pytest.fixture
def files(tmp_path):
    ch.save({"w": np.array([3.0, 4.0]), "old": np.arange(3)}, tmp_path / "a.safetensors")
    np.savez(tmp_path / "b.npz", w=np.array([3.0, 4.5]), new=np.arange(3))
    return tmp_path / "a.safetensors", tmp_path / "b.npz"


def test_exit_status(cli, files):
    assert "no difference, 2 unchanged" in cli("diff", files[0], files[0]).output
    assert "1 changed, 1 renamed" in cli("diff", *files, status=1).output
    assert "1 added, 1 removed" in cli("diff", *files, "--no-renames", status=1).output
    assert "does not exist" in cli("diff", files[0], files[0].with_name("absent.pt"), status=2).output


def test_tolerances_and_selection(cli, files):
    cli("diff", *files, "-s", "w", "--atol", 0.5)
    cli("diff", *files, "-s", "w", "--rtol", 0.2)
    cli("diff", *files, "-s", "w", "--atol", 0.4, status=1)
    cli("diff", *files, "--atol", -1, status=2)


def test_json(cli, files):
    found = json.loads(cli("diff", *files, "--json", status=1).output)
    assert (found["equal"], found["renamed"], found["added"]) == (False, {"old": "new"}, [])
    assert (found["changed"]["w"]["relative_norm"], found["changed"]["w"]["max_error"]) == (0.1, 0.5)


def test_all_rows(cli, files, tmp_path):
    np.savez(tmp_path / "many.npz", **{f"t{at}": np.ones(1) for at in range(40)})
    assert "... and 10 more" in cli("diff", files[0], tmp_path / "many.npz", status=1).output
    assert "t39" in cli("diff", files[0], tmp_path / "many.npz", "--all", status=1).output
