"""Reward functions that were written for TRL."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

from etude.checkers.base import Checker
from etude.checkers.calling import is_async
from etude.core.attempt import Attempt, Verdict
from etude.core.messages import as_dicts
from etude.core.task import Task

PREFIX = "trl:"
IDS = "completion_ids"


def from_trl(function: Callable[..., Any]) -> Callable[[str, Task], Any]:
    """Turns a TRL reward function into a checker.

    It is called with a batch of one: `prompts`, `completions`, `completion_ids` and every column
    of the row. As in TRL, prompts and completions are chat messages if the row's prompt is, and
    else text; a function that fails on the one form is given the other.
    """

    def check(reply: str, task: Task) -> Any:
        usual, other = _arguments(reply, task)
        try:
            return function(**usual)[0]
        except _WRONG_FORM:
            return function(**other)[0]

    async def check_async(reply: str, task: Task) -> Any:
        usual, other = _arguments(reply, task)
        try:
            return (await function(**usual))[0]
        except _WRONG_FORM:
            return (await function(**other))[0]

    adapted = check_async if is_async(function) else check
    adapted.__name__ = PREFIX + getattr(function, "__name__", type(function).__name__)
    return adapted


_WRONG_FORM = (TypeError, AttributeError, IndexError)


def _arguments(reply: str, task: Task) -> tuple[dict[str, Any], dict[str, Any]]:
    row = {"answer": task.answer, "solution": task.answer, IDS: [], **task.fields}
    common: dict[str, Any] = {name: [value] for name, value in row.items() if name != "prompt"}
    common |= {"trainer_state": None, "log_metric": _ignore, "log_extra": _ignore}
    as_text = common | {"prompts": [task.prompt], "completions": [reply]}
    answer = [{"role": "assistant", "content": reply}]
    as_chat = common | {"prompts": [as_dicts(task.messages)], "completions": [answer]}
    is_chat = any(isinstance(row.get(name), list) for name in ("prompt", "messages"))
    return (as_chat, as_text) if is_chat else (as_text, as_chat)


def _ignore(*args: Any, **kwargs: Any) -> None: ...


class WithTokenIds(Checker):
    """Hands the sampled ids to an adapted function, as one more field of the task."""

    def __init__(self, checker: Checker) -> None:
        self._checker = checker

    async def __call__(self, task: Task, attempt: Attempt) -> Verdict:
        ids = [token for completion in attempt.completions for token in completion.ids]
        return await self._checker(replace(task, fields={**task.fields, IDS: ids}), attempt)

    async def __aenter__(self) -> Self:
        await self._checker.__aenter__()
        return self

    async def close(self) -> None:
        await self._checker.close()
