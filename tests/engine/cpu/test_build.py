import shutil
import subprocess
from pathlib import Path

import pytest

from etude.engine.cpu import build, library

load = library.load.__wrapped__
ARM_TOOLS = ("aarch64-linux-gnu-g++", "qemu-aarch64")


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_without_a_working_compiler_nothing_is_built_and_nothing_fails(compiler, monkeypatch):
    monkeypatch.setenv("CXX", compiler)
    Path("kernels-avx2-outdated.so").touch()
    assert build.build(Path()) == [] and not list(Path().iterdir())


def test_a_library_that_is_missing_outdated_or_damaged_is_explained(installed, monkeypatch):
    target = library.load().target
    monkeypatch.setattr(build, "FOLDER", Path.cwd())
    Path(f"kernels-{target.name}-outdated.so").touch()
    assert "python -m etude.engine.cpu.build" in load()
    target.library_in(Path()).write_text("damaged")
    assert "do not load" in load()


def test_the_variable_turns_them_off_or_names_one(installed, monkeypatch):
    monkeypatch.setenv("ETUDE_KERNELS", "off")
    assert load() == "ETUDE_KERNELS is off"
    monkeypatch.setenv("ETUDE_KERNELS", build.targets()[-1].name)
    assert load().target == build.targets()[-1]


@pytest.mark.slow
@pytest.mark.skipif(not all(map(shutil.which, ARM_TOOLS)), reason="needs an Arm compiler and QEMU")
def test_neons_own_instructions_in_emulation():
    sources = [*build.SOURCES.glob("*.cpp"), Path(__file__).with_name("products.cpp")]
    flags = [flag for flag in build.FLAGS if flag != "-shared"]
    command = [ARM_TOOLS[0], *flags, "-static", f"-I{build.SOURCES}", *sources, "-o", "products"]
    subprocess.run(command, check=True)
    errors = subprocess.check_output([ARM_TOOLS[1], "products"], text=True).split()
    exact, int16, int8 = map(float, errors)
    assert exact < 1e-6 and 1e-6 < int16 < 5e-4 and 5e-4 < int8 < 1e-2
