"""What every command shares."""

import json
from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated, Any

from cyclopts import App, Group, Parameter

import etude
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

TRAINING = Group("Train a model", sort_key=0)
SEARCHING = Group("Search for settings", sort_key=0.5)
IMPROVING = Group("Improve a model without training", sort_key=1)
MEASURING = Group("Measure", sort_key=2)
PREPARING = Group("Prepare tasks", sort_key=3)
USING = Group("Use a run", sort_key=4)
app["--help"].group = app["--version"].group = Group("About", sort_key=5)

Switch = Annotated[bool, Parameter(negative=(), show_default=False)]
Json = Annotated[Switch, Parameter(name="--json", help="Print the result as one JSON object.")]
Tasks = Annotated[str, Parameter(name="TASKS")]


def source(names: Sequence[str] | None) -> Any:
    return as_sources(names or ()) or None


def show(result: Any, as_json: bool) -> None:
    if launch().rank == 0:
        print(json.dumps(result.to_dict()) if as_json else result)
