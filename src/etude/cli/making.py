"""The kinds of `etude make`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

import etude
from etude.cli import printing
from etude.cli.frame import Flags, Json, show, source, with_progress
from etude.config import make as of

make = App(name="make", help="Make verified tasks from a repository, an app, documents or tasks.")
Out = Annotated[Path | None, Parameter(help="A .jsonl file. If it is this job's, that goes on.")]


def _make(
    kind: str,
    given: Any,
    out: Path | None,
    settings: of.MakeSettings | None,
    as_json: bool,
    checker: Any = None,
) -> None:
    call = partial(etude.make, kind, given, checker=checker, out=out)
    show(with_progress(call, settings), printing.make_summary, as_json)


@make.command
def repo(
    path: str,
    /,
    *,
    out: Out = None,
    as_json: Json = False,
    settings: Annotated[of.RepoSettings | None, Flags] = None,
) -> None:
    """Make repair, implementation and acceleration tasks, which a repository's tests judge.

    Args:
        path: A Python project whose tests run under pytest. It is never changed.
        as_json: Print the result as one JSON object.
    """
    _make("repo", path, out, settings, as_json)


@make.command
def app(
    path: str,
    /,
    *,
    out: Out = None,
    as_json: Json = False,
    settings: Annotated[of.AppSettings | None, Flags] = None,
) -> None:
    """Make tasks of restoring a web app's behaviour, which replay in a browser judges.

    Args:
        path: The folder of a static web app, with its index.html. It is never changed.
        as_json: Print the result as one JSON object.
    """
    _make("app", path, out, settings, as_json)


@make.command
def docs(
    folder: str,
    /,
    *,
    out: Out = None,
    as_json: Json = False,
    settings: Annotated[of.DocsSettings | None, Flags] = None,
) -> None:
    """Make questions and answers from documents, with personal data masked first.

    Args:
        folder: Of .txt, .md and .rst files.
        as_json: Print the result as one JSON object.
    """
    _make("docs", folder, out, settings, as_json)


@make.command
def verified(
    first: Annotated[str, Parameter(name="TASKS")],
    /,
    *more: Annotated[str, Parameter(show=False)],
    checker: list[str] | None = None,
    out: Out = None,
    as_json: Json = False,
    settings: Annotated[of.VerifiedSettings | None, Flags] = None,
) -> None:
    """Keep the tasks whose labels independent routes confirm, and list the suspect ones.

    Args:
        first: As for train.
        checker: As for train.
        as_json: Print the result as one JSON object.
    """
    _make("verified", source([first, *more]), out, settings, as_json, checker)


@make.command
def harder(
    first: Annotated[str, Parameter(name="TASKS")],
    /,
    *more: Annotated[str, Parameter(show=False)],
    checker: list[str] | None = None,
    out: Out = None,
    as_json: Json = False,
    settings: Annotated[of.HarderSettings | None, Flags] = None,
) -> None:
    """Rewrite tasks into harder ones, with labels that independent routes agree on.

    Args:
        first: As for train.
        checker: As for train.
        as_json: Print the result as one JSON object.
    """
    _make("harder", source([first, *more]), out, settings, as_json, checker)


@make.command
def puzzles(
    name: str,
    /,
    *,
    out: Out = None,
    as_json: Json = False,
    settings: Annotated[of.PuzzleSettings | None, Flags] = None,
) -> None:
    """Generate tasks of a set difficulty, each with a worked reply.

    Args:
        name: arithmetic, sorting or bits.
        as_json: Print the result as one JSON object.
    """
    _make("puzzles", name, out, settings, as_json)
