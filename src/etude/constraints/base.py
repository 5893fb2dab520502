"""What every answer format does."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from etude.constraints import lark
from etude.core.constraint import Constraint
from etude.core.messages import Message, ToolSpec

Messages = Sequence[Message]
Tools = Sequence[ToolSpec]


class AnswerFormat(ABC):
    """The form of a run's replies. It reads a task's messages and tools, and never its answer."""

    kind: ClassVar[str]
    """Its name where it is stored."""

    @property
    @abstractmethod
    def description(self) -> str:
        """Completes "Replies are held to"."""

    @abstractmethod
    def constraint_for(self, messages: Messages, tools: Tools = ()) -> Constraint | None:
        """None if this reply is free, as where a prompt lists no options."""

    @abstractmethod
    def canonical(self, answer: str, messages: Messages, tools: Tools = ()) -> str:
        """A reference as the constraint spells it. Raises `ValueError`, with the reason, if it is
        not of this format. Whether a string is a span is left to `accepts`."""

    def accepts(self, reply: str, messages: Messages, tools: Tools = ()) -> bool:
        """Whether this very text could be sampled."""
        constraint = self.constraint_for(messages, tools)
        return constraint is None or lark.matches(constraint.grammar, reply)
