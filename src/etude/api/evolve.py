"""`etude evolve`."""

from os import PathLike
from typing import Any

from etude.checkers.specs import Given
from etude.config.improve import EvolveSettings
from etude.config.signature import with_settings
from etude.core import blocking
from etude.core.progress import Progress, as_progress
from etude.jobs.improve.evolve import execute, plan
from etude.jobs.improve.plan import ImproveRequest
from etude.jobs.results import EvolveResult
from etude.tasks.sources import Source


@with_settings(EvolveSettings)
def evolve(
    tasks: Source | None = None,
    *,
    checker: Given | None = None,
    test: Source | None = None,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    progress: bool | Progress = True,
    **settings: Any,
) -> EvolveResult:
    """Improves a frozen model's system prompt, or any other text, under a budget of calls.

    Args:
        tasks: As for `train`. With no answers and no checker, a judge compares replies. With no
            tasks, it compares the texts that `goal` asks for.
        checker: As for `train`.
        test: Tasks to measure the gain on. By default some are held out.
        out: The run folder. By default a new one under `runs/`. If it holds this job, that goes on.
        resume: Continue the run in `out`, or else the newest under `runs/`.
        progress: Whether to print progress on stderr.

    Returns:
        The run folder, the best text, its held-out gain, and every text that was tried.

    Raises:
        InputError: The tasks or a setting cannot be used, or `out` holds another job.
        Interrupted: On Ctrl-C. The replies so far are stored, and `resume` goes on.
    """
    shown = as_progress(progress)
    request = ImproveRequest(
        source=tasks, test=test, checker=checker, out=out, resume=resume, given=settings
    )
    return blocking.run(execute(plan(request, shown), shown), shown)
