"""Fits and measures a detector of ill-posed questions."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np

from etude.config.base import validate
from etude.config.common import AskSettings, ComputeSettings
from etude.config.predict import ScreenSettings
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.experience import topology
from etude.jobs.results import ScreenResult
from etude.policy.policy import connect
from etude.policy.screen import question_views, save_screen
from etude.runs.inherit import resolve_settings
from etude.runs.run import Run
from etude.stats.linear import Array, Logistic
from etude.store.run import SCREEN
from etude.tasks.posing import Question, read_questions
from etude.tasks.sources import Source

BATCH_SIZE = 32


@dataclass(frozen=True)
class ScreenJob:
    run: Run | None
    """The run that keeps the detector, if the model is one."""
    settings: AskSettings
    questions: list[Question]


def plan(
    file: Source, model: str | PathLike[str] | None, given: Mapping[str, Any], progress: Progress
) -> ScreenJob:
    options = validate(ScreenSettings, given)
    compute = options.model_dump(include=set(ComputeSettings.model_fields))
    settings, run = resolve_settings(AskSettings, compute | {"model": model or ""})
    if settings.base_url:
        raise InputError("An endpoint gives no hidden states. Name a local model.")
    questions = read_questions(
        file,
        prompt=options.prompt_column,
        label=options.label_column,
        group=options.group_column,
        progress=progress,
    )
    return ScreenJob(run, settings, questions)


async def execute(job: ScreenJob, progress: Progress) -> ScreenResult:
    texts = [question.text for question in job.questions]
    labels = [question.is_ill_posed for question in job.questions]
    groups = [question.group for question in job.questions]
    features = await _features(texts, job.settings, progress)

    progress.begin("Fitting")
    detections = topology.measure(features, texts, labels, groups)
    chosen = max(("topology", "pooled"), key=lambda name: detections[name].accuracy)
    out = None
    if job.run is not None and not job.run.is_export:
        detector = Logistic.fit(features[chosen], labels, topology.PENALTY)
        save_screen(job.run.folder, job.settings, chosen, detector)
        out = job.run.folder.path / SCREEN
    return ScreenResult(
        n=len(labels),
        ill_posed_share=sum(labels) / len(labels),
        detectors=detections,
        chosen=chosen,
        out=out,
    )


async def _features(
    texts: list[str], settings: AskSettings, progress: Progress
) -> dict[str, Array]:
    """For each view, a matrix with a row for each text."""
    views = []
    starts = range(0, len(texts), BATCH_SIZE)
    async with connect(settings, progress) as (_, model, _):
        assert model is not None
        progress.begin("Reading the questions", len(starts))
        for start in starts:
            views += await question_views(model, texts[start : start + BATCH_SIZE])
            progress.advance()
    return {name: np.array([each[name] for each in views]) for name in views[0]}
