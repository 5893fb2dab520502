"""`etude search`, and the commands of its record."""

from pathlib import Path
from typing import Any

import etude
from etude.cli.flags import with_flags
from etude.cli.frame import SEARCHING, Json, Switch, Tasks, app, show, source
from etude.cli.progress import showing_progress
from etude.config.search import SearchSettings


@app.command(group=SEARCHING, sort_key=0)
@with_flags(SearchSettings)
def search(
    *tasks: Tasks,
    checker: list[str] | None = None,
    test: list[str] | None = None,
    out: Path | None = None,
    resume: Switch = False,
    config: Path | None = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Try settings and methods in short runs, and then train with the best.

    Args:
        tasks: As for train.
        checker: As for train.
        test: As for train. Only the last run answers them.
        out: The search's folder. If it holds this search, that goes on, beside any other worker.
        resume: Continue the search in --out, or else the newest under runs/.
        config: A TOML file with any of these settings. Flags override it.
    """
    with showing_progress() as progress:
        result = etude.search(
            source(tasks),
            checker=checker,
            test=source(test),
            out=out,
            resume=resume,
            config=config,
            progress=progress,
            **settings,
        )
    show(result, as_json)


@app.command(group=SEARCHING, sort_key=1)
def frontier(search: Path, /, *, remote: str | None = None, as_json: Json = False) -> None:
    """Show what a search has tried, and what to build on.

    Args:
        search: Its folder. With --remote, a new folder becomes a copy of the record.
        remote: A Git repository to exchange contributions with first.
    """
    show(etude.frontier(search, remote=remote), as_json)


@app.command(group=SEARCHING, sort_key=2)
def contribute(
    search: Path,
    kind: str,
    description: str,
    /,
    *,
    parents: list[str] | None = None,
    metric: float | None = None,
    settings: list[str] | None = None,
    verdict: str | None = None,
    account: str | None = None,
    remote: str | None = None,
    as_json: Json = False,
) -> None:
    """Add a result, an insight or a verification to a search's record.

    Args:
        search: As for frontier.
        kind: result, insight, hypothesis, verification or endorsement.
        description: In words.
        parents: The id of what it builds on or verifies. Repeat it for several.
        metric: A result's mean score on the search's validation tasks.
        settings: A setting that differs from the defaults, as in lr=4e-5. Repeat it for several.
            Workers try those of an insight or a hypothesis next.
        verdict: Of a verification: confirmed, partial or failed.
        account: Who adds it. By default your login name.
        remote: As for frontier.
    """
    result = etude.contribute(
        search,
        kind,
        description,
        parents=parents,
        metric=metric,
        settings=settings,
        verdict=verdict,
        account=account,
        remote=remote,
    )
    show(result, as_json)
