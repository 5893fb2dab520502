"""Turns written solutions into what a strategy that is a program would ask the model."""

from collections.abc import Sequence

from etude.core.errors import InputError
from etude.core.sampling import Sampling, TokenSequence
from etude.core.task import Problem, Task
from etude.jobs.train.context import TrainContext
from etude.strategies.table import teacher_of
from etude.tasks.given import given_of, replies_among
from etude.training.offline_stage import Item


async def taught_steps(context: TrainContext, tasks: Sequence[Task]) -> list[tuple[Task, Item]]:
    """An item for each solution. A task that has none is taught its answer."""
    sampling = Sampling(max_tokens=context.settings.max_tokens or 1)
    teacher = teacher_of(context.strategy, context.strategy_context(sampling))
    chat, taught = context.model.chat, []
    context.progress.begin("Following the solutions", len(tasks))
    for task in tasks:
        for given in given_of(task) or [[task.answer]]:
            try:
                steps = await teacher.teach(Problem(task.messages, 0, task), replies_among(given))
            except ValueError as error:
                raise InputError(
                    f"{task.origin}: {context.strategy} cannot follow this solution: {error}."
                ) from None
            item = tuple(
                TokenSequence.of_reply(chat.encode(step.messages), chat.encode_reply(step.reply))
                for step in steps
            )
            if item and all(map(context.fits, item)):
                taught.append((task, item))
        context.progress.advance()
    if not taught:
        raise InputError("No solution leaves the model a step to learn that fits its context.")
    return taught
