"""`etude distill`."""

from os import PathLike
from typing import Any

from etude.checkers.specs import Given
from etude.config.signature import with_settings
from etude.config.train import DistillSettings
from etude.core.progress import Progress, as_progress
from etude.jobs.results import TrainResult
from etude.jobs.train.execute import plan_and_execute
from etude.tasks.sources import Source


@with_settings(DistillSettings)
def distill(
    tasks: Source | None = None,
    *,
    checker: Given | None = None,
    test: Source | None = None,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    config: str | PathLike[str] | None = None,
    progress: bool | Progress = True,
    **settings: Any,
) -> TrainResult:
    """Teaches a model given replies or plain text, and measures it before and after.

    Args:
        tasks: Rows with a prompt and a reply; a run, for its right attempts; tasks for
            `teacher=` to attempt; or documents and folders of them.

    The other arguments, and the errors, are those of `train`.
    """
    arguments = {"tasks": tasks, "checker": checker, "test": test, "out": out, **settings}
    return plan_and_execute(
        "distill", arguments, as_progress(progress), resume=resume, config=config
    )
