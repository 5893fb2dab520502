"""Reward functions that were written for TRL."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

from etude.checkers.calling import Judged, is_async
from etude.checkers.returned import MAX_PARTS, as_scalar, as_verdict, one_for_each
from etude.core.attempt import NOT_ITS_ROW, Case, Verdict
from etude.core.messages import as_dicts
from etude.core.step import TrainerState
from etude.core.text import shortened

PREFIX = "trl:"
LONGEST_LOGGED = 2000
_OWN_PARAMETERS = {"completions", "completion_ids", "prompts"}
_WRONG_FORM = (TypeError, AttributeError, IndexError)


def from_trl(function: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a function as a TRL reward function.

    One with a parameter named `completions`, `completion_ids` or `prompts` needs no mark. This is
    for one whose signature does not show them, as under a decorator.
    """

    def reward(completions: list[Any], **arguments: Any) -> Any:
        return function(**_accepted(function, arguments | {"completions": completions}))

    async def reward_async(completions: list[Any], **arguments: Any) -> Any:
        return await reward(completions, **arguments)

    marked = reward_async if is_async(function) else reward
    marked.__name__ = PREFIX + getattr(function, "__name__", type(function).__name__)
    return marked


def is_reward_function(signature: inspect.Signature) -> bool:
    names = list(signature.parameters)
    takes_columns = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
    return not _OWN_PARAMETERS.isdisjoint(names) and (takes_columns or names[1:2] != ["task"])


def _accepted(function: Callable[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return arguments
    return {name: value for name, value in arguments.items() if name in parameters}


class Batch:
    """One call of a reward function, on the attempts at one prompt.

    As in TRL, prompts and completions are chat messages if the row's prompt is, and else text. A
    function that fails on the one form is given the other.
    """

    def __init__(
        self, function: Callable[..., Any], cases: Sequence[Case], state: TrainerState
    ) -> None:
        self._function, self._cases, self._state = function, cases, state
        self._logged: list[dict[str, float | str]] = [{} for _ in cases]
        row = cases[0][0].fields
        self._is_chat = any(isinstance(row.get(name), list) for name in ("prompt", "messages"))

    def call(self) -> Judged:
        try:
            return self._judged(self._rewards(as_chat=self._is_chat))
        except _WRONG_FORM as error:
            try:
                return self._judged(self._rewards(as_chat=not self._is_chat))
            except _WRONG_FORM:
                raise error from None

    async def call_async(self) -> Judged:
        try:
            return self._judged(await self._rewards(as_chat=self._is_chat))
        except _WRONG_FORM as error:
            try:
                return self._judged(await self._rewards(as_chat=not self._is_chat))
            except _WRONG_FORM:
                raise error from None

    def _rewards(self, *, as_chat: bool) -> Any:
        cases = self._cases
        rows = [{"answer": t.answer, "solution": t.answer, **t.fields} for t, _ in cases]
        names = {name for row in rows for name in row} - {"prompt"}
        arguments: dict[str, Any] = {name: [row.get(name) for row in rows] for name in names}
        replies = [attempt.reply for _, attempt in cases]
        if as_chat:
            arguments["prompts"] = [as_dicts(task.messages) for task, _ in cases]
            arguments["completions"] = [[{"role": "assistant", "content": r}] for r in replies]
        else:
            arguments |= {"prompts": [task.prompt for task, _ in cases], "completions": replies}
        arguments |= {
            "completion_ids": [[i for c in a.completions for i in c.ids] for _, a in cases],
            "trainer_state": self._state,
            "log_metric": self._log_metric,
            "log_extra": self._log_extra,
        }
        return self._function(**_accepted(self._function, arguments))

    def _log_metric(self, name: str, value: float) -> None:
        self._log_extra(name, [value] * len(self._cases))

    def _log_extra(self, column: str, values: Sequence[Any]) -> None:
        for logged, value in zip(self._logged, map(as_scalar, values), strict=False):
            if column not in logged and len(logged) >= MAX_PARTS:
                raise ValueError(f"a reward function may log {MAX_PARTS} names at most")
            if not isinstance(value, Real):
                logged[str(column)] = shortened(str(value), LONGEST_LOGGED)
            elif math.isfinite(value):
                logged[str(column)] = float(value)

    def _judged(self, result: Any) -> Judged:
        if isinstance(rewards := one_for_each(result, len(self._cases)), Verdict):
            return rewards
        return [
            replace(NOT_ITS_ROW if _is_missing(reward) else as_verdict(reward), logged=logged)
            for reward, logged in zip(map(as_scalar, rewards), self._logged, strict=True)
        ]


def _is_missing(reward: Any) -> bool:
    return reward is None or (isinstance(reward, float) and math.isnan(reward))
