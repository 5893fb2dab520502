"""Carries out a planned run: the audit, any teacher, the training itself, and the report."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

from etude.config.train import DistillSettings
from etude.core.blocking import run, within
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.jobs.audit import quick_audit
from etude.jobs.report import write_report
from etude.jobs.results import TrainEstimate, TrainResult
from etude.jobs.train import data, metric, teacher
from etude.jobs.train.formats import with_format
from etude.jobs.train.launch import on_first_process
from etude.jobs.train.plan import TrainJob, plan
from etude.reporting.trackers import require_tracker
from etude.runs.stored_columns import Readers


def plan_and_execute(
    command: str,
    arguments: Mapping[str, Any],
    progress: Progress,
    *,
    resume: bool = False,
    config: str | PathLike[str] | None = None,
) -> TrainResult:
    """Under torchrun, only the first process plans."""

    def work() -> TrainResult:
        job = plan(command, arguments, progress, resume=resume, config=config)
        return execute(job, progress)

    return on_first_process(work)


def plan_and_estimate(
    command: str,
    arguments: Mapping[str, Any],
    progress: Progress,
    *,
    resume: bool = False,
    config: str | PathLike[str] | None = None,
) -> TrainEstimate:
    def work() -> TrainEstimate:
        job = plan(command, arguments, progress, resume=resume, config=config)
        if job.resumed or getattr(job.settings, "vllm_url", None):
            raise InputError("--estimate is for a new run that samples here, without vLLM.")
        job = _as_stored(_with_audit(job, progress), progress)
        _begin_loading(job, progress)
        from etude.jobs.train import trainer

        return run(trainer.estimate(job, progress), progress)

    return on_first_process(work)


def execute(job: TrainJob, progress: Progress) -> TrainResult:
    require_tracker(job.settings.track)
    if not job.resumed:
        job = _with_audit(job, progress)
        job = _with_teachers_replies(job, progress)
        job = _as_stored(job, progress)
    _begin_loading(job, progress)
    from etude.jobs.train import trainer  # Bad input need not wait for torch.

    result = run(within(job.most_seconds, trainer.train(job, progress)), progress)
    progress.begin("Writing the report")
    write_report(result.run)
    return result


def _begin_loading(job: TrainJob, progress: Progress) -> None:
    progress.begin(f"Loading {'the model' if job.chooses_model else job.settings.model}")


def _with_audit(job: TrainJob, progress: Progress) -> TrainJob:
    settings = job.settings
    warnings = []
    if settings.audit and not settings.is_given and job.record.measure == "answers":
        warnings = quick_audit(job.splits.train, job.specs, settings, progress)
    return replace(job, record=job.record.updated(audit=warnings))


def _with_teachers_replies(job: TrainJob, progress: Progress) -> TrainJob:
    settings = job.settings
    if not (isinstance(settings, DistillSettings) and settings.has_teacher):
        return job
    attempted = teacher.demonstrate(job.splits, job.specs, settings, job.folder, progress)
    kept = data.with_replies(attempted, settings, from_attempts=True, progress=progress)
    return replace(job, splits=replace(job.splits, train=kept))


def _as_stored(job: TrainJob, progress: Progress) -> TrainJob:
    """The job as a resumed run will find it: without the columns that nothing reads, and with what
    its replies show, and the form that they are held to."""
    readers = Readers.of(job.specs, job.settings, job.factory)
    # A model that was taught to show its working must not be taught bare answers later.
    shows_working = job.record.shows_working or metric.shows_working(job.splits.train)
    reference_is_reply = job.splits.reference_is_reply and not shows_working
    splits = replace(
        job.splits,
        train=readers.narrowed(job.splits.train),
        validation=readers.narrowed(job.splits.validation),
        test=readers.narrowed(job.splits.test),
        reference_is_reply=reference_is_reply,
    )
    record = job.record.updated(shows_working=shows_working, reference_is_reply=reference_is_reply)
    return with_format(replace(job, splits=splits, record=record), progress)
