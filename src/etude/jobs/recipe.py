"""Runs a recipe's stages in order. Each is a run of its own, in the recipe's folder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from etude.core.commands import for_shell
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.jobs.compare import overall_scores
from etude.jobs.evaluate.evaluate import evaluate
from etude.jobs.evaluate.plan import EvalRequest
from etude.jobs.recipe_file import RecipeStage, as_implied, read_recipe
from etude.jobs.results import RecipeResult
from etude.jobs.train.execute import plan_and_execute
from etude.jobs.train.launch import is_restarted
from etude.runs.approval import approve_checkers, approve_settings
from etude.runs.lifecycle import advising, free_folder
from etude.store.run import RECIPE, RUNS, RunFolder


@dataclass(frozen=True)
class RecipeJob:
    file: Path
    folder: RunFolder
    stages: list[RecipeStage]


def plan(file: Path, out: RunFolder | None, *, resume: bool) -> RecipeJob:
    """A stage is planned only in its turn, since it needs the model of the one before."""
    stages = read_recipe(file)
    if is_restarted(out.path if out else None, RECIPE) or resume:
        folder = out or _newest()
        _require_same(folder, stages)
    elif out is not None and (out.path / RECIPE).exists():
        raise InputError(
            f"{out.path} already holds a recipe. Add --resume, or choose another --out."
        )
    else:
        folder = free_folder(out, file.stem)
    for stage in stages:
        if not RunFolder(folder.path / stage.name).exists:
            stage.require_files()
    return RecipeJob(file, folder, stages)


def execute(job: RecipeJob, progress: Progress) -> RecipeResult:
    folder = job.folder
    command = for_shell(["etude", "recipe", str(job.file), "--resume", "--out", str(folder.path)])
    results = {}
    trained: list[Path] = []
    with folder.locked():
        folder.write(RECIPE, {"stages": {stage.name: stage.as_stored() for stage in job.stages}})
        _note_minutes(job, progress)
        for stage in job.stages:
            run = RunFolder(folder.path / stage.name)
            if _is_finished(run):
                progress.note(f"Stage {stage.name} is done.")
            else:
                progress.note(f"Stage {stage.name}:")
                with advising(on_error=f"To go on with the recipe: {command}"):
                    _run_stage(stage, run, trained[-1] if trained else None, progress)
            results[stage.name] = run.result() or {}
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


def _note_minutes(job: RecipeJob, progress: Progress) -> None:
    """`minutes` above the stages can be mistaken for the whole recipe's."""
    left = [s for s in job.stages if not _is_finished(RunFolder(job.folder.path / s.name))]
    budgets = [float(stage.arguments["minutes"]) for stage in left if "minutes" in stage.arguments]
    if len(budgets) > 1:
        progress.note(
            f"Each stage has its own minutes: {len(budgets)} stages take up to "
            f"{sum(budgets):g} in all."
        )


def _is_finished(run: RunFolder) -> bool:
    return run.exists and run.result() is not None


def _run_stage(stage: RecipeStage, run: RunFolder, model: Path | None, progress: Progress) -> None:
    start = {} if model is None else {"model": model}
    if stage.command == "eval":
        request = EvalRequest(
            source=stage.arguments.get("tasks"),
            folder=run,
            specs=stage.specs(),
            given=start | stage.given,
        )
        evaluate(request, progress)
    elif run.exists:
        _resume_stage(stage, run, progress)
    else:
        plan_and_execute(stage.command, start | stage.arguments | {"out": run.path}, progress)


def _resume_stage(stage: RecipeStage, run: RunFolder, progress: Progress) -> None:
    # The recipe names its code and endpoints again, as flags would.
    approve_settings(run, as_implied(stage.settings_class, stage.given), stage.given)
    approve_checkers(run, stage.specs())

    names = set(stage.resumable)
    if not run.record().fields_stored:  # Otherwise the store has the tasks, and the files may go.
        names |= {"tasks", "test"}
    arguments = {name: value for name, value in stage.arguments.items() if name in names}
    plan_and_execute(stage.command, arguments | {"out": run.path}, progress, resume=True)


def _require_same(folder: RunFolder, stages: list[RecipeStage]) -> None:
    if not (folder.path / RECIPE).is_file():
        raise InputError(f"{folder.path} holds no recipe to resume.")
    by_name = {stage.name: stage for stage in stages}
    for name, stored in folder.read_file(RECIPE).get("stages", {}).items():
        run = RunFolder(folder.path / name)
        if run.exists and not (name in by_name and _agrees(by_name[name], stored, run)):
            raise InputError(
                f"The stage {name} has begun, and the recipe has changed it. Undo that, or choose "
                f"another --out. It was {json.dumps(stored)}."
            )


def _agrees(stage: RecipeStage, stored: dict[str, Any], run: RunFolder) -> bool:
    """A finished stage may not change at all, since later ones have built on it."""
    now = stage.as_stored()
    changed = {name for name in {*now, *stored} if now.get(name) != stored.get(name)}
    return not changed if _is_finished(run) else changed <= stage.resumable


def _newest() -> RunFolder:
    if not (records := list(RUNS.glob(f"*/{RECIPE}"))):
        raise InputError(f"There is no recipe under {RUNS}/ to resume. Name its folder with --out.")
    return RunFolder(max(records, key=lambda record: record.stat().st_mtime).parent)
