"""Carries out one trial: an ordinary training run, which never sees the held-out tasks."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from statistics import fmean
from typing import Any

from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.step import Step
from etude.evaluation.scores import counted_score, is_graded, lowest_score, verdicts_of
from etude.experience.searching.space import USUAL
from etude.experience.searching.stopping import is_weak
from etude.jobs.search.setup import TASKS, VALIDATION, digests_of_tasks
from etude.jobs.train.execute import execute
from etude.jobs.train.plan import plan
from etude.store.contribution import Changes, Setup, Trial
from etude.store.run import RunFolder

PHASE = "validation"


class TasksChanged(InputError):
    """No further trial could be compared with the earlier ones."""


class TrialProgress(Progress):
    """Says each thing once, however many runs say it."""

    def __init__(self, shown: Progress) -> None:
        self._shown = shown
        self._said: set[str] = set()

    def note(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._shown.note(text)

    def warn(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._shown.warn(text)

    def begin(self, label: str, total: int | None = None, done: int = 0) -> None:
        self._shown.begin(label, total, done)

    def expect(self, total: int) -> None:
        self._shown.expect(total)

    def advance(self, status: str = "") -> None:
        self._shown.advance(status)


def train(
    arguments: Mapping[str, Any],
    run: RunFolder,
    setup: Setup,
    progress: Progress,
    *,
    is_trial: bool,
    most_seconds: float | None = None,
) -> None:
    """Goes on with the run, if it has begun."""
    if run.exists and run.result() is not None:
        return
    job = plan("train", {**arguments, "out": run.path}, progress, resume=run.exists)
    digests = digests_of_tasks(job)
    if digests[TASKS] != setup.digests.get(TASKS):
        raise TasksChanged("The tasks have changed since the search began. Put them back.")
    if is_trial:
        if digests[VALIDATION] != setup.digests.get(VALIDATION):
            raise InputError("With these settings, it would have other validation tasks.")
        # As reserved tasks they are still kept from any run that builds on this one.
        reserved = [*job.splits.reserved, *job.splits.test]
        splits = replace(job.splits, test=[], reserved=reserved, earlier=())
        job = replace(job, splits=splits, validates_start=False, most_seconds=most_seconds)
    execute(job, progress)


def curve_of(run: RunFolder, lowest: float) -> list[tuple[float, float]]:
    """The start is not measured, and counts as the lowest score."""
    with run.database() as database:
        steps = database.metrics()
        seconds = dict(zip(steps, accumulate(m["seconds"] for m in steps.values()), strict=True))
        groups = {step: database.groups(PHASE, step) for step in sorted(database.counts(PHASE))}
    lowest = min([lowest, *(lowest_score(verdicts_of(each)) for each in groups.values())])
    return [(0.0, lowest)] + [
        (round(seconds.get(step, 0), 3), fmean(counted_score(v, lowest) for v in verdicts_of(each)))
        for step, each in groups.items()
    ]


def stopping_if_weak(
    run: RunFolder, finished: Sequence[Trial], lowest: float
) -> Callable[[Step], bool]:
    """A step's validation comes after its callbacks, so it is seen one step later."""
    seen = 0

    def is_over(step: Step) -> bool:
        nonlocal seen
        with run.database() as database:
            validations = len(database.counts(PHASE))
        is_new, seen = validations != seen, validations
        return is_new and is_weak(curve_of(run, lowest), finished)

    return is_over


def measured(claimed: Trial, run: RunFolder, varied: Collection[str], lowest: float) -> Trial:
    """Of a run that has finished.

    Args:
        lowest: The lowest score of other trials. What was cut off or not judged gets no more.
    """
    result, stored = run.result() or {}, run.record().settings
    with run.database() as database:
        best = database.groups(PHASE, result["best_step"])
        seconds = database.seconds()
    verdicts = verdicts_of(best)
    lowest = min(lowest, lowest_score(verdicts))
    return claimed.model_copy(
        update={
            "status": "stopped" if result["ended_by_callback"] else "finished",
            "seconds": round(seconds, 1),
            "used": _used(stored, varied),
            "scores": [counted_score(verdict, lowest) for verdict in verdicts],
            "unscored": [at for at, each in enumerate(verdicts) if each.failed or each.is_unpaid],
            "curve": curve_of(run, lowest),
            "is_graded": is_graded(verdicts),
        }
    )


def _used(stored: Mapping[str, Any], varied: Collection[str]) -> Changes:
    """No text but the name of a schedule or of a built-in method, since the record is shared."""
    values = {**stored, "kl": stored.get("kl") or 0.0}
    used: Changes = {
        name: values[name]
        for name in (*USUAL, "augment", *varied)
        if isinstance(values.get(name), int | float)
    }
    used["schedule"] = stored["schedule"]
    if ":" not in stored["method"]:
        used["method"] = stored["method"]
    return used
