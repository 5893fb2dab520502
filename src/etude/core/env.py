"""The seam between an agent and what it acts on: tools, or an environment."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Protocol

from etude.core.images import Image
from etude.core.messages import Message, Text, ToolSpec
from etude.core.task import Problem


class EnvFailed(Exception):
    """A tool or an environment failed through no fault of the model's."""


@dataclass(frozen=True, slots=True)
class StepResult:
    """What an environment, or a set of tools, makes of one reply.

    Attributes:
        messages: What the model is shown next.
        failed_calls: How many of the reply's calls went wrong, by status and never by wording.
        reward: An environment's, for this step.
    """

    messages: tuple[Message, ...] = ()
    is_over: bool = False
    failed_calls: int = 0
    reward: float | None = None


class Env(Protocol):
    """The environment or the tools of one episode. Any of these may raise `EnvFailed`."""

    notes: dict[str, Any]
    """Its final state, where a checker needs that."""

    async def begin(self) -> Message:
        """What there is to see at first, if anything."""

    async def react(self, reply: Message) -> StepResult: ...

    async def undo(self) -> None:
        """Goes back to before the last reply."""

    async def close(self) -> None: ...


class EnvFactory(Protocol):
    """Makes an `Env` for each attempt."""

    @property
    def tools(self) -> tuple[ToolSpec, ...]: ...

    @property
    def irreversible(self) -> tuple[str, ...]:
        """The tools whose effects cannot be undone."""

    def env(self, problem: Problem) -> Env: ...


class Ending(StrEnum):
    """Why an episode ended. All but the first and the last are limits."""

    DONE = "done"
    TURNS = "turns"
    TOKENS = "tokens"
    CONTEXT = "context"
    BROKEN = "broken"


@dataclass(frozen=True, slots=True)
class Episode:
    """What happened in an attempt of several turns.

    Attributes:
        opening: The first observation. It follows the prompt, in the same message.
        messages: All that came after the prompt, whatever the model was still shown of it.
        opening_images: Those of the first observation.
        reward: The sum of an environment's rewards.
        refined: The turns, from 0, whose reply replaced one that a critic rejected.
        compactions: How often the model rewrote its context, or had part of it dropped.
        trouble: What broke, if something did.
    """

    opening: str
    messages: tuple[Message, ...]
    ending: Ending
    failed_calls: int = 0
    reward: float | None = None
    refined: tuple[int, ...] = ()
    compactions: int = 0
    trouble: str = ""
    has_critic: bool = False
    opening_images: tuple[Image, ...] = ()

    @property
    def transcript(self) -> tuple[Message, ...]:
        """With the first observation, if there was one."""
        if not (self.opening or self.opening_images):
            return self.messages
        return (Message("user", (Text(self.opening), *self.opening_images)), *self.messages)

    @property
    def replies(self) -> list[Message]:
        return [message for message in self.messages if message.role == "assistant"]

    @property
    def calls(self) -> int:
        """Those that got a result."""
        return sum(message.role == "tool" for message in self.messages)
