"""`etude train`."""

from os import PathLike
from typing import Any

from etude.api import assignment
from etude.api.report import report
from etude.api.results import TrainResult
from etude.api.running import as_progress, run
from etude.api.settings import read_config
from etude.checkers.specs import Given, parse_specs
from etude.core.errors import InputError
from etude.core.paths import as_path
from etude.core.progress import Progress
from etude.store.run import RunFolder
from etude.tasks.sources import Source


def train(
    tasks: Source | None = None,
    *,
    checker: Given | None = None,
    test: Source | None = None,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    config: str | PathLike[str] | None = None,
    progress: bool | Progress = True,
    **settings: Any,
) -> TrainResult:
    """Trains a model on checked attempts, and measures it on held-out tasks before and after.

    Args:
        tasks: A file, `"hf:NAME"` or `"gym:NAME"`; a list of those; a list of rows; or a
            `datasets.Dataset`. By default, the built-in task.
        checker: A built-in checker's name, `"file.py:function"` or a `function(reply, task)`; or
            a list of those, each alone or as `(checker, weight)`. By default it is chosen from
            the answers.
        test: Tasks to evaluate on. By default some of `tasks` are held out.
        out: The run folder. By default a new one under `runs/`.
        resume: Continue the run in `out`, or else the newest under `runs/`.
        config: A TOML file of settings. Arguments override it.
        progress: Whether to print progress on stderr.
        **settings: Any other flag of `etude train`, with underscores: `steps=100, lora=16`.

    Raises:
        InputError: A file, the model, the checker or a setting cannot be used.
        EtudeError: The run could not go on. Its last checkpoint is intact.
        KeyboardInterrupt: After Ctrl-C, once a checkpoint has been saved.
    """
    shown = as_progress(progress)
    given = read_config(as_path(config)) if config is not None else {}
    arguments = {"tasks": tasks, "checker": checker, "test": test, "out": out, **settings}
    given |= {name: value for name, value in arguments.items() if value is not None}
    tasks, checker, test, out = (given.pop(n, None) for n in ("tasks", "checker", "test", "out"))
    resume = given.pop("resume", False) is True or resume
    if not isinstance(out, str | PathLike | None):
        raise InputError(f"--out must be a folder's name, not {out!r}.")
    folder = None if out is None else RunFolder(out)
    begin = assignment.resume if resume else assignment.start
    settled = begin(folder, tasks, test, parse_specs(checker), given, shown)

    shown.begin(f"Loading {settled.settings.model}")
    from etude.api.execution import (
        carry_out,  # It imports torch, which bad input need not wait for.
    )

    result = run(carry_out(settled, shown), shown)
    shown.begin("Writing the report")
    report(result.run)
    return result
