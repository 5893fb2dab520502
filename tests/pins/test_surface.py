"""The names, parameters, flags and routes that programs and scripts use."""

import inspect
import json

import pytest

import etude
from etude import experimental, lab
from etude.cli.main import app
from etude.server import app as server_app

TRAINING = (
    "tasks=None, *, checker=None, test=None, callbacks=None, out=None, resume=False, config=None, "
    "progress=True"
)
IMPROVING = "tasks=None, *, checker=None, test=None, out=None, resume=False, progress=True"
PARAMETERS = {
    "attempts": "run, phase=None",
    "audit": "tasks, *, checker=None, test=None, progress=True",
    "calibrate": "run, tasks=None, *, checker=None, progress=True",
    "clean": "*runs, dry_run=False, progress=True",
    "compare": "before, after=None",
    "distill": TRAINING,
    "eval": "tasks=None, *, checker=None, out=None, resume=False, estimate=False, progress=True",
    "evolve": IMPROVING,
    "export": "run, *, to='merged', out=None, converter=None, converter_python=None, gguf_type='f16'",
    "grade": "file, *, checker=None, out=None, progress=True",
    "load": "run, *, progress=True",
    "make": "kind, source, *, checker=None, out=None, progress=True",
    "predict": "run, file, *, out=None, progress=True",
    "prefer": TRAINING,
    "probe": "name, questions=None, *, out=None, resume=False, progress=True",
    "recipe": "file, *, out=None, resume=False, progress=True",
    "remember": IMPROVING,
    "report": "run, *, out=None",
    "screen": "file, *, model=None, progress=True",
    "serve": "model=None, *, out=None, background=False, progress=True",
    "steps": "run",
    "train": TRAINING,
    "trust": "run",
}
"""Each function's own. Its settings are pinned as its command's flags."""


def subcommands(parent):
    return sorted(name for name in parent if not name.startswith("-"))


COMMANDS = [name for name in subcommands(app) if name not in ("make", "lab")]
COMMANDS += [f"make {kind}" for kind in subcommands(app["make"])]
COMMANDS += [f"lab {tool}" for tool in lab.TOOLS]


def flags_of(command):
    parser = app
    for word in command.split():
        parser = parser[word]
    return [
        argument
        for argument in parser.assemble_argument_collection(default_parameter=app.default_parameter)
        if argument.name.startswith("--") and not argument.children
    ]


def test_the_names(assert_pinned):
    assert_pinned("etude", etude.__all__)
    assert_pinned("etude.experimental", experimental.__all__)
    assert_pinned("methods", experimental.METHODS)
    assert_pinned("commands", [command.replace(" ", ":") for command in COMMANDS])


@pytest.mark.parametrize("name", PARAMETERS)
def test_a_functions_parameters(name):
    own = {part.partition("=")[0].lstrip("*") for part in PARAMETERS[name].split(", ")}
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(getattr(etude, name)).parameters.values()
        if parameter.name in own or parameter.kind is parameter.POSITIONAL_OR_KEYWORD
    ]
    assert str(inspect.Signature(parameters)) == f"({PARAMETERS[name]})"


@pytest.mark.parametrize("command", COMMANDS)
def test_a_commands_flags_and_defaults(command, assert_pinned):
    words = []
    for flag in flags_of(command):
        spellings, default = "|".join(flag.names), flag.field_info.default
        if default is None or default is inspect.Parameter.empty:
            words.append(spellings)
        else:
            shown = json.dumps(default, separators=(",", ":"), default=str)
            words.append(f"{spellings}={shown.replace(' ', '_')}")
    assert_pinned(f"etude {command}", words)


@pytest.mark.parametrize("command", COMMANDS)
def test_each_flag_is_a_keyword_of_the_function(command):
    name = "list_runs" if command == "runs" else command.split()[0]
    function = getattr(lab, command.split()[1]) if name == "lab" else getattr(etude, name)
    signature = inspect.signature(function)
    keywords = {flag.name.removeprefix("--").replace("-", "_") for flag in flags_of(command)}
    keywords -= {"json", "yes"}  # These are about the terminal.
    assert signature.bind_partial(**dict.fromkeys(keywords)).arguments or not keywords


def test_the_routes(assert_pinned):
    routes = server_app.create_app(lambda _: None, server_app.Guards()).routes
    assert_pinned(
        "routes", [f"{method}:{route.path}" for route in routes for method in route.methods]
    )
