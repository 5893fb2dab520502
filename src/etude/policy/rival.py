"""Joins a run's rival to its local model. Importing this imports torch."""

import asyncio
import math
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from etude.constraints.base import AnswerFormat
from etude.core.sampling import TokenSequence
from etude.core.task import Problem
from etude.engine.model import LocalModel
from etude.engine.worker import compute
from etude.experience.blending import Blender
from etude.rivals.kept import KeptRival
from etude.runs.weights import without_pickles

T = TypeVar("T")
U = TypeVar("U")
BATCH_SIZE = 128


async def open_blender(
    kept: KeptRival, embedder: str, model: LocalModel, answer_format: AnswerFormat | None
) -> Blender:
    rival = await compute(kept.load, without_pickles(embedder))
    chat = model.chat

    def sequence(problem: Problem, label: str) -> TokenSequence:
        constraint = None
        if answer_format is not None and answer_format.accepts(label, problem.messages):
            constraint = answer_format.constraint_for(problem.messages)
        prompt = chat.encode(problem.messages, ())
        return TokenSequence.of_reply(prompt, chat.encode_reply(label), constraint)

    def fits(length: int) -> bool:
        return length <= (model.context or length) and model.has_room(length)

    def logprobs(wanted: Sequence[tuple[Problem, str]]) -> list[float]:
        sequences = [sequence(problem, label) for problem, label in wanted]
        fitting = [each for each in sequences if fits(len(each.ids))]
        found = dict(zip(fitting, model.logprobs(fitting) if fitting else [], strict=True))
        return [found.get(each, -math.inf) for each in sequences]

    return Blender(
        blend=kept.blend,
        probabilities=_Batched(rival.probabilities),
        score=_Batched(logprobs),
        longest=max(len(chat.encode_reply(label)) for label in rival.labels),
    )


class _Batched(Generic[T, U]):
    """Takes one item a call. Those that arrive while a batch is computed make up the next."""

    def __init__(self, work: Callable[[Sequence[T]], Sequence[U]]) -> None:
        self._work = work
        self._waiting: list[tuple[T, asyncio.Future[U]]] = []
        self._pump: asyncio.Task[None] | None = None

    async def __call__(self, item: T) -> U:
        future: asyncio.Future[U] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, future))
        if self._pump is None or self._pump.done():
            self._pump = asyncio.create_task(self._run())
        return await future

    async def _run(self) -> None:
        while wanted := [pair for pair in self._waiting if not pair[1].done()]:
            batch, self._waiting = wanted[:BATCH_SIZE], wanted[BATCH_SIZE:]
            items, futures = zip(*batch, strict=True)
            try:
                results = await compute(self._work, items)
            except Exception as error:  # The callers raise it.
                for future in futures:
                    if not future.done():
                        future.set_exception(error)
                continue
            for future, result in zip(futures, results, strict=True):
                if not future.done():
                    future.set_result(result)
