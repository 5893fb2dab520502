"""From a cell's value to text, messages or answers."""

import json
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from etude.core.messages import Message, Text, ToolCall
from etude.core.text import spelled_list

ROLES = ("system", "user", "assistant", "tool")
_CHAT = re.compile(
    r"""\s*\[\s*\{\s*["'](?:role|content|from["']: ?["'](?:human|gpt|system|user))["']"""
)
_TRANSCRIPT = re.compile(r"(?s)\s*Human:.*?\n\nAssistant: *\S")
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)")
_COMMA_NUMBER = re.compile(r"[-−]?(?:\d{1,3}(?:[. \u00a0\u202f]\d{3})+|\d+)(?:,\d+)?")
_POINT_NUMBER = re.compile(r"[-−]?(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d+)?")


def as_text(value: Any) -> str:
    """Empty for a missing value. Raises `ValueError` for one that is not text."""
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars.
        value = value.tolist()
    if isinstance(value, str):
        if value.isascii():
            return value.strip()
        value.encode()  # Half a surrogate pair, from a JSON escape, would crash the tokenizer.
        return unicodedata.normalize("NFC", value).replace("\u00a0", " ").strip()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else f"{value:.15g}"
    if isinstance(value, bool | list | tuple | dict):
        return as_text(json.dumps(value, ensure_ascii=False, default=str))
    return str(value)


def as_messages(value: Any) -> list[Message]:
    """From text, or from a chat in any form that `_as_chat` knows."""
    if (chat := _as_chat(value)) is not None:
        return [_message(item) for item in chat]
    if isinstance(value, str) and _CHAT.match(value):
        raise ValueError("the chat messages are not valid JSON")
    return [Message.of("user", text)] if (text := as_text(value)) else []


def last_turn(value: Any) -> Any:
    """The text of an answer or a reply that is given as chat messages. Any other value stays."""
    last = (_as_chat(value) or [None])[-1]
    return (
        _message(last).text if isinstance(last, Mapping) and _role(last) == "assistant" else value
    )


def _as_chat(value: Any) -> Sequence[Any] | None:
    """From a list of messages, that as JSON text, one message, or a `Human:` transcript."""
    if isinstance(value, str) and _TRANSCRIPT.match(value):
        _, *parts = re.split(r"(?:\A\s*|\n\n)(Human|Assistant):", value)
        return [
            {"role": r, "content": text} for r, text in zip(parts[::2], parts[1::2], strict=True)
        ]
    if isinstance(value, str) and _CHAT.match(value):
        value = spelled_list(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping) and value.keys() in ({"role", "content"}, {"from", "value"}):
        return [value] if _role(value) in ROLES else None
    is_chat = isinstance(value, list | tuple) and any(isinstance(item, Mapping) for item in value)
    return value if is_chat else None


def _role(item: Mapping[str, Any]) -> str:
    role = str(item.get("role", item.get("from"))).strip().lower()
    return {"human": "user", "gpt": "assistant"}.get(role, role)


def _message(item: Any) -> Message:
    if not isinstance(item, Mapping) or not item.keys() & {"content", "value", "tool_calls"}:
        raise ValueError("a chat message needs a role and content")
    role, content = _role(item), item.get("content", item.get("value"))
    if role not in ROLES:
        raise ValueError(f"a message's role must be one of {', '.join(ROLES)}, not {role!r:.30}")
    if isinstance(content, list):
        if not all(isinstance(p, Mapping) and isinstance(p.get("text"), str) for p in content):
            raise ValueError("a message may hold only text")
        content = "".join(part["text"] for part in content)
    calls: Any = item.get("tool_calls")
    calls = map(_call, calls.tolist() if hasattr(calls, "tolist") else calls or ())
    return Message(role, (Text(as_text(content)),), tuple(calls), as_text(item.get("tool_call_id")))


def _call(item: Any) -> ToolCall:
    """In OpenAI's layout, or transformers', whose arguments are an object."""
    function = item.get("function", item) if isinstance(item, Mapping) else None
    if not (isinstance(function, Mapping) and isinstance(function.get("name"), str)):
        raise ValueError("a tool call needs a name and arguments")
    return ToolCall(function["name"], as_text(function.get("arguments")), as_text(item.get("id")))


def working_in(chat: Sequence[Message]) -> Sequence[Message]:
    """The calls and results with which a chat ends. They are work on the task, not part of it."""
    pairs = enumerate(zip([None, *chat], chat, strict=False))
    asked = [i for i, (last, m) in pairs if m.role == "user" and not (last and last.role == "tool")]
    rest = chat[asked[-1] + 1 :] if asked else []
    return rest if any(message.role == "tool" for message in rest) else []


def as_answers(value: Any, *, several: bool, separator: str | None = None) -> list[str]:
    """With `several`, a list holds accepted answers. Without, it is one answer, in JSON."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if several and isinstance(value, Mapping) and isinstance(value.get("text"), list):
        value = value["text"]  # SQuAD's layout.
    if separator and isinstance(value, str):
        values = value.split(separator)
    else:
        values = list(value) if several and isinstance(value, list | tuple) else [value]
    answers = [text for text in map(as_text, values) if text]
    for answer in answers:
        if _SPREADSHEET_ERROR.fullmatch(answer):
            raise ValueError(f"the answer is the spreadsheet error {answer}")
    return answers


def uses_decimal_commas(answers: Sequence[str]) -> bool:
    """Whether all are numbers like 1.234,5, and at least one cannot be read any other way."""
    return all(map(_COMMA_NUMBER.fullmatch, answers)) and any(
        "," in answer and not _POINT_NUMBER.fullmatch(answer) for answer in answers
    )


def with_decimal_point(answer: str) -> str:
    return re.sub(r"[.\s]", "", answer).replace(",", ".")
