"""Calls a user's function in the way that its parameters ask for."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from etude.checkers import trl
from etude.checkers.calling import Judged, is_async
from etude.checkers.returned import as_verdict, one_for_each
from etude.core.attempt import Case, Verdict
from etude.core.step import TrainerState

CheckFunction = Callable[..., Any]
FOR_ONE, FOR_GROUP = ("attempt", "truncated"), ("attempts", "truncated")
"""The optional parameters of `function(reply, task)`, and of `function(replies, task)`."""


class UserFunction:
    """Raises `TypeError` for a function that could never be called."""

    def __init__(self, function: CheckFunction) -> None:
        self._function = function
        self.is_async = is_async(function)
        try:
            signature = inspect.signature(function)
        except (TypeError, ValueError):  # Some functions written in C have none.
            signature = inspect.signature(lambda reply, task: None)
        names = list(signature.parameters)
        self._is_trl = trl.is_reward_function(signature)
        self.judges_groups = self._is_trl or names[:1] == ["replies"]
        optional = FOR_GROUP if self.judges_groups else FOR_ONE
        self._optional = [name for name in optional if name in names[2:]]
        if self._is_trl:
            return
        try:
            signature.bind("reply", "task", **dict.fromkeys(self._optional))
        except TypeError:
            name = getattr(function, "__name__", type(function).__name__)
            raise TypeError(
                f"{name} must take two arguments, (reply, task) or (replies, task), or else "
                "completions, as in TRL"
            ) from None

    def __call__(self, cases: Sequence[Case], state: TrainerState) -> Judged | Awaitable[Judged]:
        """`cases` has one attempt, unless it judges groups."""
        if self._is_trl:
            batch = trl.Batch(self._function, cases, state)
            return batch.call_async() if self.is_async else batch.call()
        result = self._function(*self._positional(cases), **self._keywords(cases))
        if not inspect.isawaitable(result):
            return self._judged(result, len(cases))

        async def awaited() -> Judged:
            return self._judged(await result, len(cases))

        return awaited()

    def _positional(self, cases: Sequence[Case]) -> tuple[Any, Any]:
        replies = [attempt.reply for _, attempt in cases]
        return replies if self.judges_groups else replies[0], cases[0][0]

    def _keywords(self, cases: Sequence[Case]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name in self._optional:
            each = [attempt.truncated if name == "truncated" else attempt for _, attempt in cases]
            found[name] = each if self.judges_groups else each[0]
        return found

    def _judged(self, result: Any, attempts: int) -> Judged:
        if not self.judges_groups:
            return as_verdict(result)
        if isinstance(each := one_for_each(result, attempts), Verdict):
            return each
        return list(map(as_verdict, each))
