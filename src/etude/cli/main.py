"""The `etude` command."""

import io
import json
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, CycloptsError, Parameter
from pydantic import ValidationError

import etude
from etude.api.settings import GradeSettings, Settings, TrainSettings, explain
from etude.cli import printing
from etude.cli.progress import showing_progress
from etude.core.errors import EtudeError, InputError, Interrupted

app = App(
    name="etude",
    help=etude.__doc__,
    help_format="restructuredtext",
    suppress_keyboard_interrupt=False,
    version=lambda: version("etude"),
    default_parameter=Parameter(negative_iterable=(), negative_none=()),
)

Switch = Annotated[bool, Parameter(negative=(), show_default=False)]
Json = Annotated[bool, Parameter(name="--json", negative=(), show_default=False)]
Flags = Parameter(name="*")


@app.command
def train(
    *tasks: Path,
    checker: list[str] | None = None,
    test: Path | None = None,
    out: Path | None = None,
    resume: Switch = False,
    config: Path | None = None,
    as_json: Json = False,
    settings: Annotated[TrainSettings | None, Flags] = None,
) -> None:
    """Train a model on checked attempts, and measure it before and after.

    Args:
        tasks: Files of prompts and answers: CSV, TSV, JSON, JSONL, Parquet or xlsx. With none,
            a built-in task.
        checker: number, math, exact, choice, json, regex, regex:PATTERN or file.py:function.
            Repeat it to combine several, with weights as in exact@2. By default it is chosen
            from the answers.
        test: A file of tasks to evaluate on. By default some tasks are held out.
        out: The run folder. By default a new one under runs/.
        resume: Continue the run in --out, or else the newest under runs/.
        config: A TOML file with any of these settings. Flags override it.
        as_json: Print the result as one JSON object.
    """
    given = {"checker": checker, "test": test, "out": out, "resume": resume, "config": config}
    _call(etude.train, printing.train_summary, as_json, list(tasks) or None, given, settings)


@app.command
def grade(
    file: Path,
    /,
    *,
    checker: list[str] | None = None,
    out: Path | None = None,
    as_json: Json = False,
    settings: Annotated[GradeSettings | None, Flags] = None,
) -> None:
    """Judge replies that exist already, with no model.

    Args:
        file: Rows with a reply and, for most checkers, an answer.
        checker: As for train. By default it is chosen from the answers.
        out: A CSV, TSV, JSON or JSONL file for the rows with their verdicts.
        as_json: Print the result as one JSON object.
    """
    given = {"checker": checker, "out": out}
    _call(etude.grade, printing.grade_summary, as_json, file, given, settings)


def _call(
    function: Callable[..., Any],
    summary: Callable[[Any], str],
    as_json: bool,
    source: Any,
    given: dict[str, Any],
    settings: Settings | None,
) -> None:
    options = settings.model_dump(exclude_unset=True) if settings else {}
    with redirect_stdout(sys.stderr), showing_progress() as progress:
        result = function(source, progress=progress, **given, **options)
    print(json.dumps(result.to_dict()) if as_json else summary(result))


def run(arguments: Sequence[str]) -> int:
    """The exit status: 0 on success, 1 if the work failed, 2 on bad input, 130 after Ctrl-C."""
    try:
        app(arguments, exit_on_error=False, print_error=False, result_action="return_value")
    except CycloptsError as error:
        cause = error.__cause__
        return _fail(
            explain(TrainSettings, cause) if isinstance(cause, ValidationError) else error, 2
        )
    except EtudeError as error:
        return _fail(error, 2 if isinstance(error, InputError) else 1)
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        return 130
    return 0


def _fail(message: object, status: int) -> int:
    print(f"Error: {printing.printable(str(message))}", file=sys.stderr)
    return status


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Schedulers stop jobs with it.
    try:
        status = run(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        os._exit(130)  # An ordinary exit would wait for the engine's thread.
    except BrokenPipeError:
        os._exit(141)
    sys.exit(status)
