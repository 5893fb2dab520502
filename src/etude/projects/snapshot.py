"""A project's files as they were, without its history, backups or builds."""

import io
import os
import zipfile
from collections.abc import Mapping
from fnmatch import fnmatch
from pathlib import Path

from etude.core.errors import InputError
from etude.sandbox.limits import MB

MOST_BYTES, MOST_FILES = 100 * MB, 20_000
LEFT_OUT = (
    ".*",
    "__pycache__",
    "*.py[co]",
    "*.orig",
    "*.rej",
    "*.bak",
    "*~",
    "*.swp",
    "*.made",
    "*.js.map",
)
BUILDS = ("build", "dist", "node_modules")
LEFT_OUT_AT_TOP = ("runs", "htmlcov", "*.whl", "*.tar.gz", "*.zip", "*.patch")

Tree = Mapping[str, bytes]
"""By path, with forward slashes."""


def read_tree(root: Path, left_out: tuple[str, ...] = BUILDS) -> dict[str, bytes]:
    """Links and virtual environments are left out too."""
    if not root.is_dir():
        raise InputError(f"There is no folder {root}.")
    tree, size = dict[str, bytes](), 0
    for folder, folders, files in os.walk(root := root.resolve()):
        here = Path(folder)
        patterns = LEFT_OUT + (LEFT_OUT_AT_TOP + left_out) * (here == root)
        names = [n for n in sorted(folders + files) if not any(fnmatch(n, p) for p in patterns)]
        paths = [p for name in names if not (p := here / name).is_symlink()]
        folders[:] = [p.name for p in paths if p.is_dir() and not (p / "pyvenv.cfg").exists()]
        for path in filter(Path.is_file, paths):
            if (size := size + path.stat().st_size) > MOST_BYTES or len(tree) == MOST_FILES:
                raise InputError(
                    f"{root} holds more than {MOST_BYTES // MB} MB or {MOST_FILES:,} files, which "
                    "is the limit. Give a copy without its data."
                )
            tree[path.relative_to(root).as_posix()] = path.read_bytes()
    return tree


def packed(tree: Tree) -> bytes:
    """The same bytes for the same files."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in sorted(tree):
            archive.writestr(zipfile.ZipInfo(name), tree[name])
    return buffer.getvalue()


def unpacked(path: Path) -> dict[str, bytes]:
    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MOST_BYTES:
            raise zipfile.BadZipFile("it is too large")
        return {name: archive.read(name) for name in archive.namelist()}


def changed(tree: Tree, texts: Mapping[str, str]) -> dict[str, bytes]:
    return {**tree, **{name: text.encode(errors="replace") for name, text in texts.items()}}
