"""`etude recipe`."""

import json
import shlex
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from etude.api.eval import eval
from etude.checkers.specs import parse_specs
from etude.config.common import validate
from etude.core.blocking import as_progress
from etude.core.errors import EtudeError, InputError, Interrupted
from etude.core.paths import as_path
from etude.core.progress import Progress
from etude.jobs.compare import overall_scores
from etude.jobs.recipe_file import KINDS, SOURCES, Planned, read_recipe
from etude.jobs.results import RecipeResult
from etude.jobs.train.entry import learn
from etude.jobs.train.launch import is_restarted, on_first_process
from etude.jobs.train.resuming import MAY_CHANGE
from etude.runs.approval import approve_checkers, approve_settings
from etude.store.run import RECIPE, RUNS, RunFolder, new_folder


def recipe(
    file: str | PathLike[str],
    *,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    progress: bool | Progress = True,
) -> RecipeResult:
    """Runs the stages of a TOML file in order. Each starts from the model of the one before.

    Args:
        file: The recipe.
        out: The folder for the stages' runs. By default a new one under `runs/`.
        resume: Continue the recipe in `out`, or else the newest under `runs/`. Stages that have
            not begun may be changed, and more added.
        progress: Whether to print progress on stderr.
    """
    return on_first_process(partial(_follow, as_path(file), out, resume, as_progress(progress)))


def _follow(
    path: Path, out: str | PathLike[str] | None, resume: bool, shown: Progress
) -> RecipeResult:
    stages = read_recipe(path)
    resume = is_restarted(None if out is None else as_path(out), RECIPE) or resume
    folder = RunFolder(out) if out is not None else _newest() if resume else new_folder(path.stem)
    if resume:
        _require_same(folder, stages)
    elif (folder.path / RECIPE).exists():
        raise InputError(
            f"{folder.path} already holds a recipe. Add --resume, or choose another --out."
        )
    else:
        folder.require_free()
    for stage in stages:
        if not RunFolder(folder.path / stage.name).exists:
            stage.require_files()

    way_back = shlex.join(["etude", "recipe", str(path), "--resume", "--out", str(folder.path)])
    results = {}
    trained: list[Path] = []
    with folder.locked():
        folder.write(RECIPE, {"stages": {stage.name: stage.as_stored() for stage in stages}})
        for stage in stages:
            run = RunFolder(folder.path / stage.name)
            shown.note(
                f"Stage {stage.name}" + (" is done." if run.exists and run.result() else ":")
            )
            try:
                results[stage.name] = _run_stage(
                    stage, run, trained[-1] if trained else None, shown
                )
            except (EtudeError, Interrupted) as error:
                raise type(error)(f"{error}\nTo go on with the recipe: {way_back}") from error
            if stage.command != "eval":
                trained.append(run.path)
    overall = overall_scores(trained)
    return RecipeResult(
        run=folder.path,
        last=trained[-1] if trained else None,
        stages=results,
        gain=overall.gain if overall else None,
        score_gain=overall.score_gain if overall else None,
    )


def _run_stage(
    stage: Planned, run: RunFolder, model: Path | None, progress: Progress
) -> dict[str, Any]:
    if not (run.exists and run.result()):
        arguments = {"model": model, **stage.arguments, "out": run.path}
        if stage.command == "eval":
            eval(progress=progress, **arguments)
        else:
            if run.exists:
                _approve_named(stage, run)
                # The store has the tasks, unless their rows hold what JSON cannot.
                again = MAY_CHANGE + (() if run.read()["fields_stored"] else ("tasks", "test"))
                arguments = {name: arguments.get(name) for name in ("out", *again)}
            learn(stage.command, arguments, run.exists, None, progress)
    return run.result() or {}


def _approve_named(stage: Planned, run: RunFolder) -> None:
    """The recipe names its code and endpoints again, as flags would."""
    given = {name: value for name, value in stage.arguments.items() if name not in SOURCES}
    approve_settings(run, validate(KINDS[stage.command], given), given)
    approve_checkers(run, parse_specs(stage.arguments.get("checker")))


def _require_same(folder: RunFolder, stages: list[Planned]) -> None:
    if not (folder.path / RECIPE).is_file():
        raise InputError(f"{folder.path} holds no recipe to resume.")
    now = {stage.name: stage.as_stored() for stage in stages}
    for name, then in folder.read_file(RECIPE).get("stages", {}).items():
        run, own = RunFolder(folder.path / name), now.get(name, {"gone": True})
        changed = {key for key in {*own, *then} if own.get(key) != then.get(key)}
        if run.exists and changed - set(() if run.result() else MAY_CHANGE):
            raise InputError(
                f"The stage {name} has begun, and the recipe has changed it. Undo that, or choose "
                f"another --out. It was {json.dumps(then)}."
            )


def _newest() -> RunFolder:
    if not (records := list(RUNS.glob(f"*/{RECIPE}"))):
        raise InputError(f"There is no recipe under {RUNS}/ to resume. Name its folder with --out.")
    return RunFolder(max(records, key=lambda record: record.stat().st_mtime).parent)
