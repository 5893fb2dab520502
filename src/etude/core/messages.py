"""Chat messages."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Text:
    """A part of a message. Text is the only kind of part so far."""

    text: str


@dataclass(frozen=True, slots=True)
class Message:
    role: str
    content: tuple[Text, ...]

    @classmethod
    def of(cls, role: str, text: str) -> "Message":
        return cls(role, (Text(text),))

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.content)


def as_dicts(messages: Sequence[Message]) -> list[dict[str, str]]:
    """The form that chat templates take."""
    return [{"role": message.role, "content": message.text} for message in messages]
