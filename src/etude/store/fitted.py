"""Something that was fitted to a run: a folder of JSON and arrays, which holds no code."""

import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from etude.core.errors import InputError
from etude.core.files import atomically
from etude.core.text import describe
from etude.store.run import RunFolder

FACTS, ARRAYS = "fitted.json", "arrays.npz"
NEWEST = 2
Arrays = Mapping[str, Mapping[str, Any]]
"""By part, and then by name."""


def save(
    run: RunFolder, name: str, facts: Mapping[str, Any], arrays: Arrays, version: int = 1
) -> None:
    """`version` is the oldest whose readers understand every part."""
    with atomically(run.path / name) as path:
        path.mkdir()
        RunFolder(path).write(FACTS, facts, version)
        flat = {f"{part}.{key}": value for part in arrays for key, value in arrays[part].items()}
        np.savez(path / ARRAYS, allow_pickle=False, **flat)


def facts_of(run: RunFolder, name: str) -> dict[str, Any] | None:
    folder = RunFolder(run.path / name)
    return folder.read_file(FACTS, NEWEST) if folder.path.exists() else None


def arrays_of(run: RunFolder, name: str) -> dict[str, dict[str, Any]]:
    path, parts = run.path / name / ARRAYS, dict[str, dict[str, Any]]()
    try:
        with np.load(path) as file:
            for key in file:
                part, _, inner = key.partition(".")
                parts.setdefault(part, {})[inner] = file[key]
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {path}. {describe(error)}") from None
    return parts
