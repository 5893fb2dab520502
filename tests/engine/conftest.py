import pytest

from etude.engine.cpu import library


@pytest.fixture
def without_kernels(monkeypatch):
    monkeypatch.setattr(library, "load", lambda: "a test has turned them off")


@pytest.fixture(params=["cpu", "cpu-torch", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """A CPU has two paths: the compiled kernels, and torch's operations."""
    if request.param == "cpu-torch":
        request.getfixturevalue("without_kernels")
    return request.param.partition("-")[0]
