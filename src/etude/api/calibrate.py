"""`etude calibrate`."""

import asyncio
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from os import PathLike
from typing import Any

from etude.jobs.calibrate.plan import plan
from etude.jobs.calibrate.execute import execute
from etude.config.signature import with_settings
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


@with_settings(CalibrateSettings)
def calibrate(
    run: str | PathLike[str],
    tasks: Source | None = None,
    *,
    checker: Given | None = None,
    progress: bool | Progress = True,
    **settings: Any,
) -> CalibrateResult:
    """Fits the chance that a run's answer is right, for `serve` and `predict` to use.

    Args:
        run: A finished run. Its held-out tasks and its server's feedback are used.
        tasks: More tasks that it did not learn from. The run keeps them for later calibrations.
        checker: As for `train`. By default as in the last calibration, or else the run's.
        progress: Whether to print progress on stderr.
    """
    shown = as_progress(progress)
    job = plan(run, tasks, checker, settings, shown)
    return blocking.run(execute(job, shown), shown)
