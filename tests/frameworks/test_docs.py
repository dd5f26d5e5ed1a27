"""Every block fenced as `python` in the manual runs. Those fenced as `py` need a URL or a file of the reader's own."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.corpus import path_of

ROOT = Path(__file__).resolve().parents[2]
PAGES = {page: page.read_text(encoding="utf-8") for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
SCRIPTS = {
    page.name: "\n".join(re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    for page, text in PAGES.items()
}


@pytest.mark.parametrize("page", [page for page, script in SCRIPTS.items() if script])
def test_samples_run(page, tmp_path):
    shutil.copy(path_of("torch/zip-state-dict"), tmp_path / "model.pt")
    done = subprocess.run(
        [sys.executable, "-c", SCRIPTS[page]], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr


def test_links_lead_somewhere():
    links = [page.parent / link for page, text in PAGES.items() for link in re.findall(r"\]\(([^):#]+)[)#]", text)]
    assert [link for link in links if not link.exists()] == []
