"""`etude grade`."""

from os import PathLike
from pathlib import Path
from typing import Any

from etude.api.preparation import settle_checker
from etude.api.results import GradeResult, verdict_fields
from etude.api.running import as_progress, run
from etude.api.settings import GradeSettings, validate
from etude.checkers.base import Checker
from etude.checkers.specs import Given, build_checker, parse_specs
from etude.core.attempt import Attempt, Verdict
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.text import count
from etude.core.waiting import together
from etude.evaluation.scores import score
from etude.evaluation.solver import TASKS_AT_ONCE, require_working_checker
from etude.store.files import atomically
from etude.tasks.loading import Loaded, Source, load_tasks, source_files
from etude.tasks.writers import writer_for


def grade(
    file: Source,
    *,
    checker: Given | None = None,
    out: str | PathLike[str] | None = None,
    progress: bool | Progress = True,
    **settings: Any,
) -> GradeResult:
    """Judges replies that exist already. No model is loaded.

    Args:
        file: A file, a list of rows or a `datasets.Dataset`. Each row has a reply, and whatever
            the checker needs.
        checker: As for `train`. By default it is chosen from the answers.
        out: A CSV, TSV, JSON or JSONL file to write the rows to, with their verdicts added.
        progress: Whether to print notes on stderr.
        **settings: Any other flag of `etude grade`, with underscores: `reply_column="output"`.

    Raises:
        InputError: The file, the checker or a setting cannot be used.
        EtudeError: The checker failed on every reply.
    """
    options, shown = validate(GradeSettings, settings), as_progress(progress)
    target = None if out is None else Path(out).expanduser()
    if target is not None:
        _check_target(target, source_files(file))
    specs = parse_specs(checker)
    loaded = load_tasks(file, options.reading(specs), shown)
    specs = settle_checker(specs, loaded.tasks, shown)
    verdicts = run(_judge(loaded, build_checker(specs, options.checker_timeout)), shown)
    require_working_checker(verdicts)
    if failures := [(t, v) for t, v in zip(loaded.tasks, verdicts, strict=True) if v.failed]:
        task, verdict = failures[0]
        shown.warn(
            f"The checker failed on {count(len(failures), 'row')}, which the accuracy leaves out. "
            f"{task.origin}: {verdict.reason}."
        )
    if target is not None:
        rows = [
            _beside(t.fields, verdict_fields(v))
            for t, v in zip(loaded.tasks, verdicts, strict=True)
        ]
        with atomically(target) as path:
            writer_for(target)(path, rows)
    return GradeResult(**vars(score(verdicts)), checker=list(map(str, specs)), verdicts=verdicts)


def _check_target(target: Path, sources: list[Path]) -> None:
    writer_for(target)
    if target.is_dir() or not target.parent.is_dir():
        raise InputError(f"Cannot write {target}: --out must be a file in a folder that exists.")
    if target.exists() and any(path.exists() and target.samefile(path) for path in sources):
        raise InputError(f"--out would overwrite {target}, which is being read. Choose another.")


def _beside(row: Any, added: dict[str, Any]) -> dict[str, Any]:
    """A column that the row already has is never overwritten."""
    merged = dict(row)
    for name, value in added.items():
        while name in merged:
            name = f"etude_{name}"
        merged[name] = value
    return merged


async def _judge(loaded: Loaded, checker: Checker) -> list[Verdict]:
    pairs = list(zip(loaded.tasks, map(Attempt, loaded.replies), strict=True))
    verdicts: list[Verdict] = []
    async with checker:
        for start in range(0, len(pairs), TASKS_AT_ONCE):
            verdicts += await together(
                checker(*pair) for pair in pairs[start : start + TASKS_AT_ONCE]
            )
    return verdicts
