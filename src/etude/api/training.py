"""What `train`, `distill` and `prefer` share."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from etude.api.objects import as_plain_settings
from etude.core.launch import launch
from etude.core.progress import Progress, as_progress
from etude.core.text import printable
from etude.jobs.results import TrainResult
from etude.jobs.summaries.learning import train_outcome
from etude.jobs.train.execute import plan_and_execute


def run_training(
    command: str,
    arguments: Mapping[str, Any],
    progress: bool | Progress,
    *,
    resume: bool,
    config: str | PathLike[str] | None,
) -> TrainResult:
    shown = as_progress(progress)
    plain = as_plain_settings(arguments, shown)
    result = plan_and_execute(command, plain, shown, resume=resume, config=config)
    if progress is True and launch().rank == 0:  # A command prints the whole summary itself.
        shown.note(printable(train_outcome(result)))
    return result
