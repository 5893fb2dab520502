"""`etude runs`."""

from os import PathLike

from etude.jobs.list_runs import execute, plan
from etude.jobs.results import RunList


def list_runs(folder: str | PathLike[str] | None = None) -> RunList:
    """Lists runs with their status, data, model, gain and time. The command is `etude runs`.

    Args:
        folder: Where to look, at any depth. By default `runs/`.

    Returns:
        The runs, the latest first. One that cannot be read is listed with the cause.

    Raises:
        InputError: The folder does not exist.
    """
    return execute(plan(folder))
