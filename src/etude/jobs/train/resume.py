"""Readies a stored run to go on. Whatever can refuse that comes before anything is changed."""

import asyncio
import shlex

from etude.checkers.base import Checker
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.user_code import split_target
from etude.evaluation.evaluator import judge_again
from etude.jobs.train.plan import TrainJob
from etude.runs.lifecycle import RunWriter, refusal
from etude.runs.run import Run
from etude.store.database import Database
from etude.store.record import RunRecord
from etude.store.run import RunFolder
from etude.training.checkpoints import verify_checkpoint
from etude.training.validation import PHASE, Validation, validation_split

HELD_OUT_PHASES = ("before", "lenient", "supervised", "after", "unconstrained", "other_image")


async def reopen(
    writer: RunWriter, *, job: TrainJob, record: RunRecord, checker: Checker, progress: Progress
) -> None:
    """`record` is what `run.json` is to hold from now on."""
    stored = writer.run
    _require_steps(stored, record.stages or [])
    await asyncio.to_thread(_require_checkpoints, stored.folder)

    with stored.folder.database() as database:
        _set_aside_stale(job, database, progress)
        if record.checker_files != stored.record.checker_files:
            progress.note("The checker has changed, so the stored replies are judged again.")
            for phase in HELD_OUT_PHASES:
                check = checker.lenient if phase == "lenient" else checker
                await judge_again(database, phase, check)
            await judge_again(database, PHASE, checker, validation_split(database))


def _set_aside_stale(job: TrainJob, database: Database, progress: Progress) -> None:
    """What was measured with tools that have since been edited is measured again."""
    method = job.settings.method
    for name in job.edited_tools:
        if name in (method, split_target(method)[0]):
            progress.note(f"{name} has changed. The remaining steps use it as it is now.")
        else:
            progress.note(f"{name} has changed, so what was measured with it is measured again.")
            for phase in (*HELD_OUT_PHASES, PHASE):
                database.set_aside(phase)


def _require_steps(run: Run, new: list[int]) -> None:
    """`new` has the steps of each stage."""
    old = run.record.stages or new
    done = max(run.folder.checkpoints(), default=0)
    if sum(new) < done:
        raise refusal(run, f"only {sum(new)} steps: it has done {done}")
    if new[:-1] != old[:-1] and done >= min(sum(old[:-1]), sum(new[:-1])):
        raise refusal(run, "another number of steps for a stage that is over")


def _require_checkpoints(folder: RunFolder) -> None:
    """Without its last and its best one, a finished run would lose its model to a worse one."""
    checkpoints, finished = folder.checkpoints(), folder.summary()
    anew = (
        f"To train its model further, start a new run with --model {shlex.quote(str(folder.path))}"
    )
    for path in checkpoints.values():
        try:
            verify_checkpoint(path)
        except InputError as error:
            advice = anew if finished else "Delete that checkpoint to go on from an earlier step"
            raise InputError(f"{error}\nThe run is as it was. {advice}.") from error
    if not finished:
        return
    last, kept = len(finished.steps), finished.best_step
    missing = None
    if max(checkpoints, default=0) < last:
        missing = last
    elif kept and kept not in checkpoints and not _is_beaten(folder, kept):
        missing = kept
    if missing is not None:
        raise InputError(
            f"{folder.path} has finished, and its checkpoint of step {missing} is gone. "
            f"The run is as it was. {anew}."
        )


def _is_beaten(folder: RunFolder, step: int) -> bool:
    """By a step that was saved when the run went further, before it was stopped again."""
    with folder.database() as database:
        validation = Validation(database, incumbent=step, split=validation_split(database))
        validation.restore()
    return validation.best_of([step, *folder.checkpoints()]) not in (step, None)
