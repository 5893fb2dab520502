"""Notices that what a model acts on was edited while its run was stopped. Attempts that were made
with the old tools cannot be judged again, and must not be mixed with new ones."""

import hashlib
import inspect
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from etude.config import permissions
from etude.config.common import KINDS, WorldSettings
from etude.core.errors import InputError
from etude.core.user_code import Passed
from etude.tasks.passages import SUFFIXES

KEY = "tool_files"
"""In a run's record. A run without it counts as unchanged."""


def tool_digests(settings: WorldSettings) -> dict[str, str]:
    """By name: of its tools, environment, agent, scorer and method, with the modules that they
    import, and of the documents that it searches."""
    named = {name: getattr(settings, name, None) for name in (*KINDS, "scorer", "method")}
    digests = {}
    for permission in permissions.for_settings(named):
        name = permission.values[0]
        if any(file.is_file() for file in permission.files):
            digests[name] = permission.digest()
        elif permission.kind == "read" and Path(name).exists():
            digests[name] = _documents_digest(Path(name))
    for passed in (*settings.tools, settings.environment, named["scorer"]):
        if isinstance(passed, Passed) and (source := source_of(passed.value)):
            digests[str(passed)] = hashlib.sha256(source.encode()).hexdigest()
    return digests


def require_same_tools(run: Path, record: Mapping[str, Any], settings: WorldSettings) -> None:
    before = record.get(KEY, {})
    for name, digest in tool_digests(settings).items():
        if before.get(name, digest) != digest:
            raise InputError(
                f"{name} has changed since {run} began, so new attempts would not be like the "
                "stored ones. Undo the change, or start anew with another --out."
            )


def source_of(code: Any) -> str | None:
    """Of a function or a class, or of an object's class. None where Python has not kept it."""
    for candidate in (getattr(code, "func", code), type(code)):
        with suppress(OSError, TypeError):
            return inspect.getsource(candidate)
    return None


def _documents_digest(path: Path) -> str:
    digest = hashlib.sha256()
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        is_hidden = any(part.startswith(".") for part in file.relative_to(path).parts)
        if file.suffix.lower() in SUFFIXES and file.is_file() and not is_hidden:
            with file.open("rb") as content:
                digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()
