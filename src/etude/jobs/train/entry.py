"""The one body of the three commands."""

from functools import partial
from os import PathLike
from typing import Any

from etude.checkers.specs import parse_specs
from etude.config.common import overridden, read_config
from etude.core.blocking import as_progress, run
from etude.core.errors import InputError
from etude.core.paths import as_path
from etude.core.progress import Progress
from etude.core.user_code import Passed
from etude.jobs.report import write_report
from etude.jobs.results import TrainResult
from etude.jobs.train import plan, resuming
from etude.jobs.train.launch import is_restarted, on_first_process
from etude.jobs.train.plan import TrainRequest
from etude.store.run import RECORD, RunFolder


def learn(
    command: str,
    arguments: dict[str, Any],
    resume: bool,
    config: str | PathLike[str] | None,
    progress: bool | Progress,
) -> TrainResult:
    return on_first_process(
        partial(_learn, command, arguments, resume, config, as_progress(progress))
    )


def _learn(
    command: str,
    arguments: dict[str, Any],
    resume: bool,
    config: str | PathLike[str] | None,
    shown: Progress,
) -> TrainResult:
    configured = read_config(as_path(config)) if config is not None else {}
    named = {name: value for name, value in arguments.items() if value is not None}
    given = overridden(configured, named)
    tasks, checker, test, out = (given.pop(n, None) for n in ("tasks", "checker", "test", "out"))
    resume = given.pop("resume", False) is True or resume
    if not isinstance(out, str | PathLike | None):
        raise InputError(f"--out must be a folder's name, not {out!r}.")
    if (factory := given["method"] if callable(given.get("method")) else None) is not None:
        given["method"] = Passed.of(factory)
    folder = None if out is None else RunFolder(out)
    resume = is_restarted(folder.path if folder else None, RECORD) or resume
    order = TrainRequest(command, folder, tasks, test, parse_specs(checker), given, factory)
    settled = resuming.resume(order, shown) if resume else plan.start(order, shown)

    shown.begin(f"Loading {settled.settings.model}")
    from etude.jobs.train.execute import execute  # Bad input need not wait for torch.

    result = run(execute(settled, shown), shown)
    shown.begin("Writing the report")
    write_report(result.run)
    return result
