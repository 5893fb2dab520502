"""Writes that either happen whole or not at all, and say why not."""

import errno
import os
import secrets
import shutil
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from etude.core.errors import DiskFull, EtudeError
from etude.core.text import describe

PARTIAL = ".partial"
_FULL = ("no space left", "disk is full", "quota exceeded", "file too large")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a failure to write into a message."""
    try:
        yield
    except EtudeError:
        raise
    except Exception as error:
        # safetensors and tokenizers raise their own types, with the system's words in them.
        full = getattr(error, "errno", None) == errno.ENOSPC
        if full or any(words in str(error).lower() for words in _FULL):
            raise DiskFull(f"The disk is full: cannot write {path}. Free some space.") from error
        if isinstance(error, OSError | sqlite3.Error) or "I/O error" in str(error):
            raise EtudeError(f"Cannot write {path}. {describe(error)}") from error
        raise


@contextmanager
def atomically(
    path: Path, *, shared_folder: bool = False, shown_as: Path | None = None
) -> Iterator[Path]:
    """Yields a path at which to make a file or a folder, which then takes the place of `path`.

    Args:
        path: What is there is replaced. For a file that the user names, see `store.outputs`.
        shared_folder: The folder is not a locked one of etude's own, so the temporary name is
            random: it is no file of the user's, nor that of another process.
        shown_as: The name for an error message, if it is not `path`.
    """
    stem = f".etude-{secrets.token_hex(8)}" if shared_folder else f".{path.name}"
    partial = path.with_name(f"{stem}{PARTIAL}")
    replaced = path.with_name(f"{stem}.old{PARTIAL}")
    with writing(shown_as or path):
        try:
            remove(partial)
            yield partial
            if partial.is_dir():
                _follow_umask(partial)
            for written in (*partial.rglob("*"), partial):
                _flush(written)
            if path.is_dir():
                remove(replaced)
                path.rename(replaced)
            partial.replace(path)
            _flush(path.parent)
            remove(replaced)
        finally:
            remove(partial)


def remove(path: Path) -> None:
    """Of a link, only the link goes."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()


def _follow_umask(folder: Path) -> None:
    """safetensors makes its files private, so other users could not load the weights."""
    if not (weights := list(folder.rglob("*.safetensors"))):
        return
    # `os.umask` can only be read by setting it, which would race with other threads.
    probe = folder / f".mode{PARTIAL}"
    probe.touch()
    mode = stat.S_IMODE(probe.stat().st_mode)
    probe.unlink()
    for path in weights:
        if not path.is_symlink():
            with suppress(PermissionError):  # Not every file system has modes.
                path.chmod(mode)


def _flush(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def nearest_existing(path: Path) -> Path:
    """The path itself, or the closest folder above it that exists."""
    return next(each for each in (path, *path.absolute().parents) if each.exists())
