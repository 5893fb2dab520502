"""Reads what tasks are to be made from, and decides where they go."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from etude.checkers.specs import Given, parse_specs
from etude.config.base import validate
from etude.config.common import TaskSettings
from etude.config.make import MAKE_SETTINGS, MakeSettings
from etude.config.secrecy import refuse_secrets
from etude.core.errors import InputError
from etude.core.paths import as_path
from etude.core.progress import Progress
from etude.jobs.make import memory, projects, steps, text
from etude.jobs.make.context import MakeRequest, TaskMaker
from etude.store.outputs import check_place
from etude.tasks.sources import Source, short_name

MAKERS: dict[str, Callable[[MakeRequest[Any], Progress], TaskMaker]] = {
    "repo": projects.RepoMaker,
    "app": projects.AppMaker,
    "docs": text.DocsMaker,
    "verified": text.VerifiedMaker,
    "harder": text.HarderMaker,
    "chained": text.ChainedMaker,
    "puzzles": text.PuzzleMaker,
    "steps": steps.StepsMaker,
    "memory": memory.MemoryMaker,
}


@dataclass(frozen=True)
class MakeJob:
    kind: str
    settings: MakeSettings
    maker: TaskMaker
    out: Path


def plan(
    kind: str,
    source: Source,
    *,
    checker: Given | None,
    out: str | PathLike[str] | None,
    given: Mapping[str, Any],
    progress: Progress,
) -> MakeJob:
    if kind not in MAKERS:
        raise InputError(f"etude cannot make {kind!r}. Use {', '.join(MAKERS)}.")
    settings = validate(MAKE_SETTINGS[kind], given)
    refuse_secrets(vars(settings))
    if checker and not isinstance(settings, TaskSettings):
        raise InputError(f"The tasks of make {kind} have a checker of their own.")
    target = _usual_target(kind, source) if out is None else as_path(out)
    check_place(target)
    if target.suffix.lower() != ".jsonl":
        raise InputError(f"Cannot write {target}: its name must end in .jsonl.")
    request = MakeRequest(source, settings, parse_specs(checker), target)
    return MakeJob(kind, settings, MAKERS[kind](request, progress), target)


def _usual_target(kind: str, source: Source) -> Path:
    """Beside a folder that the user is in, since nothing is written into a source."""
    if isinstance(source, str | PathLike) and (folder := as_path(source).resolve()).is_dir():
        place = folder.parent if Path.cwd().is_relative_to(folder) else Path()
        return place / f"{folder.name}-{kind}.jsonl"
    return Path(f"{short_name(source)}-{kind}.jsonl")
