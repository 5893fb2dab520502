"""`etude screen`."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from etude.config.common import AskSettings, ComputeSettings, ScreenSettings, validate
from etude.core import blocking
from etude.core.blocking import as_progress
from etude.core.errors import InputError, TooLong
from etude.core.progress import Progress
from etude.experience import topology
from etude.jobs.results import ScreenResult
from etude.policy.policy import Policy, connect
from etude.runs.origin import Origin, mark_of, settled
from etude.stats.linear import Array, Logistic
from etude.store import fitted
from etude.store.run import SCREEN
from etude.tasks.posing import Question, read_questions
from etude.tasks.sources import Source

if TYPE_CHECKING:
    from etude.engine.model import LocalModel

AT_ONCE, MOST_CHARACTERS = 32, 4000
"""The cost of a spanning tree grows with the square of a question's length."""


def screen(
    file: Source,
    *,
    model: str | PathLike[str] | None = None,
    progress: bool | Progress = True,
    **settings: Any,
) -> ScreenResult:
    """Fits and measures a detector of ill-posed questions, from a local model's hidden states.

    Args:
        file: Rows with a question, and a column that says whether it can be answered.
        model: A model or a run. A run keeps the detector, and its server reports `ill_posed`.
        progress: Whether to print progress on stderr.
        **settings: Any other flag of `etude screen`, with underscores.
    """
    options, shown = validate(ScreenSettings, settings), as_progress(progress)
    given = options.model_dump(include=set(ComputeSettings.model_fields))
    asking, origin = settled(AskSettings, given | {"model": model or ""})
    if asking.base_url:
        raise InputError("An endpoint gives no hidden states. Name a local model.")
    columns = options.prompt_column, options.label_column, options.group_column
    rows = read_questions(file, *columns, shown)
    features = blocking.run(_features(rows, asking, shown), shown)
    shown.begin("Fitting")
    labels = [row.is_ill_posed for row in rows]
    found = topology.measure(
        features, [row.text for row in rows], labels, [row.group for row in rows]
    )
    chosen = max(("topology", "pooled"), key=lambda name: found[name].accuracy)
    if origin is not None:
        detector = Logistic.fit(features[chosen], labels, topology.PENALTY)
        facts = {"mark": _mark(asking), "view": chosen}
        fitted.save(origin.folder, SCREEN, facts, {"detector": detector.arrays()})
    saved = origin.folder.path / SCREEN if origin else None
    return ScreenResult(len(rows), sum(labels) / len(rows), found, chosen, saved)


def _mark(settings: AskSettings) -> str:
    """Only the weights matter."""
    return mark_of(AskSettings(model=settings.model, base_url=settings.base_url))


async def _views(model: "LocalModel", questions: Sequence[str]) -> list[dict[str, Array]]:
    from etude.engine.worker import compute

    states = await compute(model.question_states, [text[-MOST_CHARACTERS:] for text in questions])
    return await asyncio.to_thread(lambda: [topology.views(each.numpy()) for each in states])


async def _features(
    rows: Sequence[Question], asking: AskSettings, progress: Progress
) -> dict[str, Array]:
    views, starts = [], range(0, len(rows), AT_ONCE)
    async with connect(asking, progress) as (_, model, _):
        assert model is not None
        progress.begin("Reading the questions", len(starts))
        for start in starts:
            views += await _views(model, [row.text for row in rows[start : start + AT_ONCE]])
            progress.advance()
    return {name: np.array([each[name] for each in views]) for name in views[0]}


def open_screen(
    origin: Origin, policy: Policy, progress: Progress
) -> Callable[[str], Awaitable[float | None]] | None:
    """From a question to the chance that it is ill-posed, if the run has a detector."""
    if (facts := fitted.facts_of(origin.folder, SCREEN)) is None:
        return None
    if facts["mark"] != _mark(policy.settings) or (model := policy.model) is None:
        progress.warn("The detector of ill-posed questions is for other weights, and is not used.")
        return None
    detector = Logistic.of(fitted.arrays_of(origin.folder, SCREEN)["detector"])

    async def chance(question: str) -> float | None:
        try:
            (views,) = await _views(model, [question])
        except TooLong:
            return None
        return float(detector([views[facts["view"]]])[0])

    return chance
