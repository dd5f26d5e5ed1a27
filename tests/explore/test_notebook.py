from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOK = Path(__file__).resolve().parents[2] / "examples" / "explore.ipynb"
COMPLETION = """
from IPython.core.completer import provisionalcompleter
with provisionalcompleter():
    print(sorted(found.text for found in get_ipython().Completer.completions('ckpt["layers.11.mlp.', 20)))
"""


def test_the_example_runs_in_a_real_kernel(tmp_path, monkeypatch):
    for variable in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "TMPDIR"):
        monkeypatch.setenv(variable, str(tmp_path))
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    notebook.cells.insert(-1, nbformat.v4.new_code_cell(COMPLETION))
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": tmp_path}}).execute()
    shown = {cell.source.split("\n")[-1]: cell.outputs[-1] for cell in notebook.cells if cell.get("outputs")}
    for last_line, expected in {
        "ckpt": "layers.{0..11}",
        'ckpt.stats("layers.0.attn.qkv.weight")': "std 0.0",
        "tuned.health()": "1 NaN",
        "changes": "changed layers",
    }.items():
        assert expected in shown[last_line].data["text/html"] and expected in shown[last_line].data["text/plain"]
    assert shown["list(changes.layers)"].data["text/plain"] == "['layers.11', 'layers.10', 'layers.9']"
    assert "layers.11.mlp.up.weight" in shown[""].text
