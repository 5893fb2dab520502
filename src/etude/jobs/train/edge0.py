"""The program of `etude distill --expert-memory SIZE`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import PositiveFloat

from etude.core.attached import PREROUTER_FILE
from etude.core.errors import InputError
from etude.core.task import Task
from etude.engine.weights.parts import save_part
from etude.engine.worker import compute
from etude.jobs.train.context import TrainContext, TrainProgram
from etude.tasks.given import as_message, chat_of, given_of
from etude.training import schedule
from etude.training.edge0 import is_lossy, measure
from etude.training.offline_stage import Item
from etude.training.seams import Stage, Update
from etude.training.small import SmallAdam

MOST_REVIEWED = 64


async def edge0(context: TrainContext, *, prerouter_lr: PositiveFloat = 3e-4) -> TrainProgram:
    """The replies only show which text matters. What is learned is the unchanged model's."""
    context.require_one_process()
    settings, model, splits = context.settings, context.model, context.job.splits
    prerouter = model.prerouter
    assert prerouter is not None and settings.lr is not None
    if not prerouter.heads:
        raise InputError("A prerouter needs a model with two layers of experts, or more.")
    adam = SmallAdam((dict(prerouter.heads.named_parameters()), prerouter_lr))

    def items_of(tasks: Sequence[Task]) -> list[Item]:
        return [
            tuple(context.sequence(chat_of(task, g), as_message(g[-1])) for g in given_of(task))
            for task in tasks
        ]

    items = context.fitting(list(filter(None, items_of(splits.train))), "demonstration")
    held_out = context.within_limits(items_of(splits.test))
    per_step = min(settings.prompts_per_step, len(items))

    async def prepare(step: int) -> Update:
        indices = schedule.task_indices(
            step, per_step=per_step, tasks=len(items), seed=settings.seed
        )
        await compute(model.forget)
        found = await compute(measure, model, [s for i in indices for s in items[i]], True)

        async def apply(lr: float) -> dict[str, float | None]:
            norm = await compute(context.learner.step, lr) if is_lossy(model) else None
            await compute(adam.step)
            return {"loss": found.get("kl", found.get("router_kl")), "grad_norm": norm}

        return Update(apply, after=lambda: {f"experts/{k}": v for k, v in found.items()})

    async def review() -> dict[str, Any]:
        sequences = [sequence for item in held_out[:MOST_REVIEWED] for sequence in item]
        return {"experts": await compute(measure, model, sequences, False)} if sequences else {}

    def save(folder: Path) -> None:
        model.save_adapter(folder)
        save_part(prerouter.heads, folder / PREROUTER_FILE)

    return TrainProgram(
        [Stage("Training", settings.steps_for(len(items)), settings.lr, prepare)],
        parts={"prerouter": adam},
        save=save,
        held_out=held_out,
        review=review,
    )
