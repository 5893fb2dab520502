"""Reads the run, its last calibration and any new tasks."""

import asyncio
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

from etude.tasks.loading import Reading
from etude.config.base import Tag, tagged
from etude.api.report import report
from etude.checkers.specs import Given, Spec, parse_specs
from etude.config.common import AskSettings, CalibrateSettings, validate
from etude.core import blocking
from etude.core.blocking import Stopped, as_progress
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.sampling import derive_seed, with_logprobs
from etude.core.task import Task
from etude.core.text import count
from etude.experience.calibrating import Calibrator, Graded
from etude.experience.confidence_model import SIGNALS, is_answer
from etude.experience.evidence import logprobs_of
from etude.experience.spending import Costs, Scope, within
from etude.jobs import dataset
from etude.jobs.results import CalibrateResult
from etude.policy.confidence import collector_for, save_confidence_model
from etude.policy.policy import open_policy
from etude.runs.approval import approve_checkers, approve_writing
from etude.runs.origin import Origin, asked_as, mark_of
from etude.runs.stored_columns import Readers
from etude.store import fitted
from etude.store.calls import CachedSampler, CallCache
from etude.store.run import CALIBRATION, CALLS, REPORT
from etude.strategies.table import replies_in
from etude.tasks import recorded
from etude.tasks.prompting import with_system
from etude.tasks.sources import Source
from etude.tasks.splitting import content_key, sample_by_content


@dataclass(frozen=True)
class CalibrateJob:
    """
    Attributes:
        settings: How the run answers.
        options: How it is calibrated.
        specs: The checkers that were given, now or in the last calibration. With none, the run's
            own are used, and need approval only if there is a task to check.
        new_tasks: Those given now, which the run will keep.
    """

    run: Origin
    settings: AskSettings
    options: CalibrateSettings
    specs: list[Spec]
    new_tasks: list[Task]


def plan(
    path: str | PathLike[str],
    tasks: Source | None,
    checker: Given | None,
    given: Mapping[str, Any],
    progress: Progress,
) -> CalibrateJob:
    options = validate(CalibrateSettings, given)
    settings, run = asked_as(path, given)
    if settings.environment:
        raise InputError("A run in an environment gives no answers to be sure of.")
    approve_writing(run.folder)
    earlier = None if options.forget else fitted.facts_of(run.folder, CALIBRATION)
    last_checker = earlier["checker"] if earlier else []
    specs = approve_checkers(run.folder, parse_specs(checker), last_checker)
    if tasks is None:
        return CalibrateJob(run, settings, options, specs, new_tasks=[])

    new = dataset.read_tasks(tasks, _reading(run, given, specs), progress)
    specs = specs or approve_checkers(run.folder, [], run.checker)
    specs = dataset.settle_checker(specs, new, progress)
    # An id that follows from the content lets a task that is given again replace its old copy.
    new = [replace(task, id=f"{derive_seed(content_key(task)):x}") for task in new]
    return CalibrateJob(run, settings, options, specs, with_system(new, settings.system))


def _reading(run: Origin, given: Mapping[str, Any], specs: list[Spec]) -> Reading:
    """New rows are read as the run's were, unless the user says otherwise."""
    inherited = run.defaults(given)
    columns = {name: inherited.get(name) for name in tagged(CalibrateSettings, Tag.COLUMN)}
    reading = validate(CalibrateSettings, columns | dict(given)).reading(specs or run.built_in)
    return recorded.as_trained(replace(reading, usual_split="test"), run.record)
