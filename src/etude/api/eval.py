"""`etude eval`."""

from os import PathLike
from typing import Any, Literal, overload

from etude.api.objects import as_plain_settings
from etude.checkers.specs import Given, parse_specs
from etude.config.evaluate import EvalFlags
from etude.config.signature import with_settings
from etude.core.progress import Progress, as_progress
from etude.jobs.evaluate.evaluate import evaluate
from etude.jobs.evaluate.plan import EvalRequest
from etude.jobs.results import Estimate, EvalResult
from etude.store.run import RunFolder
from etude.tasks.sources import Source


@overload
def eval(
    tasks: Source | None = ..., *, estimate: Literal[False] = ..., **settings: Any
) -> EvalResult: ...
@overload
def eval(tasks: Source | None = ..., *, estimate: Literal[True], **settings: Any) -> Estimate: ...
@with_settings(EvalFlags)
def eval(
    tasks: Source | None = None,
    *,
    checker: Given | None = None,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    estimate: bool = False,
    progress: bool | Progress = True,
    **settings: Any,
) -> EvalResult | Estimate:
    """Measures a local model, a run or an OpenAI-compatible endpoint on tasks.

    It measures the model's own replies, and never a run's rival or blend.

    Args:
        tasks: As for `train`. If `model` is a run, by default its held-out tasks.
        checker: As for `train`. By default the run's, or else chosen from the answers.
        out: The folder for the attempts. By default a new one under `runs/`. If it holds this
            evaluation already, only what is missing is done.
        resume: Continue the evaluation in `out`, or else the newest under `runs/`.
        estimate: Only say what it would use. Nothing is asked or written.
        progress: Whether to print progress on stderr.

    Returns:
        The scores or, with `estimate`, the requests and tokens that it would take. With a list as
        `strategy`, each is measured, and the result is that of the best, unless a cheaper one is
        shown to be within 2 points of it.

    Raises:
        InputError: A file, the model, the checker or a setting cannot be used.
        EtudeError: It could not go on. What was done is stored.
    """
    shown = as_progress(progress)
    request = EvalRequest(
        source=tasks,
        folder=None if out is None else RunFolder(out),
        specs=parse_specs(checker),
        given=as_plain_settings(settings, shown),
        resume=resume,
    )
    return evaluate(request, shown, only_estimate=estimate)
