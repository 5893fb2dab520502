"""`etude.load`."""

from os import PathLike
from typing import Any

from etude.config.predict import PredictSettings
from etude.config.signature import with_settings
from etude.core.progress import Progress, as_progress
from etude.jobs.predict.asking import Asking
from etude.jobs.predict.model import Model


@with_settings(PredictSettings)
def load(run: str | PathLike[str], *, progress: bool | Progress = True, **settings: Any) -> Model:
    """Loads a run's model once, to answer as `predict` does: with its prompt, constraint, rival
    and confidence.

    Args:
        run: A finished run, its result, or an exported model.
        progress: Whether to print notes on stderr.

    Raises:
        InputError: The run or a setting cannot be used.
    """
    shown = as_progress(progress)
    return Model(Asking.of(run, settings, shown), shown)
