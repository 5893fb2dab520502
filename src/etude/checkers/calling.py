"""Calls a user's function, and turns whatever it does into a verdict."""

import asyncio
import inspect
import math
from collections.abc import Awaitable, Callable
from numbers import Real
from typing import Any

from etude.core.attempt import Outcome, Part, Verdict
from etude.core.task import Task
from etude.core.text import describe


def timed_out(seconds: float) -> Verdict:
    return Verdict.failure(f"the checker did not return within {seconds:g} s (--checker-timeout)")


def is_async(function: Callable[..., Any]) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def with_truncated(function: Callable[..., Any]) -> Callable[[str, Task, bool], Any]:
    """A user's checker, which is told whether the reply was cut off if it has a parameter named
    `truncated`."""
    try:
        wants_it = "truncated" in inspect.signature(function).parameters
    except (TypeError, ValueError):  # Some functions written in C have no signature.
        wants_it = False
    if wants_it:
        return lambda reply, task, truncated: function(reply, task, truncated=truncated)
    return lambda reply, task, truncated: function(reply, task)


def call(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Verdict | Awaitable[Any]:
    """The verdict or, from an async function, what `finish` turns into one."""
    try:
        result = function(*arguments)
        return result if inspect.isawaitable(result) else _as_verdict(result)
    except (Exception, SystemExit) as error:
        return Verdict.failure(f"the checker raised {describe(error)}")


async def finish(result: Verdict | Awaitable[Any], seconds: float) -> Verdict:
    if isinstance(result, Verdict):
        return result
    limit = asyncio.timeout(seconds)
    try:
        async with limit:
            return _as_verdict(await result)
    except (Exception, SystemExit) as error:
        if limit.expired():
            return timed_out(seconds)
        return Verdict.failure(f"the checker raised {describe(error)}")


def _as_verdict(result: Any) -> Verdict:
    score: Any = result.score if isinstance(result, Verdict) else result
    if getattr(score, "shape", None) == ():  # A NumPy or torch scalar.
        score = score.item()
    if not isinstance(score, Real) or not math.isfinite(score):
        return Verdict.failure(f"the checker returned {score!r:.60}, not a bool or a finite number")
    if isinstance(result, Verdict):
        extracted = None if result.extracted is None else str(result.extracted)
        return Verdict(float(score), Outcome(result.outcome), extracted, str(result.reason))
    outcome = Outcome.RIGHT if float(score) >= 1 else Outcome.WRONG
    if isinstance(score, bool):
        return Verdict(float(score), outcome)
    return Verdict(float(score), outcome, parts=(Part("", float(score), outcome, True),))
