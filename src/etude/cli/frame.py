"""What every command shares."""

import json
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from importlib.metadata import version
from typing import Annotated, Any

from cyclopts import App, Parameter

import etude
from etude.cli import printing
from etude.cli.progress import showing_progress
from etude.config.common import Settings
from etude.core.launch import launch
from etude.tasks.sources import as_sources

app = App(
    name="etude",
    help=etude.__doc__,
    help_format="restructuredtext",
    suppress_keyboard_interrupt=False,
    version=lambda: version("etude"),
    default_parameter=Parameter(
        negative_iterable=(),
        negative_none=(),
        show_default=lambda value: None if value in (None, "", [], {}) else str(value),
    ),
)

Switch = Annotated[bool, Parameter(negative=(), show_default=False)]
Json = Annotated[bool, Parameter(name="--json", negative=(), show_default=False)]
Flags = Parameter(name="*")


def source(names: Sequence[str] | None) -> Any:
    return as_sources(names or ()) or None


def with_progress(call: Callable[..., Any], settings: Settings | None) -> Any:
    options = settings.model_dump(exclude_unset=True) if settings else {}
    with redirect_stdout(sys.stderr), showing_progress() as progress:
        return call(progress=progress, **options)


def show(result: Any, summary: Callable[[Any], str], as_json: bool) -> None:
    if launch().rank == 0:
        print(json.dumps(result.to_dict()) if as_json else printing.printable(summary(result)))
