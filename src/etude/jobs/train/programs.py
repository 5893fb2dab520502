"""Turns written solutions into what a strategy that is a program would ask the model."""

import asyncio
from collections.abc import Sequence

from etude.core.errors import InputError
from etude.core.sampling import Sampling, TokenSequence
from etude.core.task import Problem, Task
from etude.core.text import count
from etude.jobs.train.context import TrainContext
from etude.strategies.chains import Chains
from etude.strategies.path_search import fitting_paths, likeliest_paths
from etude.strategies.steps import Step
from etude.strategies.table import teacher_of
from etude.tasks.given import given_of, replies_among
from etude.tasks.splitting import shuffled
from etude.training.offline_stage import Item

MOST_SEARCHED = 5000
"""The paths of so many tasks are enough to learn from."""


async def steps_to_answers(context: TrainContext) -> dict[str, Item]:
    """For `chains`, by task: its written path, or else one that is found from its answers."""
    teacher = teacher_of(context.strategy, context.strategy_context(Sampling(max_tokens=1)))
    assert isinstance(teacher, Chains)
    tasks, progress = context.job.splits.train, context.progress
    unsolved, fitting = [task for task in tasks if not given_of(task)], []
    if len(unsolved) > MOST_SEARCHED:
        unsolved = shuffled(unsolved, context.settings.seed)[:MOST_SEARCHED]
    progress.begin("Searching the graph for paths to the answers", len(unsolved))
    for task in unsolved:
        fitting.append(await asyncio.to_thread(fitting_paths, teacher.graph, task, teacher.hops))
        progress.advance()
    paths = zip(unsolved, likeliest_paths(unsolved, fitting), strict=True)
    solved = {}
    for task, path in paths:
        steps = teacher.steps_along(Problem(task.messages, 0, task), [path]) if path else []
        if item := _as_item(context, steps):
            solved[task.id] = item
    if lacking := sum(not each for each in fitting):
        progress.note(
            f"For {count(lacking, 'task')}, no path to just the answers was found, so only rewards "
            "teach those."
        )
    if written := list(filter(given_of, tasks)):
        solved |= {task.id: item for task, item in await taught_steps(context, written)}
    return solved


def _as_item(context: TrainContext, steps: Sequence[Step]) -> Item:
    """It is empty if any step is too long."""
    chat = context.model.chat
    item = tuple(
        TokenSequence.of_reply(chat.encode(step.messages), chat.encode_reply(step.reply))
        for step in steps
    )
    return item if all(map(context.fits, item)) else ()


async def taught_steps(context: TrainContext, tasks: Sequence[Task]) -> list[tuple[Task, Item]]:
    """An item for each solution. A task that has none is taught its answer."""
    sampling = Sampling(max_tokens=context.settings.max_tokens or 1)
    teacher = teacher_of(context.strategy, context.strategy_context(sampling))
    taught = []
    context.progress.begin("Following the solutions", len(tasks))
    for task in tasks:
        for given in given_of(task) or [[task.answer]]:
            try:
                steps = await teacher.teach(Problem(task.messages, 0, task), replies_among(given))
            except ValueError as error:
                raise InputError(
                    f"{task.origin}: {context.strategy} cannot follow this solution: {error}."
                ) from None
            if item := _as_item(context, steps):
                taught.append((task, item))
        context.progress.advance()
    if not taught:
        raise InputError("No solution leaves the model a step to learn that fits its context.")
    return taught
