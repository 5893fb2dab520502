"""A reward model as a checker."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any, Self

from etude.checkers.base import Checker
from etude.checkers.reading import after_thinking
from etude.core.attempt import Attempt, Outcome, Verdict
from etude.core.errors import InputError, TooLong
from etude.core.messages import Message
from etude.core.task import Task

PREFIX = "reward-model:"
Score = Callable[[Sequence[Message], str], Awaitable[float]]
OpenRewardModel = Callable[[Any], AbstractAsyncContextManager[Score]]
"""From a name, or a model that is loaded already."""


class RewardModelChecker(Checker):
    """Its scores have no top, so no reply is called right."""

    may_be_negative = True

    def __init__(self, model: Any, opener: OpenRewardModel | None) -> None:
        self._model, self._opener = model, opener
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        assert self._opener is not None
        self._score = await self._stack.enter_async_context(self._opener(self._model))
        return self

    def validate(self, task: Task) -> None:
        if task.images:
            raise InputError(f"{task.origin} has an image, and a reward model reads only text.")

    async def close(self) -> None:
        await self._stack.aclose()

    async def __call__(self, task: Task, attempt: Attempt) -> Verdict:
        try:
            score = await self._score(task.messages, after_thinking(attempt.reply))
        except (TooLong, FloatingPointError) as error:
            return Verdict.failure(f"the reward model failed: {error}")
        return Verdict(score, Outcome.SCORED)
