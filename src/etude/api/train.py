"""`etude train`."""

from os import PathLike
from typing import Any, Literal, overload

from etude.api.objects import as_plain_settings
from etude.api.training import run_training
from etude.checkers.specs import Given
from etude.config.signature import with_settings
from etude.config.train import TrainSettings
from etude.core.progress import Progress, as_progress
from etude.jobs.results import TrainEstimate, TrainResult
from etude.jobs.train.callbacks import Callbacks
from etude.jobs.train.execute import plan_and_estimate
from etude.tasks.sources import Source


@overload
def train(
    tasks: Source | None = ..., *, estimate: Literal[False] = ..., **settings: Any
) -> TrainResult: ...
@overload
def train(
    tasks: Source | None = ..., *, estimate: Literal[True], **settings: Any
) -> TrainEstimate: ...
@with_settings(TrainSettings)
def train(
    tasks: Source | None = None,
    *,
    checker: Given | None = None,
    test: Source | None = None,
    callbacks: Callbacks | None = None,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    estimate: bool = False,
    config: str | PathLike[str] | None = None,
    progress: bool | Progress = True,
    **settings: Any,
) -> TrainResult | TrainEstimate:
    """Trains a model on checked attempts, and measures it on held-out tasks before and after.

    Args:
        tasks: A file, `"hf:NAME"` or `"gym:NAME"`; a list of those; a list of rows or prompts;
            or a DataFrame, a Series or a `datasets.Dataset`.
            By default those of a run in `model`, or a built-in task.
        checker: A built-in checker's name, `"file.py:function"`, a `function(reply, task)`, a TRL
            reward function or a reward model; or a list of those, each alone or as
            `(checker, weight)`; or a dict of those by kind of task. By default it is chosen from
            the answers.
        test: Tasks to evaluate on. By default some of `tasks` are held out.
        callbacks: Functions `(step, attempts)` that are called after each step. One that returns
            True ends the training. A run does not store them.
        out: The run folder. By default a new one under `runs/`.
        resume: Continue the run in `out`, or else the newest under `runs/`.
        estimate: Only try a few tasks and steps, and say what the run would take. No run is
            written.
        config: A TOML file of settings. Arguments override it.
        progress: Whether to print progress on stderr.

    Raises:
        InputError: A file, the model, the checker or a setting cannot be used.
        EtudeError: The run could not go on. Its last checkpoint is intact.
        KeyboardInterrupt: After Ctrl-C, once a checkpoint has been saved.
    """
    arguments = {"tasks": tasks, "checker": checker, "test": test, "out": out}
    arguments |= {"callbacks": callbacks, **settings}
    if estimate:
        shown = as_progress(progress)
        plain = as_plain_settings(arguments, shown)
        return plan_and_estimate("train", plain, shown, resume=resume, config=config)
    return run_training("train", arguments, progress, resume=resume, config=config)
