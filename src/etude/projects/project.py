"""The folder beside a file of made tasks, and what one task does to the project in it."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from etude.core.attempt import EDITS
from etude.core.errors import InputError
from etude.core.files import atomically
from etude.core.task import MADE, Task
from etude.projects.snapshot import Tree, packed, unpacked
from etude.store.run import RunFolder

FACTS, FILES, CHANGE = "project.json", "project.zip", "change"


@dataclass(frozen=True)
class Gap:
    """Characters of a file, and what stands in their place."""

    path: str
    start: int
    end: int
    text: str
    name: str = ""


@dataclass(frozen=True)
class Change:
    """
    Attributes:
        checks: The places of the tests, or of the traces, that judge a solution.
        floor: How many of those pass with no solution.
        races: Whether a solution must also be faster.
    """

    gaps: tuple[Gap, ...]
    checks: tuple[int, ...] = ()
    floor: int = 0
    races: bool = False

    def as_cell(self) -> str:
        return _CHANGE.dump_json(self).decode()

    @staticmethod
    def from_cell(cell: Any) -> "Change":
        return _CHANGE.validate_json(cell if isinstance(cell, str) else json.dumps(cell))


_CHANGE = TypeAdapter(Change)


def _flat(text: str) -> str:
    return "".join(text.split())


@dataclass(frozen=True)
class Project:
    """`facts` has at least `sources`, the files that a solution may edit."""

    tree: Tree
    facts: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def sources(self) -> dict[str, str]:
        return {name: decode_source(self.tree[name]) for name in self.facts["sources"]}

    def altered(self, gaps: tuple[Gap, ...]) -> dict[str, str]:
        """The files that have gaps."""
        texts = {gap.path: self.sources[gap.path] for gap in gaps}
        for gap in sorted(gaps, key=lambda gap: -gap.start):
            text = texts[gap.path]
            texts[gap.path] = text[: gap.start] + gap.text + text[gap.end :]
        return texts

    @cached_property
    def _flat(self) -> dict[str, str]:
        return {name: _flat(data.decode(errors="ignore")) for name, data in self.tree.items()}

    def holds(self, code: str, texts: Mapping[str, str]) -> bool:
        """Whether that code can be read anywhere, with `texts` in place of its own files."""
        files = self._flat | {name: _flat(text) for name, text in texts.items()}
        wanted = _flat(code)
        return any(wanted in text for text in files.values())

    def edits_in(self, notes: Any) -> dict[str, str]:
        """Those that count: to its sources, and not to its tests or its settings."""
        edits = notes.get(EDITS, {})
        return {name: text for name, text in edits.items() if name in self.sources}

    def save(self, folder: Path) -> None:
        with atomically(folder / FILES) as path:
            path.write_bytes(packed(self.tree))
        RunFolder(folder).write(FACTS, self.facts)


def project_in(folder: Path) -> Project:
    try:
        return _read(folder, (folder / FACTS).stat().st_mtime_ns)
    except (OSError, zipfile.BadZipFile) as error:
        raise InputError(
            f"Cannot read {folder}, which etude make wrote beside the tasks. The two must stay "
            f"together. ({error})"
        ) from None


@lru_cache(16)
def _read(folder: Path, _: int) -> Project:
    return Project(unpacked(folder / FILES), RunFolder(folder).read_file(FACTS))


def project_of(task: Task | None) -> tuple[Project, Change]:
    """Raises `ValueError` unless the task was made from a project."""
    if task is None or not {MADE, CHANGE} <= task.fields.keys():
        raise ValueError("it needs tasks from etude make repo or etude make app")
    project, change = project_in(Path(task.fields[MADE])), Change.from_cell(task.fields[CHANGE])
    if not (change.gaps and all(gap.path in project.sources for gap in change.gaps)):
        raise ValueError(f"it was not made from the project in {task.fields[MADE]}")
    return project, change
