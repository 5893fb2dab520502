"""`etude report`."""

from os import PathLike

from etude.core.errors import InputError
from etude.core.paths import as_path
from etude.jobs.results import Written
from etude.runs.trained import run_at
from etude.store.files import atomically
from etude.store.outputs import check_output, real_path, replacing
from etude.store.run import REPORT, RunFolder


def report(run: str | PathLike[str], *, out: str | PathLike[str] | None = None) -> Written:
    """Writes one self-contained HTML file about a training run or an evaluation, finished or not.

    Args:
        run: The run folder.
        out: The file. By default `report.html` in the run folder.
    """
    folder = run_at(run) or RunFolder(run)
    folder.read()
    target = folder.path / REPORT if out is None else as_path(out)
    if target.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot write {target}: a report's name must end in .html.")
    # A run's own report is a part of the run, which every command that adds to it draws again.
    own_folders = real_path(folder.path), real_path(as_path(run))
    is_part_of_run = target.name == REPORT and real_path(target.parent) in own_folders
    if not is_part_of_run:
        check_output(target, "report")
    from etude.reporting.page import render  # It imports the plotting library.

    page = render(folder)
    with atomically(target) if is_part_of_run else replacing(target, "report") as path:
        path.write_text(page, encoding="utf-8", errors="replace")
    return Written(target)
