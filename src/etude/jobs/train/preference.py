"""The programs of `etude prefer`."""

import random
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from etude.config.train import LearnSettings
from etude.core.attempt import Attempt, Group, Outcome, Verdict
from etude.core.errors import InputError
from etude.core.sampling import TokenSequence
from etude.core.task import Task
from etude.core.text import count
from etude.engine.worker import compute
from etude.jobs.train import method_lookup
from etude.jobs.train.context import Builder, TrainContext, TrainProgram
from etude.tasks.given import Replies, as_message, given_of
from etude.training.compo import Compo
from etude.training.losses.preference import Dpo, Simpo
from etude.training.offline_stage import Item
from etude.training.schedule import task_indices
from etude.training.seams import Stage


def choose(settings: LearnSettings) -> Builder:
    name = settings.method
    factory = method_lookup.find(name, {"dpo": dpo, "simpo": simpo, "compo": compo})
    return method_lookup.with_options(factory, name, settings.chosen)


async def dpo(context: TrainContext, *, beta: PositiveFloat = 0.1) -> TrainProgram:
    pairs, settings = _training_pairs(context), context.settings
    visits = settings.steps_for(len(pairs)) * settings.prompts_per_step
    visited = task_indices(
        1, per_step=min(visits, len(pairs)), tasks=len(pairs), seed=settings.seed
    )
    if settings.minutes and not settings.steps:
        context.progress.note(
            "DPO scores all its pairs first, whatever --minutes says. --steps limits that."
        )
    start = await _start_logprobs(context, [pairs[index] for index in visited])
    return _program(context, [context.offline_stage(pairs, Dpo(start, beta))])


async def simpo(
    context: TrainContext, *, beta: PositiveFloat = 2, gamma: NonNegativeFloat = 1
) -> TrainProgram:
    return _program(context, [context.offline_stage(_training_pairs(context), Simpo(beta, gamma))])


async def compo(
    context: TrainContext,
    *,
    beta: PositiveFloat = 0.1,
    margin: PositiveFloat = 3,
    pairs: PositiveInt = 100,
    draws: Annotated[int, Field(ge=1, le=1_000_000)] = 1600,
    rate: PositiveFloat = 1,
) -> TrainProgram:
    """DPO on the pairs that the starting model tells apart by more than `margin`, and then ComPO
    on `pairs` of the others."""
    context.require_one_process()
    if hasattr(context.model.runner.model.get_output_embeddings(), "base_layer"):
        raise InputError("compo changes the output matrix, so --lora-targets may not name it.")
    if context.model.plan.dtype != "float32":
        raise InputError("compo's steps are too small for bfloat16 to hold. Use --dtype float32.")
    every = _training_pairs(context)
    start = await _start_logprobs(context, every)
    clear = [pair for pair in every if abs(start[pair[0]] - start[pair[1]]) > margin]
    close = [pair for pair in every if abs(start[pair[0]] - start[pair[1]]) <= margin]
    if not close:
        raise InputError(f"No pair is within the margin of {margin:g}. Use --method dpo.")
    close = random.Random(context.settings.seed).sample(close, min(pairs, len(close)))
    context.progress.note(
        f"{count(len(clear), 'pair')} for DPO, and {len(close):,} close ones for ComPO."
    )
    compo_stage = Compo(close, context.model, draws, rate, context.settings.seed)

    async def review() -> dict[str, Any]:
        return {"compo": await compute(compo_stage.effect)}

    stages = [context.offline_stage(clear, Dpo(start, beta))] if clear else []
    stages.append(Stage("Comparing close pairs", len(close), rate, compo_stage.prepare))
    return replace(_program(context, stages), parts={"compo": compo_stage}, review=review)


def _pair(context: TrainContext, task: Task, given: Replies) -> Item:
    return tuple(context.sequence(task.messages, as_message(reply)) for reply in given)


def _training_pairs(context: TrainContext) -> list[Item]:
    tasks = context.job.splits.train
    return context.fitting(
        [_pair(context, t, given) for t in tasks for given in given_of(t)], "pair", in_one_pass=True
    )


async def _start_logprobs(
    context: TrainContext, pairs: Sequence[Item]
) -> dict[TokenSequence, float]:
    """A program is made before any checkpoint is restored, so the model has its first weights."""
    return await context.logprobs([s for pair in pairs for s in pair], "Scoring the pairs")


def _program(context: TrainContext, stages: Sequence[Stage]) -> TrainProgram:
    tasks = context.job.splits.test
    chosen = [[_pair(context, t, given)[0] for given in given_of(t)] for t in tasks]
    evaluate = partial(_rank, context) if context.job.record.measure == "ranking" else None
    validation = context.job.splits.validation
    pairs = (_pair(context, task, given) for task in validation for given in given_of(task))
    return TrainProgram(
        stages,
        evaluate=evaluate,
        held_out=context.within_limits(chosen),
        validating=[pair for pair in pairs if all(map(context.fits, pair))],
    )


async def _rank(context: TrainContext, tasks: Sequence[Task]) -> list[Group]:
    """A pair is right if the chosen reply is the likelier for each of its tokens."""
    pairs = [_pair(context, task, given_of(task)[0]) for task in tasks]
    sequences = [s for pair in pairs if all(map(context.fits, pair)) for s in pair]
    sums = await context.logprobs(sequences)

    def judge(task: Task, pair: Item) -> Group:
        if not all(sequence in sums for sequence in pair):
            return Group(task, (Attempt(""),), (Verdict.failure("the pair is too long"),))
        chosen, rejected = (sums[sequence] / len(sequence.targets) for sequence in pair)
        right = chosen > rejected
        verdict = Verdict(float(right), Outcome.RIGHT if right else Outcome.WRONG)
        likelier = as_message(given_of(task)[0][0 if right else 1])
        return Group(task, (Attempt(likelier.in_words()),), (verdict,))

    return list(map(judge, tasks, pairs))
