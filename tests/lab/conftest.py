import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="session")
def example():
    pytest.importorskip("nibabel")
    return lambda name: SimpleNamespace(**runpy.run_path(str(EXAMPLES / name)))


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    """No test sees the pretrained model of whoever runs it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
