"""What every tool is, whatever it is made from."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext
from dataclasses import dataclass, field
from typing import Any

from etude.core.messages import ToolSpec
from etude.core.task import Task

AS_OF = "as_of"


class BadCall(Exception):
    """The call was at fault. The model is shown the message."""


Call = Callable[[dict[str, Any]], Awaitable[str]]
"""From arguments to a result. Raises `BadCall` or `WorldBroke`."""


@dataclass
class Session:
    """What the tools of one attempt share.

    Attributes:
        stack: Ends with the attempt.
        notes: Go into the attempt, for its checker.
    """

    task: Task | None
    stack: AsyncExitStack = field(default_factory=AsyncExitStack)
    shared: dict[str, Any] = field(default_factory=dict)
    notes: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Tool:
    """
    Attributes:
        open: Gives one attempt its way to call the tool. Any state ends with the context.
        is_replayable: Whether it changes nothing outside that context.
        takes_time: Whether its arguments get the task's time, as `as_of`.
        check: Raises `BadCall` for arguments that it would refuse, as far as that is known.
    """

    spec: ToolSpec
    open: Callable[[Session], AbstractAsyncContextManager[Call]]
    is_replayable: bool
    takes_time: bool = False
    check: Callable[[dict[str, Any]], object] = lambda arguments: None

    @classmethod
    def stateless(cls, spec: ToolSpec, call: Call, *, is_replayable: bool) -> "Tool":
        return cls(spec, lambda _: nullcontext(call), is_replayable)
