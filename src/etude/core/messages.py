"""Chat messages, and the tool calls in them."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from etude.core.images import Image

RECENT_IMAGES, GONE = 3, "(an earlier image)"


@dataclass(frozen=True, slots=True)
class Text:
    """A part of a message. The other kind is an `Image`."""

    text: str


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """What a model is told of a tool. `parameters` is a JSON schema."""

    name: str
    description: str
    parameters: Mapping[str, Any] = field(hash=False)

    def as_dict(self) -> dict[str, Any]:
        described = {"description": self.description, "parameters": dict(self.parameters)}
        return {"type": "function", "function": {"name": self.name, **described}}


@dataclass(frozen=True, slots=True)
class ToolCall:
    """`arguments` is JSON text. A call that could not be read has no name, and its text there."""

    name: str
    arguments: str
    id: str = ""
    problem: str = field(default="", compare=False)

    def __post_init__(self) -> None:
        for name in ("name", "arguments"):  # A JSON escape can spell half a surrogate pair.
            object.__setattr__(self, name, getattr(self, name).encode(errors="replace").decode())

    def values(self) -> dict[str, Any]:
        """Raises `ValueError`, in words for the model, unless the arguments are an object."""
        if not self.name:
            raise ValueError(self.problem or "it names no tool")
        try:
            values = json.loads(self.arguments or "{}")
        except RecursionError:
            raise ValueError("its arguments are nested too deeply") from None
        if not isinstance(values, dict):
            raise ValueError("its arguments must be a JSON object")
        return values


@dataclass(frozen=True, slots=True)
class Message:
    """
    Attributes:
        calls: What an assistant's message asks of tools.
        call_id: The call that a tool's message answers.
        ids: As a local model sampled this message, so that the next prompt can extend them.
        reasoning: What an assistant thought first, where a row gives that apart from the text.
        echo: What an endpoint wants back with this message. See `core.echo`.
    """

    role: str
    content: tuple[Text | Image, ...]
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    ids: tuple[int, ...] = ()
    reasoning: str = field(default="", repr=False)
    echo: str = field(default="", compare=False, repr=False)

    def __post_init__(self) -> None:
        """Beside images, text has one form, so that equal messages compare as equal."""
        if len(self.content) > 1 and self.images:
            parts: list[Text | Image] = []
            for is_text, run in groupby(self.content, lambda part: isinstance(part, Text)):
                if not is_text:
                    parts += run
                elif text := "".join(part.text for part in run if isinstance(part, Text)):
                    parts.append(Text(text))
            object.__setattr__(self, "content", tuple(parts))

    @classmethod
    def of(cls, role: str, text: str) -> "Message":
        return cls(role, (Text(text),))

    @classmethod
    def from_dict(cls, turn: Mapping[str, Any]) -> "Message":
        """Undoes `as_dict`."""
        calls = tuple(
            ToolCall(call["function"]["name"], call["function"]["arguments"], call["id"])
            for call in turn.get("tool_calls", ())
        )
        content = turn["content"]
        return cls(
            turn["role"],
            tuple(map(_part_from, content)) if isinstance(content, list) else (Text(content),),
            calls,
            call_id=turn.get("tool_call_id", ""),
            reasoning=turn.get("reasoning_content", ""),
        )

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.content if isinstance(part, Text))

    @property
    def images(self) -> tuple[Image, ...]:
        return tuple(part for part in self.content if isinstance(part, Image))

    @property
    def key(self) -> str:
        """Its text, with each image's digest in its place. Whatever tells prompts apart uses it."""
        return self.text_with(lambda image: f" [image {image.digest}] ")

    def text_with(self, spell: Callable[[Image], str]) -> str:
        return "".join(p.text if isinstance(p, Text) else spell(p) for p in self.content)

    def with_text(self, text: str) -> "Message":
        """In place of its own. Unless that is only added to, its images come first."""
        if self.images and text.startswith(own := self.text):
            return replace(self, content=(*self.content, Text(text.removeprefix(own))), ids=())
        return replace(self, content=(*self.images, Text(text)), ids=())

    def as_dict(self, url_of: Callable[[Image], str] = Image.url) -> dict[str, Any]:
        """In the layout of OpenAI's chat API."""
        turn: dict[str, Any] = {"role": self.role, "content": self.text}
        if self.images:
            turn["content"] = [
                {"type": "text", "text": part.text}
                if isinstance(part, Text)
                else {"type": "image_url", "image_url": {"url": url_of(part)}}
                for part in self.content
            ]
        if self.reasoning:
            turn["reasoning_content"] = self.reasoning
        if self.calls:
            turn["tool_calls"] = [
                {
                    "id": c.id,
                    "type": "function",
                    "function": {"name": c.name, "arguments": c.arguments},
                }
                for c in self.calls
            ]
        return turn | ({"tool_call_id": self.call_id} if self.call_id else {})

    def in_words(self) -> str:
        """With its calls, for a person or for another prompt."""
        calls = (f"{call.name}({call.arguments})" for call in self.calls)
        return "\n".join(filter(None, [self.text.strip(), *calls]))


def _part_from(part: Mapping[str, Any]) -> Text | Image:
    return Text(part["text"]) if "text" in part else Image.from_url(part["image_url"]["url"])


def images_in(messages: Sequence[Message]) -> list[Image]:
    return [image for message in messages for image in message.images]


def as_dicts(messages: Sequence[Message]) -> list[dict[str, Any]]:
    return [message.as_dict() for message in messages]


def with_observation(messages: Sequence[Message], seen: Message) -> tuple[Message, ...]:
    """With an environment's first observation in the last message."""
    *earlier, last = with_addition(messages, seen.text)
    return (*earlier, replace(last, content=(*last.content, *seen.images)))


def with_recent_images(messages: Sequence[Message], own: Sequence[Image]) -> tuple[Message, ...]:
    """Of an episode, only the latest observations keep their images. The task's `own` stay."""

    def without_observed(message: Message) -> Message:
        parts = (p if isinstance(p, Text) or p in own else Text(GONE) for p in message.content)
        return replace(message, content=tuple(parts))

    showing = [place for place, message in enumerate(messages) if {*message.images} - {*own}]
    old = showing[:-RECENT_IMAGES]
    return tuple(without_observed(m) if i in old else m for i, m in enumerate(messages))


def with_addition(messages: Sequence[Message], *paragraphs: str) -> tuple[Message, ...]:
    """With more text in the last message."""
    *earlier, last = messages
    text = "\n\n".join(filter(None, [last.text, *paragraphs]))
    return (*earlier, Message(last.role, last.with_text(text).content, call_id=last.call_id))
