"""Calls a checking function, and turns whatever it does into a verdict."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from etude.core.attempt import Verdict
from etude.core.user_code import describe_with_lines

Judged = Verdict | list[Verdict]
"""A list is for the attempts of a group. One verdict stands for them all."""


def timed_out(seconds: float) -> Verdict:
    return Verdict.failure(f"the checker did not return within {seconds:g} s (--checker-timeout)")


def is_async(function: Callable[..., Any]) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def call(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Judged | Awaitable[Judged]:
    """What the function gives or, from an async one, what `finish` waits for."""
    try:
        result: Judged | Awaitable[Judged] = function(*arguments)
    except (Exception, SystemExit) as error:
        return _raised(error)
    return result


async def finish(result: Judged | Awaitable[Judged], seconds: float) -> Judged:
    if isinstance(result, Verdict | list):
        return result
    limit = asyncio.timeout(seconds)
    try:
        async with limit:
            return await result
    except (Exception, SystemExit) as error:
        return timed_out(seconds) if limit.expired() else _raised(error)


def _raised(error: BaseException) -> Verdict:
    return Verdict.failure(f"the checker raised {describe_with_lines(error)}")
