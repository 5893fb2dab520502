import runpy
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
if not all(map(find_spec, ("nibabel", "statsmodels", "trimesh", "h5py"))):
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(scope="session")
def example():
    return lambda name: SimpleNamespace(**runpy.run_path(str(EXAMPLES / name)))


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    """No test sees the pretrained model of whoever runs it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
