"""`etude distill`."""

from os import PathLike
from typing import Any

from etude.checkers.specs import Given
from etude.core.progress import Progress
from etude.jobs.results import TrainResult
from etude.jobs.train.entry import learn
from etude.tasks.sources import Source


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
        **settings: Any other flag of `etude distill`, with underscores: `teacher="runs/a-1"`.

    The other arguments, and the errors, are those of `train`.
    """
    arguments = {"tasks": tasks, "checker": checker, "test": test, "out": out, **settings}
    return learn("distill", arguments, resume, config, progress)
