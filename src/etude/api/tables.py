"""A run's steps and attempts, as rows for `pandas.DataFrame`."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

from etude.core.errors import InputError
from etude.core.step import Step
from etude.evaluation.tables import attempt_rows, step_row
from etude.runs.run import open_run


def steps(run: str | PathLike[str]) -> list[dict[str, Any]]:
    """Gives a row for each training step, with each part of the reward as `parts/NAME`.

    Args:
        run: A run folder or a result. The run need not have finished.
    """
    with open_run(run).folder.database() as database:
        return [step_row(Step.from_metrics(*item)) for item in database.metrics().items()]


def attempts(
    run: str | PathLike[str], phase: str | Sequence[str] | None = None
) -> list[dict[str, Any]]:
    """Gives a row for each stored attempt, with each part of the reward as `parts/NAME`.

    Args:
        run: A run folder or a result. The run need not have finished.
        phase: Only these, such as `train`, `validation`, `before` or `after`. By default all.

    Raises:
        InputError: `run` is no run, or has no attempts in a `phase`.
    """
    with open_run(run).folder.database() as database:
        known = database.phases()
        wanted = known if phase is None else [phase] if isinstance(phase, str) else phase
        if unknown := [name for name in wanted if name not in known]:
            others = ", ".join(known) or "none"
            raise InputError(f"The run has no attempts in {unknown[0]!r}. Its phases: {others}.")
        return [
            row
            for name in wanted
            for step in database.counts(name)
            for row in attempt_rows(database.groups(name, step), name, step)
        ]
