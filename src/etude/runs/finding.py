"""Finds the runs under a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from etude.core.errors import InputError
from etude.store.run import RECORD, RunFolder
from etude.store.search_folder import FINAL, STATE, TRIALS, SearchFolder

MOST_FOLDERS = 50_000
OF_OTHER_PROGRAMS = ("node_modules", "__pycache__", "site-packages")


def walk(path: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with the names of its files. It enters no link, no run, no hidden folder and no
    virtual environment."""
    for seen, (parent, names, files) in enumerate(os.walk(path)):
        if seen == MOST_FOLDERS:
            raise InputError(f"{path} has over {MOST_FOLDERS:,} folders. Name one within it.")
        if STATE in files and SearchFolder(parent).exists:
            names[:] = [name for name in names if name in (TRIALS, FINAL)]
        if RECORD in files or "pyvenv.cfg" in files:
            names.clear()
        names[:] = sorted(n for n in names if not n.startswith(".") and n not in OF_OTHER_PROGRAMS)
        yield Path(parent), files


def runs_under(path: Path) -> Iterator[RunFolder]:
    return (RunFolder(folder) for folder, files in walk(path) if RECORD in files)


def searches_under(path: Path) -> Iterator[SearchFolder]:
    folders = (SearchFolder(folder) for folder, files in walk(path) if STATE in files)
    return (folder for folder in folders if folder.exists)
