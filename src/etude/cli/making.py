"""The kinds of `etude make`."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

import etude
from etude.cli.flags import with_flags
from etude.cli.frame import PREPARING, Json, Tasks, show, source
from etude.cli.progress import showing_progress
from etude.config.make import (
    AppSettings,
    ChainedSettings,
    DocsSettings,
    HarderSettings,
    MemorySettings,
    PuzzleSettings,
    RepoSettings,
    StepsSettings,
    VerifiedSettings,
)

make = App(
    name="make",
    help="Make verified tasks from a repository, an app, documents or tasks.",
    group=PREPARING,
)
Out = Annotated[Path | None, Parameter(help="A .jsonl file. If it is this job's, that goes on.")]


def _make(kind: str, given: Any, as_json: bool, **arguments: Any) -> None:
    with showing_progress() as progress:
        result = etude.make(kind, given, progress=progress, **arguments)
    show(result, as_json)


@make.command
@with_flags(RepoSettings)
def repo(
    path: str,
    /,
    *,
    out: Out = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Make repair, implementation and acceleration tasks, which a repository's tests judge.

    Args:
        path: A Python project whose tests run under pytest. It is never changed.
    """
    _make("repo", path, as_json, out=out, **settings)


@make.command
@with_flags(AppSettings)
def app(
    path: str,
    /,
    *,
    out: Out = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Make tasks of restoring a web app's behaviour, which replay in a browser judges.

    Args:
        path: The folder of a static web app, with its index.html. It is never changed.
    """
    _make("app", path, as_json, out=out, **settings)


@make.command
@with_flags(StepsSettings)
def steps(
    tasks: str,
    /,
    *,
    out: Out = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Play demonstrations on web pages, and make a task of each step of those that succeed.

    Args:
        tasks: Rows for the screen environment, each with a script or with actions.
    """
    _make("steps", tasks, as_json, out=out, **settings)


@make.command
@with_flags(DocsSettings)
def docs(
    folder: str,
    /,
    *,
    out: Out = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Make questions and answers from documents, with personal data masked first.

    Args:
        folder: A folder of .txt, .md and .rst files.
    """
    _make("docs", folder, as_json, out=out, **settings)


@make.command
@with_flags(VerifiedSettings)
def verified(
    first: Tasks,
    /,
    *more: Annotated[str, Parameter(show=False)],
    checker: list[str] | None = None,
    out: Out = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Keep the tasks whose labels independent routes confirm, and list the suspect ones.

    Args:
        first: As for train.
        checker: As for train.
    """
    _make("verified", source([first, *more]), as_json, checker=checker, out=out, **settings)


@make.command
@with_flags(HarderSettings)
def harder(
    first: Tasks,
    /,
    *more: Annotated[str, Parameter(show=False)],
    checker: list[str] | None = None,
    out: Out = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Rewrite tasks into harder ones, with labels that independent routes agree on.

    It needs a strong model. With a small one it has made no harder task, so try chained.

    It needs a strong model. With a small one, use make chained.

    Args:
        first: As for train.
        checker: As for train.
    """
    _make("harder", source([first, *more]), as_json, checker=checker, out=out, **settings)


@make.command
@with_flags(ChainedSettings)
def chained(
    first: Tasks,
    /,
    *more: Annotated[str, Parameter(show=False)],
    checker: list[str] | None = None,
    out: Out = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Join tasks with whole numbers as answers into harder ones, with no model.

    Args:
        first: As for train.
        checker: As for train.
    """
    _make("chained", source([first, *more]), as_json, checker=checker, out=out, **settings)


@make.command
@with_flags(PuzzleSettings)
def puzzles(
    name: str,
    /,
    *,
    out: Out = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Generate tasks of a set difficulty, each with a worked reply.

    Args:
        name: arithmetic, sorting, bits, reversal, or reports, which asks an agent what it has done.
    """
    _make("puzzles", name, as_json, out=out, **settings)


@make.command
@with_flags(MemorySettings)
def memory(stream: str, /, *, out: Out = None, as_json: Json = False, **settings: Any) -> None:
    """Note who and what each clip of a stream names, for --tools memory:FILE.

    Args:
        stream: Rows with a time, and a text or a frame of video.
    """
    _make("memory", stream, as_json, out=out, **settings)
