"""A project's files as they were, without its history, backups, builds or secrets."""

import io
import os
import zipfile
from collections.abc import Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path

from etude.core.errors import InputError
from etude.projects.ignoring import Ignored, holds_private_key, is_secret_name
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


def read_tree(
    root: Path,
    left_out: tuple[str, ...] = BUILDS,
    *,
    included: Sequence[str] = (),
    withheld: list[str] | None = None,
) -> dict[str, bytes]:
    """Links and virtual environments are left out too.

    Args:
        left_out: Patterns for names at the top.
        included: Files and folders to take even if they are ignored or secret. "." is all.
        withheld: It gets the paths of the ignored and secret ones that were left out.
    """
    if not root.is_dir():
        raise InputError(f"There is no folder {root}.")
    root = root.resolve()
    taken = [Path(os.path.normpath(root / name)) for name in included]
    tree: dict[str, bytes] = {}
    size = 0

    def is_withheld(path: Path, is_private: bool) -> bool:
        if not is_private or any(path.is_relative_to(each) for each in taken):
            return False
        if any(each.is_relative_to(path) for each in taken):
            return False  # A folder on the way to one.
        if withheld is not None:
            withheld.append(path.relative_to(root).as_posix())
        return True

    try:
        waiting = [(root, Ignored.at(root), False)]
        while waiting:
            folder, ignored, is_in_ignored = waiting.pop()
            patterns = (*LEFT_OUT, *LEFT_OUT_AT_TOP, *left_out) if folder == root else LEFT_OUT
            for path in _entries(folder, patterns):
                name = f"{path.name}/" if path.is_dir() else path.name
                is_private = is_in_ignored or name in ignored or is_secret_name(name)
                if is_withheld(path, is_private):
                    continue
                if path.is_dir():
                    waiting.append((path, ignored.within(path), is_private))
                    continue
                if (size := size + path.stat().st_size) > MOST_BYTES or len(tree) == MOST_FILES:
                    raise InputError(
                        f"{root} holds more than {MOST_BYTES // MB} MB or {MOST_FILES:,} files, "
                        "which is the limit. Give a copy without its data."
                    )
                content = path.read_bytes()
                if not is_withheld(path, holds_private_key(name, content)):
                    tree[path.relative_to(root).as_posix()] = content
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
    return tree


def _entries(folder: Path, patterns: Sequence[str]) -> list[Path]:
    """Its ordinary files and folders. One that may not be listed has none."""
    if not os.access(folder, os.R_OK | os.X_OK):
        return []
    return [
        path
        for path in sorted(folder.iterdir())
        if not any(fnmatch(path.name, pattern) for pattern in patterns)
        and not path.is_symlink()
        and (path.is_file() or (path.is_dir() and not os.path.lexists(path / "pyvenv.cfg")))
    ]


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
