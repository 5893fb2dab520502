"""What every tool is, whatever it is made from."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from etude.core.messages import ToolSpec

AS_OF = "as_of"


class BadCall(Exception):
    """The call was at fault. The model is shown the message."""


Call = Callable[[dict[str, Any]], Awaitable[str]]
"""From arguments to a result. Raises `BadCall` or `WorldBroke`."""


@dataclass(frozen=True)
class Tool:
    """
    Attributes:
        open: Gives one attempt its way to call the tool. Any state ends with the context.
        is_replayable: Whether it changes nothing outside that context.
        takes_time: Whether its arguments get the task's time, as `as_of`.
    """

    spec: ToolSpec
    open: Callable[[], AbstractAsyncContextManager[Call]]
    is_replayable: bool
    takes_time: bool = False

    @classmethod
    def stateless(cls, spec: ToolSpec, call: Call, *, is_replayable: bool) -> "Tool":
        return cls(spec, lambda: nullcontext(call), is_replayable)
