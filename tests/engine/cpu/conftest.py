"""The kernels' tests run on every build that this CPU can run, and on the other vector widths in
emulation. With AddressSanitizer preloaded, they run on builds that are made for it."""

import os
import shutil
from functools import cache

import pytest
import torch
from filelock import FileLock

from etude.engine.cpu import build, library

IS_SANITIZED = "asan" in os.environ.get("LD_PRELOAD", "")
CAPABILITIES = torch.cpu.get_capabilities()
USABLE = [each for each in build.targets() if all(map(CAPABILITIES.get, each.features))]
EMULATED = [
    build.Target(f"lanes{lanes}", (f"-DEMULATED_LANES={lanes}", "-O1", "-Wno-psabi"), (), False)
    for lanes in (4, 16)
]
BUILDS = [*USABLE, *(pytest.param(each, marks=pytest.mark.slow) for each in EMULATED)]


@cache
def library_for(target, folder):
    if target in USABLE and not IS_SANITIZED and target.library_in(build.FOLDER).exists():
        return library.Library.open(target, target.library_in(build.FOLDER))
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    path = target.library_in(folder)
    with FileLock(f"{path}.lock"):
        if not path.exists():
            checks = ["-g", "-fsanitize=address"] if IS_SANITIZED else []
            build.compile_library(path, [*target.flags, *checks])
    return library.Library.open(target, path)


@pytest.fixture(params=BUILDS, ids=lambda target: target.name)
def kernels(request, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        folder = folder.parent  # The test processes share it.
    loaded = library_for(request.param, folder)
    monkeypatch.setattr(library, "load", lambda: loaded)


@pytest.fixture
def installed():
    if not library.is_available():
        pytest.skip(f"needs the kernels, but {library.load()}")


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
