"""`etude audit`."""

from typing import Any

from etude.checkers.specs import Given
from etude.config.base import validate
from etude.config.evaluate import AuditSettings
from etude.config.signature import with_settings
from etude.core.progress import Progress, as_progress
from etude.jobs.audit import execute, plan
from etude.jobs.results import AuditResult
from etude.tasks.sources import Source


@with_settings(AuditSettings)
def audit(
    tasks: Source,
    *,
    checker: Given | None = None,
    test: Source | None = None,
    progress: bool | Progress = True,
    **settings: Any,
) -> AuditResult:
    """Tries the checker on right and wrong replies, and looks the tasks and their labels over.

    Args:
        tasks: As for `train`.
        checker: As for `train`. By default it is chosen from the answers.
        test: Test tasks, whose overlap with `tasks` is reported.
        progress: Whether to print notes on stderr.

    Returns:
        The findings, the gravest first, and whether none of them is an error.

    Raises:
        InputError: The tasks, the checker or a setting cannot be used.
    """
    options, shown = validate(AuditSettings, settings), as_progress(progress)
    job = plan(tasks, test=test, checker=checker, settings=options, progress=shown)
    return execute(job, shown)
