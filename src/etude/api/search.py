"""`etude search`, and the commands of its record."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from etude.api.objects import as_plain_settings
from etude.checkers.specs import Given
from etude.config.search import SearchSettings
from etude.config.signature import with_settings
from etude.core.progress import Progress, as_progress
from etude.jobs import sharing
from etude.jobs.results import Contributed, Frontier, SearchResult
from etude.jobs.search.execute import execute
from etude.jobs.search.plan import plan
from etude.tasks.sources import Source


@with_settings(SearchSettings)
def search(
    tasks: Source | None = None,
    *,
    checker: Given | None = None,
    test: Source | None = None,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    config: str | PathLike[str] | None = None,
    progress: bool | Progress = True,
    **settings: Any,
) -> SearchResult:
    """Tries settings and methods in short runs, and then trains with the best.

    Args:
        tasks: As for `train`.
        checker: As for `train`.
        test: As for `train`. Only the last run answers them.
        out: The search's folder. If it holds this search, that goes on, beside any other worker.
        resume: Continue the search in `out`, or else the newest under `runs/`.
        config: A TOML file of settings. Arguments override it.
        progress: Whether to print progress on stderr.

    Raises:
        InputError: A file, the model, the checker or a setting cannot be used.
        EtudeError: The search could not go on. No finished trial is lost.
    """
    shown = as_progress(progress)
    arguments = {"tasks": tasks, "checker": checker, "test": test, "out": out, **settings}
    job = plan(as_plain_settings(arguments, shown), resume=resume, config=config)
    return execute(job, shown)


def frontier(
    search: str | PathLike[str],
    *,
    remote: str | PathLike[str] | None = None,
    progress: bool | Progress = True,
) -> Frontier:
    """Reads the record of a search: what has been tried, and what to build on.

    Args:
        search: Its folder. With `remote`, a new folder becomes a copy of the record.
        remote: A Git repository to exchange contributions with first.
        progress: Whether to print warnings on stderr.
    """
    _, overview = sharing.open_record(search, remote, as_progress(progress))
    return sharing.frontier(overview)


def contribute(
    search: str | PathLike[str],
    kind: str,
    description: str,
    *,
    parents: str | Sequence[str] | None = None,
    metric: float | None = None,
    settings: Mapping[str, Any] | Sequence[str] | None = None,
    verdict: str | None = None,
    account: str | None = None,
    remote: str | PathLike[str] | None = None,
    progress: bool | Progress = True,
) -> Contributed:
    """Adds to the record of a search.

    Args:
        search: As for `frontier`.
        kind: `result`, `insight`, `hypothesis`, `verification` or `endorsement`.
        description: In words.
        parents: The ids, or their starts, of what it builds on or verifies.
        metric: A result's mean score on the search's validation tasks.
        settings: Those that differ from the search's defaults. Workers try those of an insight or
            a hypothesis next.
        verdict: Of a verification: `confirmed`, `partial` or `failed`.
        account: Who adds it. By default your login name.
        remote: As for `frontier`.
        progress: Whether to print warnings on stderr.
    """
    record, overview = sharing.open_record(search, remote, as_progress(progress))
    given: dict[str, Any] = {
        "kind": kind,
        "description": description,
        "parents": parents,
        "metric": metric,
    }
    given |= {"settings": settings, "verdict": verdict, "account": account}
    return sharing.contribute(record, overview, given)
