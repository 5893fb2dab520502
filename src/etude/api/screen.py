"""`etude screen`."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from etude.jobs.screen import execute, plan
from etude.config.signature import with_settings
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


@with_settings(ScreenSettings)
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
    """
    shown = as_progress(progress)
    job = plan(file, model, settings, shown)
    return blocking.run(execute(job, shown), shown)
