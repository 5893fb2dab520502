"""Lists the runs under a folder. It changes nothing, and one damaged run spoils only its row."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from os import PathLike
from typing import Any

from etude.core.errors import EtudeError, InputError
from etude.core.paths import as_path
from etude.core.text import describe
from etude.jobs.results import ListedRun, RunList
from etude.runs.finding import runs_under
from etude.runs.run import Run, Status
from etude.stats.intervals import Interval
from etude.store.run import DATABASE, RECORD, RESULT, RUNS, RunFolder

DAMAGED = "damaged"
DAMAGE = (EtudeError, OSError, LookupError, TypeError, ValueError, AttributeError)
"""What reading a run can raise if its files were cut short or edited."""


def plan(folder: str | PathLike[str] | None) -> list[RunFolder]:
    path = RUNS if folder is None else as_path(folder)
    if folder is not None and not path.is_dir():
        raise InputError(f"{path} {'is not a folder' if path.exists() else 'does not exist'}.")
    return list(runs_under(path))


def execute(
    folders: list[RunFolder], check: Callable[[RunFolder], object] = lambda folder: None
) -> RunList:
    """`check` raises for a run that must not be read."""
    found = [listed(folder, check) for folder in folders]
    return RunList(sorted(found, key=lambda run: run.updated, reverse=True))


def listed(folder: RunFolder, check: Callable[[RunFolder], object]) -> ListedRun:
    try:
        check(folder)
        return _described(Run.at(folder))
    except DAMAGE as error:
        problem = cause_of(error, folder)
        return ListedRun(folder.path, DAMAGED, _updated(folder), problem=problem)


def cause_of(error: Exception, folder: RunFolder) -> str:
    if isinstance(error, EtudeError):
        return str(error)
    return f"{folder.path} cannot be read. {describe(error)}"


def _described(run: Run) -> ListedRun:
    record, folder, status = run.record, run.folder, run.progress_status
    result = folder.result() or {}
    with folder.database() as database:
        seconds = database.seconds()
    is_graded = bool(result.get("score_gain") or result.get("score_interval"))
    final = result.get("after") if record.has_learned else result
    figure = (final or {}).get("mean_score" if is_graded else "accuracy")
    return ListedRun(
        path=folder.path,
        status=status.value,
        updated=_updated(folder),
        command=record.made_by,
        data=record.tasks.files,
        model=record.model,
        measure="mean score" if is_graded else "accuracy",
        score=None if figure is None else float(figure),
        gain=_interval(result.get("score_gain" if is_graded else "gain")),
        seconds=seconds or None,
        problem=run.failure if status is Status.FAILED else None,
    )


def _interval(stored: dict[str, Any] | None) -> Interval | None:
    if stored is None:
        return None
    return Interval(*(float(stored[end]) for end in ("value", "low", "high")))


def _updated(folder: RunFolder) -> str:
    times = [0.0]
    for name in (RECORD, RESULT, DATABASE):
        with suppress(OSError):
            times.append((folder.path / name).lstat().st_mtime)
    return datetime.fromtimestamp(max(times), UTC).isoformat(timespec="seconds")
