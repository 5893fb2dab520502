"""The programmes of `etude prefer`."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from etude.api.learning import choosing
from etude.api.learning.programme import Programme, Workshop
from etude.api.learning.settings import LearnSettings
from etude.core.attempt import Attempt, Group, Outcome, Verdict
from etude.core.errors import InputError
from etude.core.sampling import TokenSequence
from etude.core.task import Task
from etude.core.text import count
from etude.engine.worker import compute
from etude.tasks.given import Replies, given_of
from etude.training.compo import Compo
from etude.training.losses.preference import Dpo, Simpo
from etude.training.seams import Stage
from etude.training.study import Item


def choose(settings: LearnSettings) -> Callable[[Workshop], Programme]:
    name = settings.method
    factory = choosing.find(name, {"dpo": dpo, "simpo": simpo, "compo": compo})
    return choosing.with_options(factory, name, settings.chosen)


def dpo(shop: Workshop, *, beta: PositiveFloat = 0.1) -> Programme:
    pairs = _training_pairs(shop)
    return _measured(shop, [shop.study("Training", pairs, Dpo(_start(shop, pairs), beta))])


def simpo(shop: Workshop, *, beta: PositiveFloat = 2, gamma: NonNegativeFloat = 1) -> Programme:
    return _measured(shop, [shop.study("Training", _training_pairs(shop), Simpo(beta, gamma))])


def compo(
    shop: Workshop,
    *,
    beta: PositiveFloat = 0.1,
    margin: PositiveFloat = 3,
    pairs: PositiveInt = 100,
    draws: Annotated[int, Field(ge=1, le=1_000_000)] = 1600,
    rate: PositiveFloat = 1,
) -> Programme:
    """DPO on the pairs that the starting model tells apart by more than `margin`, and then ComPO
    on `pairs` of the others."""
    if hasattr(shop.model.network.model.get_output_embeddings(), "base_layer"):
        raise InputError("compo changes the output matrix, so --lora-targets may not name it.")
    every = _training_pairs(shop)
    start = _start(shop, every)
    clear = [pair for pair in every if abs(start[pair[0]] - start[pair[1]]) > margin]
    if not (close := [pair for pair in every if abs(start[pair[0]] - start[pair[1]]) <= margin]):
        raise InputError(f"No pair is within the margin of {margin:g}. Use --method dpo.")
    close = random.Random(shop.settings.seed).sample(close, min(pairs, len(close)))
    shop.progress.note(
        f"{count(len(clear), 'pair')} for DPO, and {len(close):,} close ones for ComPO."
    )
    learner, findings = Compo(close, shop.model, draws, rate, shop.settings.seed), {}

    async def review() -> None:
        findings["compo"] = await compute(learner.effect)

    stages = [shop.study("Training", clear, Dpo(start, beta))] if clear else []
    stages.append(Stage("Comparing close pairs", len(close), rate, learner.prepare, review))
    return replace(_measured(shop, stages), parts={"compo": learner}, findings=findings)


def _pair(shop: Workshop, task: Task, given: Replies) -> Item:
    chat = shop.model.chat
    prompt = chat.encode(task.messages)
    return tuple(TokenSequence.of_reply(prompt, chat.encode_reply(reply)) for reply in given)


def _training_pairs(shop: Workshop) -> list[Item]:
    tasks = shop.assignment.material.train
    return shop.fitting([_pair(shop, t, given) for t in tasks for given in given_of(t)], "pair")


def _start(shop: Workshop, pairs: Sequence[Item]) -> dict[TokenSequence, float]:
    """A programme is made before any checkpoint is restored, so the model has its first weights."""
    sequences = list(dict.fromkeys(sequence for pair in pairs for sequence in pair))
    return dict(zip(sequences, shop.model.logprobs(sequences), strict=True))


def _measured(shop: Workshop, stages: Sequence[Stage]) -> Programme:
    tasks = shop.assignment.material.test
    chosen = [_pair(shop, task, given)[0] for task in tasks for given in given_of(task)]
    examine = partial(_rank, shop) if shop.assignment.record["measure"] == "ranking" else None
    return Programme(stages, examine=examine, held_out=list(filter(shop.fits, chosen)))


async def _rank(shop: Workshop, tasks: Sequence[Task]) -> list[Group]:
    """A pair is right if the chosen reply is the likelier for each of its tokens."""
    pairs = [_pair(shop, task, given_of(task)[0]) for task in tasks]
    sequences = [s for pair in pairs if all(map(shop.fits, pair)) for s in pair]
    sums = dict(zip(sequences, await compute(shop.model.logprobs, sequences), strict=True))

    def judge(task: Task, pair: Item) -> Group:
        if not all(sequence in sums for sequence in pair):
            return Group(task, (Attempt(""),), (Verdict.failure("the pair is too long"),))
        chosen, rejected = (sums[sequence] / len(sequence.targets) for sequence in pair)
        right = chosen > rejected
        verdict = Verdict(float(right), Outcome.RIGHT if right else Outcome.WRONG)
        return Group(task, (Attempt(given_of(task)[0][not right]),), (verdict,))

    return list(map(judge, tasks, pairs))
