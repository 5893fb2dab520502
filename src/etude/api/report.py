"""`etude report`."""

from os import PathLike

from etude.api.results import Written
from etude.api.trained import run_at
from etude.core.errors import InputError
from etude.core.paths import as_path
from etude.store.files import atomically
from etude.store.run import REPORT, RunFolder
from etude.tasks.writers import check_target


def report(run: str | PathLike[str], *, out: str | PathLike[str] | None = None) -> Written:
    """Writes one self-contained HTML file about a training run or an evaluation, finished or not.

    Args:
        run: The run folder.
        out: The file. By default `report.html` in the run folder.
    """
    folder = run_at(run) or RunFolder(run)
    folder.read()
    target = folder.path / REPORT if out is None else as_path(out)
    check_target(target)
    if target.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot write {target}: a report's name must end in .html.")
    from etude.reporting.page import render  # It imports the plotting library.

    page = render(folder)
    with atomically(target) as path:
        path.write_text(page, encoding="utf-8", errors="replace")
    return Written(target)
