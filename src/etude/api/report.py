"""`etude report`."""

from os import PathLike

from etude.jobs.report import write_report
from etude.jobs.results import Written


def report(run: str | PathLike[str], *, out: str | PathLike[str] | None = None) -> Written:
    """Writes one self-contained HTML file about a training run or an evaluation, finished or not.

    Args:
        run: The run folder.
        out: The file. By default `report.html` in the run folder.

    Returns:
        The path of the file.

    Raises:
        InputError: `run` is no run folder, or `out` cannot be written.
    """
    return write_report(run, out)
