"""`etude prefer`."""

from os import PathLike
from typing import Any

from etude.checkers.specs import Given
from etude.core.progress import Progress
from etude.jobs.results import TrainResult
from etude.jobs.train.entry import learn
from etude.tasks.sources import Source


def prefer(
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
    """Teaches a model to prefer the better of two replies, and measures it before and after.

    Args:
        tasks: Rows with a prompt, a chosen and a rejected reply; or a run, for the best and the
            worst attempt of each of its groups.
        **settings: Any other flag of `etude prefer`, with underscores: `method="simpo"`.

    The other arguments, and the errors, are those of `train`.
    """
    arguments = {"tasks": tasks, "checker": checker, "test": test, "out": out, **settings}
    return learn("prefer", arguments, resume, config, progress)
