"""`etude predict`."""

from os import PathLike
from typing import Any

from etude.config.predict import PredictSettings
from etude.config.signature import with_settings
from etude.core import blocking
from etude.core.progress import Progress, as_progress
from etude.jobs.predict.execute import execute
from etude.jobs.predict.plan import plan
from etude.jobs.results import PredictResult
from etude.tasks.sources import Source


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

    For labels, the run's rival or its blend with the model answers, if the run chose that.

    After a stop or a failure, the same call goes on, and asks for no answer again.

    Args:
        run: A finished run, its result, or an exported model.
        file: A file; a list of rows or prompts; or a DataFrame, a Series or a `datasets.Dataset`.
        out: Where to write the rows, with `prediction` (for JSON, a column for each field), `reply`
            and, once the run is calibrated, `confidence` added. For a file, by default beside it,
            as `NAME-predicted`.
        progress: Whether to print progress on stderr.

    Returns:
        The rows with their new columns, where they were written, and how many got no answer.

    Raises:
        InputError: The run, the rows, `out` or a setting cannot be used. Nothing was asked.
        EtudeError: Requests failed, or the file could not be written. The answers are kept.
    """
    shown = as_progress(progress)
    job = plan(run, file, out, settings, shown)
    return blocking.run(execute(job, shown), shown)
