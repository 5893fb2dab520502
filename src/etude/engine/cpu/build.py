"""Compiles the kernels, once for each instruction set of this kind of machine.

Installing etude runs it, and `python -m etude.engine.cpu.build` runs it again. It imports only the
standard library, since nothing else is there while a wheel is built.
"""

import hashlib
import os
import platform
import shlex
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).parent
SOURCES = FOLDER / "csrc"
FLAGS = (
    *("-std=c++17", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-exceptions"),
    *("-ffp-contract=fast", "-fno-math-errno", "-fno-strict-aliasing", "-ftree-vectorize"),
)


@dataclass(frozen=True)
class Target:
    """
    Attributes:
        features: What the CPU must have, as `torch.cpu.get_capabilities` names it.
        has_quick_integers: Whether 16-bit integers multiply faster than float32.
    """

    name: str
    flags: tuple[str, ...]
    features: tuple[str, ...]
    has_quick_integers: bool

    def library_in(self, folder: Path) -> Path:
        """Named for its sources, so that one which is out of date is never loaded."""
        digest = hashlib.blake2b(digest_size=4)
        for path in sorted([*SOURCES.glob("*.cpp"), *SOURCES.glob("*.h")]):
            digest.update(path.read_bytes())
        return folder / f"kernels-{self.name}-{digest.hexdigest()}.so"


_AVX2 = ("-mavx2", "-mfma")
_AVX512 = (*_AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl")
_HAS_AVX512 = ("avx512_f", "avx512_bw", "avx512_dq", "avx512_vl")
X86 = (
    Target("avx512vnni", (*_AVX512, "-mavx512vnni"), (*_HAS_AVX512, "avx512_vnni"), True),
    Target("avx512", _AVX512, _HAS_AVX512, False),
    Target("avx2", _AVX2, ("avx2", "fma3"), True),
)
ARM = (Target("neon", (), (), False),)


def targets() -> Sequence[Target]:
    """The best first. Windows has none, since its compiler lacks the vector notation."""
    if sys.platform == "win32":
        return ()
    return {"x86_64": X86, "aarch64": ARM, "arm64": ARM}.get(platform.machine().lower(), ())


def compile_library(path: Path, flags: Sequence[str]) -> None:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    unfinished = path.with_suffix(f".{os.getpid()}.tmp")
    sources = sorted(SOURCES.glob("*.cpp"))
    subprocess.run([*compiler, *FLAGS, *flags, *sources, "-o", unfinished], check=True)
    unfinished.replace(path)


def build(folder: Path = FOLDER) -> list[Path]:
    """Returns the libraries that `folder` then has. A target that fails to compile is left out."""

    def build_one(target: Target) -> Path | None:
        path = target.library_in(folder)
        try:
            compile_library(path, target.flags)
        except (OSError, subprocess.CalledProcessError) as error:
            print(f"The {target.name} kernels were not built: {error}", file=sys.stderr)
            return None
        return path

    with ThreadPoolExecutor() as pool:
        built = [path for path in pool.map(build_one, targets()) if path is not None]
    for outdated in set(folder.glob("kernels-*")).difference(built):
        outdated.unlink()
    return built


if __name__ == "__main__":
    libraries = build()
    print(*libraries, sep="\n")
    sys.exit(0 if libraries and len(libraries) == len(targets()) else 1)
