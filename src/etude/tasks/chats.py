"""From a cell's value to chat messages, in OpenAI's, ShareGPT's or Anthropic's layout."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from etude.core.images import Image
from etude.core.messages import Message, Text, ToolCall
from etude.core.task import column_key as key
from etude.tasks.cells import as_indented, as_list, as_plain, as_text, is_empty

ROLES = ("system", "user", "assistant", "tool")
_OTHER_NAMES = {
    "developer": "system",
    **dict.fromkeys(("human", "prompter"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "ai", "model"), "assistant"),
    **dict.fromkeys(("function_call", "tool_call"), "assistant"),
    **dict.fromkeys(("observation", "function", "function_response", "tool_response"), "tool"),
    **dict.fromkeys(("ipython", "environment", "tool_result"), "tool"),
}
_REASONING = ("reasoning_content", "reasoning", "thinking", "thought")
_CONTENTS = {"content", "value", "tool_calls", "function_call"}
_MESSAGE_KEYS = {"role", "from", "weight", *_CONTENTS, *_REASONING}
_CHAT = re.compile(
    r"""\s*\[\s*\{\s*["'](?:role|content|from["']: ?["'](?:human|gpt|system|user))["']"""
)
_TRANSCRIPT = re.compile(r"(?s)\s*Human:.*?\n\nAssistant: *\S")

ToText = Callable[[Any], str]
ToImage = Callable[[Any], Image | None]
"""From where a part says that its image is, which is None if it only stands for one."""


def _no_image(source: Any) -> None:
    raise ValueError("a message has an image, and only a prompt may")


def as_messages(
    value: Any, to_text: ToText = as_indented, to_image: ToImage = _no_image
) -> list[Message]:
    """From text, or from a chat in any form that `as_chat` knows."""
    if (chat := as_chat(value)) is not None:
        return [_message(item, to_text, to_image) for item in chat]
    if isinstance(value, str) and _CHAT.match(value):
        raise ValueError("the chat messages are not valid JSON")
    return [Message.of("user", text)] if (text := to_text(value)) else []


def last_turn(value: Any) -> Any:
    """The text of an answer or a reply that is given as chat messages. Any other value stays."""
    last = (as_chat(value) or [None])[-1]
    if isinstance(last, Mapping) and role_of(last) == "assistant":
        return _message(last, as_indented, _no_image).text
    return value


def as_chat(value: Any) -> Sequence[Any] | None:
    """From a list of messages, that as JSON text, one message, or a `Human:` transcript."""
    if isinstance(value, str):
        if _TRANSCRIPT.match(value):
            _, *parts = re.split(r"(?:\A\s*|\n\n)(Human|Assistant):", value)
            turns = zip(parts[::2], parts[1::2], strict=True)
            return [{"role": role, "content": text} for role, text in turns]
        if not _CHAT.match(value):
            return None
        value = as_list(value)
    value = as_plain(value)
    if isinstance(value, Mapping):
        is_message = value.keys() <= _MESSAGE_KEYS and value.keys() & _CONTENTS
        return [value] if is_message and role_of(value) in ROLES else None
    is_chat = isinstance(value, list | tuple) and any(isinstance(item, Mapping) for item in value)
    return value if is_chat else None


def role_of(item: Mapping[str, Any]) -> str:
    role = _given_role(item)
    return _OTHER_NAMES.get(role, role)


def _given_role(item: Mapping[str, Any]) -> str:
    return key(str(_either(item, "role", "from")))


def _either(item: Mapping[str, Any], name: str, other: str) -> Any:
    """A unified schema gives a message both, and one is null."""
    return item.get(other) if item.get(name) is None else item[name]


def _message(item: Any, to_text: ToText, to_image: ToImage) -> Message:
    if not isinstance(item, Mapping) or not (item.keys() & _CONTENTS or item.keys() & _REASONING):
        raise ValueError("a chat message needs a role and content")
    role, content = role_of(item), as_plain(_either(item, "content", "value"))
    if role not in ROLES:
        raise ValueError(f"a message's role must be one of {', '.join(ROLES)}, not {role!r:.30}")
    for name in ("image", "images", "audio"):
        if not is_empty(item.get(name)):
            raise ValueError(f"a message has {name!r}. etude reads text, and images as parts")
    if isinstance(content, list) and any(map(is_image_part, content)):
        if role != "user":
            raise ValueError(f"a message of the role {role} has an image, and only a user's may")
        return Message(role, tuple(filter(None, (_part(p, to_image) for p in content))))
    calls = [*_calls(item.get("tool_calls")), *_calls(item.get("function_call"))]
    reasoning = next(filter(None, (as_reasoning(item.get(name)) for name in _REASONING)), "")
    if _given_role(item) in ("function_call", "tool_call"):
        calls, content = calls + _calls(content), ""
    elif isinstance(content, list):
        content, thought = _text_and_reasoning(content)
        reasoning = reasoning or thought
    return Message(
        role,
        (Text(to_text(content)),),
        tuple(calls),
        call_id=as_text(item.get("tool_call_id")),
        reasoning=reasoning if role == "assistant" else "",
    )


def is_image_part(part: Any) -> bool:
    return isinstance(part, Mapping) and part.get("type") in ("image", "image_url", "input_image")


def has_image_part(turn: Any) -> bool:
    content = as_plain(turn.get("content")) if isinstance(turn, Mapping) else None
    return isinstance(content, list) and any(map(is_image_part, content))


def source_of(part: Mapping[str, Any]) -> Any:
    """Where an image part has its image, in the layout of OpenAI, transformers or Anthropic."""
    if isinstance(source := part.get("source"), Mapping):
        return source.get("url") or f"data:;base64,{source.get('data')}"
    given = (part.get(name) for name in ("image_url", "image", "url", "path"))
    return next((each for each in given if each is not None), None)


def _part(part: Any, to_image: ToImage) -> Text | Image | None:
    if is_image_part(part):
        return to_image(source_of(part))
    return Text(_text_and_reasoning([part])[0])


def as_reasoning(value: Any) -> str:
    """From text, or from a list of steps or of parts."""
    value = as_plain(value)
    if isinstance(value, list):
        return "\n".join(filter(None, map(as_reasoning, value)))
    if isinstance(value, Mapping):
        texts = (as_reasoning(value.get(name)) for name in (*_REASONING, "text", "content"))
        return next(filter(None, texts), "")
    return as_text(value) if isinstance(value, str) else ""


def _text_and_reasoning(parts: Sequence[Any]) -> tuple[str, str]:
    texts, thoughts = [], []
    for part in parts:
        if isinstance(part, str):
            texts.append(part)
            continue
        if not isinstance(part, Mapping):
            raise ValueError("each part of a message's content must be an object with its text")
        kind = str(part.get("type") or next(iter(part), ""))
        if kind in (*_REASONING, "reasoning_text"):
            thoughts.append(part)
        elif isinstance(part.get("text"), str) and not kind.startswith(("image", "audio", "video")):
            texts.append(part["text"])
        else:
            raise ValueError(f"a message has a part {kind!r:.30}, and etude reads text and images")
    return "".join(texts), as_reasoning(thoughts)


def _calls(value: Any) -> list[ToolCall]:
    """One or several, also as JSON text."""
    if is_empty(value):
        return []
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except ValueError:
            raise ValueError("a tool call is not valid JSON") from None
    value = as_plain(value)
    return list(map(_call, value if isinstance(value, list | tuple) else [value]))


def _call(item: Any) -> ToolCall:
    """In OpenAI's layout, or transformers', whose arguments are an object."""
    function = (item.get("function") or item) if isinstance(item, Mapping) else None
    if not (isinstance(function, Mapping) and isinstance(function.get("name"), str)):
        raise ValueError("a tool call needs a name and arguments")
    return ToolCall(function["name"], as_text(function.get("arguments")), as_text(item.get("id")))


def with_question(chat: list[Message]) -> list[Message]:
    """OpenAI's evals often ask in a closing system message, which chat templates do not expect."""
    if chat and chat[-1].role == "system":
        return [*chat[:-1], Message("user", chat[-1].content)]
    return chat


def working_in(chat: Sequence[Message]) -> Sequence[Message]:
    """The calls and results with which a chat ends. They are work on the task, not part of it."""
    pairs = enumerate(zip([None, *chat], chat, strict=False))
    asked = [i for i, (last, m) in pairs if m.role == "user" and not (last and last.role == "tool")]
    rest = chat[asked[-1] + 1 :] if asked else []
    return rest if any(message.role == "tool" for message in rest) else []
