"""The packages that a repository's tests import, installed where the sandbox can read them."""

import hashlib
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from etude.core.errors import InputError
from etude.core.paths import cache_home
from etude.core.text import excerpt
from etude.projects.snapshot import Tree
from etude.sandbox.bubblewrap import is_root

OWN = ("pytest", "coverage")
FOR_TESTS = ("test", "tests", "testing")
OF_ROOT = Path("/var/cache/etude")
"""Root's sandbox runs as nobody, who cannot read root's home."""


def _pyproject(tree: Tree) -> dict[str, Any]:
    try:
        return tomllib.loads(tree.get("pyproject.toml", b"").decode("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"Cannot read pyproject.toml: {error}") from None


def own_metadata(tree: Tree) -> dict[str, bytes]:
    """For a package that asks for its own version, and is not installed."""
    project = _pyproject(tree).get("project", {})
    if "name" not in project or any(".egg-info/" in name for name in tree):
        return {}
    name, version = re.sub(r"\W", "_", str(project["name"])), project.get("version", "0.0.0")
    text = f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: {version}\n"
    return {f"{name}-0.dist-info/METADATA": text.encode()}


def declared_in(tree: Tree) -> list[str]:
    """By `pyproject.toml`, with those for its tests, or else by `requirements.txt`."""
    content = _pyproject(tree)
    project = content.get("project", {})
    groups = project.get("optional-dependencies", {}), content.get("dependency-groups", {})
    lines = project.get("dependencies")
    if lines is None:
        lines = tree.get("requirements.txt", b"").decode("utf-8-sig", "replace").splitlines()
    lines += [line for group in groups for name in FOR_TESTS for line in group.get(name, ())]
    found, own = [], canonicalize_name(project.get("name", ""))
    for line in lines:
        with suppress(InvalidRequirement):  # Such as a comment, an option or an included group.
            needed = Requirement(str(line).partition(" #")[0].strip())
            if canonicalize_name(needed.name) != own and not needed.url:
                found.append(str(needed))
    return found


def _checked(line: str) -> str:
    with suppress(InvalidRequirement):
        if not (needed := Requirement(line)).url:
            # pip would take a bare name that ends like an archive for a file.
            return str(needed) if needed.specifier or needed.marker else f"{needed}>=0"
    raise InputError(f"{excerpt(line)} is no package of an index, such as numpy or numpy>=2.")


def _folder(pins: Iterable[str], python: str) -> Path:
    mark = hashlib.blake2b(repr((sorted(pins), python)).encode(), digest_size=8).hexdigest()
    return (OF_ROOT if is_root() else cache_home()) / "packages-1" / mark


def installed(wanted: Sequence[str], python: str) -> tuple[Path, list[str]]:
    """The folder, and the exact versions in it. Only wheels are taken, so no package's code runs
    outside the sandbox. `python` is a version, such as 3.11."""
    if (folder := _folder(wanted, python)).is_dir():
        return folder.resolve(), _pins(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        target = Path(scratch, "packages")
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--only-binary", ":all:"]
        command += ["--python-version", python, "--target", str(target), *map(_checked, wanted)]
        ran = subprocess.run(command, capture_output=True, text=True, cwd=scratch, umask=0o022)
        if ran.returncode:
            cause = ran.stderr.strip().rpartition("\n")[2]
            raise InputError(f"pip cannot install what the repository's tests need. {cause}")
        pins = _pins(target)
        with suppress(OSError):  # It may be there already.
            target.rename(_folder(pins, python))
    for parent in (folder.parent, OF_ROOT) if is_root() else ():
        parent.chmod(0o755)
    with suppress(FileExistsError):
        os.symlink(_folder(pins, python).name, folder)  # noqa: PTH211
    return folder.resolve(), pins


def _pins(folder: Path) -> list[str]:
    return sorted(f"{each.name}=={each.version}" for each in distributions(path=[str(folder)]))
