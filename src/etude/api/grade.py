"""`etude grade`."""

from os import PathLike
from typing import Any

from etude.checkers.specs import Given
from etude.config.base import validate
from etude.config.evaluate import GradeSettings
from etude.config.signature import with_settings
from etude.core.progress import Progress, as_progress
from etude.jobs.grade import execute, plan
from etude.jobs.results import GradeResult
from etude.tasks.sources import Source


@with_settings(GradeSettings)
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
        out: A file to write the rows to, with their verdicts added.
        progress: Whether to print notes on stderr.

    Returns:
        The score with its interval, and each row's verdict.

    Raises:
        InputError: The file, the checker or a setting cannot be used.
        EtudeError: The checker failed on every reply.
    """
    options, shown = validate(GradeSettings, settings), as_progress(progress)
    job = plan(file, checker=checker, out=out, settings=options, progress=shown)
    return execute(job, shown)
