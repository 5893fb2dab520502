"""`etude predict`."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from etude.jobs.predict.plan import plan
from etude.jobs.predict.execute import execute
from etude.config.signature import with_settings
from etude.config.common import AskSettings, PredictSettings, validate
from etude.core import blocking
from etude.core.blocking import Stopped, as_progress
from etude.core.errors import EtudeError, InputError
from etude.core.paths import as_path
from etude.core.progress import Progress
from etude.core.task import Task, split_kind
from etude.core.text import count
from etude.core.times import time_of
from etude.experience.findings import Calibration
from etude.jobs.predict.answers import Predictor, asking_key, digest_of, prompt_key
from etude.jobs.predict.output import Output, Tally, target_for
from etude.jobs.results import PredictResult
from etude.policy.confidence import calibration_of
from etude.policy.extract import extractor
from etude.runs.origin import Origin, asked_as
from etude.runs.prompts import shared_prompt
from etude.store.outputs import real_path
from etude.store.predictions import kept_answers
from etude.tasks import extras, recorded
from etude.tasks.annotating import Cells, annotated_rows
from etude.tasks.columns import Wanted, find_columns
from etude.tasks.loading import Reading, load_prompts
from etude.tasks.sources import Source, kinds_of, source_names
from etude.tasks.table import Table



@with_settings(PredictSettings)
def predict(
    run: str | PathLike[str],
    file: Source,
    *,
    out: str | PathLike[str] | None = None,
    progress: bool | Progress = True,
    **settings: Any,
) -> PredictResult:
    """Answers unlabelled rows with a run's model, asked as it was in the run.

    After a stop or a failure, the same call goes on, and asks for no answer again.

    Args:
        run: A finished run.
        file: A file, a list of rows or a `datasets.Dataset`.
        out: Where to write the rows, with `prediction`, `reply` and, once the run is calibrated,
            `confidence` added. For a file, by default beside it, as `NAME-predicted`.
        progress: Whether to print progress on stderr.

    Raises:
        InputError: The run, the rows, `out` or a setting cannot be used. Nothing was asked.
        EtudeError: Requests failed, or the file could not be written. The answers are kept.
    """
    shown = as_progress(progress)
    job = plan(run, file, out, settings, shown)
    return blocking.run(execute(job, shown), shown)
