"""`etude make`."""

from os import PathLike
from typing import Any

from etude.checkers.specs import Given
from etude.config.make import MAKE_SETTINGS
from etude.config.signature import with_settings
from etude.core import blocking
from etude.core.progress import Progress, as_progress
from etude.jobs.make.execute import execute
from etude.jobs.make.plan import plan
from etude.jobs.results import MakeResult
from etude.tasks.sources import Source


@with_settings(MAKE_SETTINGS)
def make(
    kind: str,
    source: Source,
    *,
    checker: Given | None = None,
    out: str | PathLike[str] | None = None,
    progress: bool | Progress = True,
    **settings: Any,
) -> MakeResult:
    """Makes verified tasks, and counts every rejected candidate with its reason.

    Args:
        kind: repo, app, docs, verified, harder, chained, puzzles, steps or memory.
        source: For the first three a folder, for puzzles a generator, and for the others rows.
        checker: For verified, harder and chained, as for `train`.
        out: A .jsonl file. A folder named like it, with .made, goes beside it. If those hold this
            job, it goes on.
        progress: Whether to print progress on stderr.

    Returns:
        The file of tasks, how many were kept, and how many were rejected for each reason.

    Raises:
        InputError: The source or a setting cannot be used, or `out` holds something else.
        Interrupted: On Ctrl-C. The same call goes on from there.
    """
    shown = as_progress(progress)
    job = plan(kind, source, checker=checker, out=out, given=settings, progress=shown)
    return blocking.run(execute(job, shown), shown)
