"""Reads the run, its last calibration and any new tasks."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

from etude.checkers.specs import Given, Spec, parse_specs
from etude.config.base import Tag, tagged, validate
from etude.config.common import AskSettings
from etude.config.predict import CalibrateSettings
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.sampling import derive_seed
from etude.core.task import Task
from etude.jobs import dataset, schemas
from etude.runs.answering import Answering, for_serving
from etude.runs.approval import approve_checkers, approve_writing
from etude.runs.inherit import answering_defaults, resolve_run
from etude.runs.run import Run, require_no_export
from etude.store import fitted
from etude.store.run import CALIBRATION
from etude.tasks import recorded
from etude.tasks.loading import Reading
from etude.tasks.prompting import with_system
from etude.tasks.sources import Source
from etude.tasks.splitting import content_key


@dataclass(frozen=True)
class CalibrateJob:
    """
    Attributes:
        settings: How the run answers.
        answering: With which format and rival.
        options: How it is calibrated.
        specs: The checkers that were given, now or in the last calibration. With none, the run's
            own are used, and need approval only if there is a task to check.
        new_tasks: Those given now, which the run will keep.
    """

    run: Run
    settings: AskSettings
    answering: Answering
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
    settings, run = resolve_run(path, given)
    require_no_export(run)
    if settings.environment:
        raise InputError("A run in an environment gives no answers to be sure of.")
    approve_writing(run.folder)
    answering = for_serving(settings, run, progress, wants_rival=options.rival)
    earlier = None if options.forget else fitted.facts_of(run.folder, CALIBRATION)
    last_checker = earlier["checker"] if earlier else []
    specs = approve_checkers(run.folder, parse_specs(checker), last_checker)
    if tasks is None:
        return CalibrateJob(run, settings, answering, options, specs, new_tasks=[])

    new = dataset.read_tasks(tasks, _reading(run, given, specs), progress)
    specs = specs or approve_checkers(run.folder, [], run.checker)
    specs = dataset.resolve_checkers(specs, new, progress, settings.database)
    new = schemas.as_in_run(new, run, specs, settings.database)
    # An id that follows from the content lets a task that is given again replace its old copy.
    new = [replace(task, id=f"{derive_seed(content_key(task)):x}") for task in new]
    return CalibrateJob(run, settings, answering, options, specs, with_system(new, settings.system))


def _reading(run: Run, given: Mapping[str, Any], specs: list[Spec]) -> Reading:
    """New rows are read as the run's were, unless the user says otherwise."""
    inherited = answering_defaults(run, given)
    columns = {n: inherited[n] for n in tagged(CalibrateSettings, Tag.COLUMN) if n in inherited}
    reading = validate(CalibrateSettings, columns | dict(given)).reading(specs or run.built_in)
    return recorded.as_trained(replace(reading, usual_split="test"), run.record)
