"""A user's functions that get each step, and may end the training."""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from etude.checkers.returned import as_scalar
from etude.core.attempt import Group
from etude.core.errors import EtudeError, InputError
from etude.core.step import Step
from etude.core.user_code import describe_with_lines, load_target, split_target
from etude.evaluation.tables import Row, attempt_rows

if TYPE_CHECKING:
    from etude.training.seams import Callback

UserCallback = Callable[[Step, list[Row]], Any]
Callbacks = UserCallback | str | Sequence[UserCallback | str]


def parse(given: Any) -> tuple[UserCallback, ...]:
    """From functions, or names like `file.py:function`."""
    if given is None:
        return ()
    return tuple(map(_parse_one, given if isinstance(given, list | tuple) else [given]))


def _parse_one(given: Any) -> UserCallback:
    function: UserCallback = given
    if isinstance(given, str) and split_target(given)[1]:
        function = load_target(given, "callback")
    try:
        inspect.signature(function).bind("step", "attempts")
    except (TypeError, ValueError):
        raise InputError(
            f"A callback is a function(step, attempts), or file.py:function, and not {given!r:.60}."
        ) from None
    return function


def for_loop(function: UserCallback) -> "Callback":
    """It runs on a thread, so it may block, and call etude itself."""

    def call_plainly(step: Step, rows: list[Row]) -> Any:
        try:
            return function(step, rows)
        except (StopIteration, SystemExit) as error:  # Neither can pass through asyncio.
            raise EtudeError(
                f"The callback raised {describe_with_lines(error)}. To end a run, return True."
            ) from error

    async def call(step: Step, groups: Sequence[Group]) -> bool:
        rows = list(attempt_rows(groups, "train", step.step))
        result = await asyncio.to_thread(call_plainly, step, rows)
        if inspect.isawaitable(result):
            result = await result
        return as_scalar(result) is True

    return call
