"""Writes that either happen whole or not at all, and say why not."""

import errno
import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from etude.core.errors import EtudeError
from etude.core.text import describe

PARTIAL = ".partial"
_FULL = ("no space left", "disk is full", "quota exceeded", "file too large")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a failure to write into a message."""
    try:
        yield
    except Exception as error:
        # safetensors and tokenizers raise their own types, with the system's words in them.
        full = getattr(error, "errno", None) == errno.ENOSPC
        if full or any(words in str(error).lower() for words in _FULL):
            raise EtudeError(f"The disk is full: cannot write {path}. Free some space.") from error
        if isinstance(error, OSError | sqlite3.Error) or "I/O error" in str(error):
            raise EtudeError(f"Cannot write {path}. {describe(error)}") from error
        raise


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yields a path at which to make a file or a folder, which then takes the place of `path`."""
    partial = path.with_name(f".{path.name}{PARTIAL}")
    replaced = path.with_name(f".{path.name}.old{PARTIAL}")
    try:
        with writing(path):
            remove(partial)
            yield partial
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
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():
        path.unlink()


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
