"""`etude lab`. A tool is imported only when it is named. Its signature makes its command."""

import inspect
import os
from collections.abc import Callable
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import docstring_parser
from cyclopts import App, Parameter
from pydantic import SkipValidation

import etude.lab
from etude.cli.frame import MEASURING, Json, app, show
from etude.cli.progress import showing_progress

SHARED_HELP = {
    "minutes": "Of training, in all.",
    "steps": "Train each network for so many steps instead, which a seed repeats.",
    "seed": "Of the split and the training.",
    "device": "auto takes a GPU if there is one.",
    "out": "A new folder. By default under runs/.",
}

lab = App(
    name="lab",
    help="Measure models of scans, tables, robots and sensors. It needs the extra 'lab'.",
    group=MEASURING,
    sort_key=9,
)
for place, (tool_name, (_, summary)) in enumerate(etude.lab.TOOLS.items()):
    lab.command(f"{__name__}:{tool_name}", name=tool_name, help=summary, sort_key=place)


@lab.default
def overview() -> None:
    etude.lab.require_extra()
    app.help_print(["lab"])


def __getattr__(name: str) -> Callable[..., None]:
    if name not in etude.lab.TOOLS:
        raise AttributeError(name)
    tool = getattr(etude.lab, name)

    def command(*arguments: Any, as_json: bool = False, **flags: Any) -> None:
        with showing_progress() as progress:
            result = tool(*arguments, progress=progress, **flags)
        show(result, as_json)

    own = {each.arg_name: each.description for each in docstring_parser.parse(tool.__doc__).params}
    parameters = [
        each.replace(
            kind=each.kind if each.kind == each.KEYWORD_ONLY else each.POSITIONAL_ONLY,
            annotation=Annotated[
                _flag_type(each.annotation),
                SkipValidation,
                Parameter(help=" ".join(str((SHARED_HELP | own)[each.name]).split())),
            ],
        )
        for each in inspect.signature(tool).parameters.values()
        if each.name != "progress"
    ]
    kind = inspect.Parameter.KEYWORD_ONLY
    parameters.append(inspect.Parameter("as_json", kind, default=False, annotation=Json))
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command


def _flag_type(hint: Any) -> Any:
    """The first type that a command line can spell, without its limits, which the tool checks."""
    members = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    if os.PathLike[str] in members:
        return Path
    first = next(each for each in members if each is not NoneType)
    return get_args(first)[0] if get_origin(first) is Annotated else first
