"""`etude calibrate`."""

from os import PathLike
from typing import Any

from etude.checkers.specs import Given
from etude.config.predict import CalibrateSettings
from etude.config.signature import with_settings
from etude.core import blocking
from etude.core.progress import Progress, as_progress
from etude.jobs.calibrate.execute import execute
from etude.jobs.calibrate.plan import plan
from etude.jobs.results import CalibrateResult
from etude.tasks.sources import Source


@with_settings(CalibrateSettings)
def calibrate(
    run: str | PathLike[str],
    tasks: Source | None = None,
    *,
    checker: Given | None = None,
    progress: bool | Progress = True,
    **settings: Any,
) -> CalibrateResult:
    """Fits the chance that a run's answer is right, for `serve` and `predict` to use.

    Args:
        run: A finished run. Its held-out tasks and its server's feedback are used.
        tasks: More tasks that it did not learn from. The run keeps them for later calibrations.
        checker: As for `train`. By default as in the last calibration, or else the run's.
        progress: Whether to print progress on stderr.

    Returns:
        How good the confidence is on held-out answers, and any guarantee on the error rate.

    Raises:
        InputError: The run, the tasks or a setting cannot be used, or too few answers are graded.
        EtudeError: It could not go on. The replies are stored, so the same call goes on.
    """
    shown = as_progress(progress)
    job = plan(run, tasks, checker, settings, shown)
    return blocking.run(execute(job, shown), shown)
