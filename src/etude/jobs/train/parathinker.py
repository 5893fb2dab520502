"""The program of `etude distill --method parathinker`."""

import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import mode

from pydantic import PositiveFloat

from etude.core.errors import InputError
from etude.core.parallel import MOST_PATHS
from etude.core.sampling import derive_seed
from etude.core.task import Task
from etude.engine.parallel.runner import PathRunner
from etude.engine.parallel.sampler import PathSampler
from etude.engine.parallel.segments import Segment, path_segment, summary_segment, to_learn
from etude.engine.worker import compute
from etude.jobs.train.context import TrainContext, TrainProgram
from etude.runs.weights import attached_method
from etude.tasks.given import Replies, as_message, given_of, traces_in
from etude.training.losses.supervised import CrossEntropy
from etude.training.offline_stage import Item
from etude.training.parallel import load_runner, save_embeddings
from etude.training.seams import Update
from etude.training.small import SmallAdam


async def parathinker(context: TrainContext, *, embedding_lr: PositiveFloat = 1e-3) -> TrainProgram:
    context.require_one_process()
    model, splits, chat = context.model, context.job.splits, context.model.chat
    if context.settings.is_interactive:
        raise InputError("parathinker uses no tools and no environment.")
    pairs = [(task, given) for task in splits.train for given in given_of(task)]
    _require_traces(pairs)
    if attached_method(model.name):
        runner = await compute(load_runner, model, Path(model.name))
    else:
        runner = await compute(PathRunner, model)
    model.runner = runner  # It learns and scores. Ordinary replies are sampled as before.
    adam = SmallAdam((dict(runner.embeddings.named_parameters()), embedding_lr))

    def item(task: Task, given: Replies, seed: int) -> Item:
        """The paths get their numbers at random, so that all numbers are learned."""
        prompt = Segment(chat.encode(task.messages))
        replies = [chat.encode_reply(trace) for trace in traces_in(given)]
        numbers = random.Random(seed).sample(range(1, MOST_PATHS + 1), len(replies))
        paths = tuple(
            path_segment(chat, prompt, number, reply)
            for number, reply in zip(numbers, replies, strict=True)
        )
        last = chat.encode_reply(chat.written(as_message(given[-1])))
        summary = to_learn(summary_segment(chat, paths, last), last)
        return (summary, *map(to_learn, paths, replies))

    def summaries(tasks: Sequence[Task]) -> list[Item]:
        return context.within_limits(
            [item(task, given, 0)[0] for given in given_of(task) if _has_traces(given)]
            for task in tasks
        )

    seeds = (derive_seed(context.settings.seed, "paths", place) for place in range(len(pairs)))
    by_item = {item(*pair, seed): pair for pair, seed in zip(pairs, seeds, strict=True)}
    items = context.fitting(list(by_item), "demonstration")
    stage = context.offline_stage(
        items, CrossEntropy(), vary=lambda index, seed: item(*by_item[items[index]], seed)
    )

    def step_embeddings() -> dict[str, float]:
        adam.step()
        return {}

    async def prepare(step: int) -> Update:
        return replace(await stage.prepare(step), after=step_embeddings)

    def save(folder: Path) -> None:
        model.save(folder, context.learner.weights())
        save_embeddings(runner, folder)

    return TrainProgram(
        [replace(stage, prepare=prepare)],
        parts={"paths": adam},
        strategy=f"parathinker:{mode(len(traces_in(given)) for _, given in pairs)}",
        sampler=PathSampler(model, runner, context.sampler),
        save=save,
        held_out=summaries(splits.test),
        validating=summaries(splits.validation),
    )


def _has_traces(given: Replies) -> bool:
    return 1 <= len(traces_in(given)) <= MOST_PATHS


def _require_traces(pairs: Sequence[tuple[Task, Replies]]) -> None:
    for task, given in pairs:
        if not _has_traces(given):
            raise InputError(
                f"parathinker learns from rows with a list of 1 to {MOST_PATHS} replies in the "
                f"column traces, and their summary in fusion. {task.origin} has "
                f"{len(traces_in(given))} traces."
            )
