"""`etude research`."""

from os import PathLike
from typing import Any

from etude.config.research import ResearchSettings
from etude.config.signature import with_settings
from etude.core import blocking
from etude.core.progress import Progress, as_progress
from etude.jobs import research as job
from etude.jobs.results import ResearchResult


@with_settings(ResearchSettings)
def research(
    question: str,
    *,
    documents: str | PathLike[str],
    plan: str | PathLike[str] = "quotes",
    out: str | PathLike[str] | None = None,
    progress: bool | Progress = True,
    **settings: Any,
) -> ResearchResult:
    """Answers a question from documents, by a plan, with a report that cites its passages.

    Args:
        question: What to find out.
        documents: A folder of `.txt`, `.md` and `.rst` files.
        plan: `quotes`, `outline` or `brief`; a file of numbered steps; or a `.py` program.
        out: A new folder for the report and the program. By default under `runs/`.
        progress: Whether to print progress on stderr.

    Returns:
        The report, and the passages that it cites.

    Raises:
        InputError: The documents, the plan or a setting cannot be used, or the program failed.
    """
    shown = as_progress(progress)
    planned = job.plan(question, documents, plan, out, settings)
    return blocking.run(job.execute(planned, shown), shown)
