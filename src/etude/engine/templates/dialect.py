"""How one model is shown tools and their results, and how its calls are read."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from etude.core.errors import InputError
from etude.core.messages import Message, ToolSpec
from etude.engine.templates.call_formats import FORMATS, PLAIN, CallFormat

Turns = list[dict[str, Any]]
Template = Callable[..., str]
"""Renders turns, and takes `tools` by keyword."""

INSTRUCTION = (
    "You can call these tools:\n<tools>{}</tools>\nTo call one, write "
    '<tool_call>{{"name": "NAME", "arguments": {{"KEY": "VALUE"}}}}</tool_call> and stop. '
    "You will get its result. When you can answer, answer with no call."
)
RESULT = ("<tool_response>", "</tool_response>")

_VALUES = {"city": "Oslo"}
_TOOL = ToolSpec(
    "forecast",
    "Tells the weather.",
    {"type": "object", "properties": {"city": {"type": "string", "description": "Where."}}},
)


@dataclass(frozen=True)
class Dialect:
    """Where the template has no format that etude reads, tools go into the system prompt, calls
    are tagged JSON, and results come from the user."""

    calls: CallFormat = PLAIN
    name: str = ""
    """Of the template's own format, if that is used."""

    def turns(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], text: Callable[[Message], str]
    ) -> tuple[Turns, dict[str, Any]]:
        """The template's messages and further arguments. Calls stay in the text of their
        message, so that the template cannot respell what the model wrote."""
        turns: Turns = []
        names: dict[str, str] = {}
        for index, message in enumerate(messages):
            names |= {call.id: call.name for call in message.calls}
            follows_result = index > 0 and messages[index - 1].role == "tool"
            if message.role == "user" and follows_result:  # Many templates refuse it there.
                turns[-1]["content"] += "\n" + text(message)
            elif message.role != "tool":
                turns.append({"role": message.role, "content": text(message)})
            elif self.name:
                turns.append(_result(text(message), names.get(message.call_id, ""), index))
            elif follows_result:
                turns[-1]["content"] += "\n" + text(message).join(RESULT)
            else:
                turns.append({"role": "user", "content": text(message).join(RESULT)})
        described = [tool.as_dict() for tool in tools]
        if self.name or not tools:
            return turns, {"tools": described} if tools else {}
        listed = json.dumps([tool["function"] for tool in described], ensure_ascii=False)
        own = [turns.pop(0)["content"]] if turns[0]["role"] == "system" else []
        system = "\n\n".join([*own, INSTRUCTION.format(listed)])
        return [{"role": "system", "content": system}, *turns], {}


def _result(text: str, name: str, index: int) -> dict[str, Any]:
    return {"role": "tool", "content": text, "name": name, "tool_call_id": f"call{index:05d}"}


def find_dialect(template: Template) -> Dialect:
    """By how the template writes a call or, if it writes none, by the mark that it asks for."""

    def rendered(*turns: dict[str, Any]) -> str:
        with suppress(InputError):
            text = template([{"role": "user", "content": "Hi"}, *turns], tools=[_TOOL.as_dict()])
            return _squeezed(text)
        return ""

    function = {"name": _TOOL.name, "arguments": _VALUES}
    call = {"id": "call00002", "type": "function", "function": function}
    result = _result("Sleet", _TOOL.name, 2)
    written = rendered({"role": "assistant", "content": "", "tool_calls": [call]}, result)
    carried = rendered({"role": "assistant", "content": "Verbatim"}, result)
    if not all(word in carried for word in (_squeezed(_TOOL.description), "Verbatim", "Sleet")):
        return Dialect()
    for name, calls in FORMATS.items():
        if _VALUES["city"] in written:
            sample = calls.opener + calls.write_body(_TOOL.name, _VALUES) + calls.closer
            if _squeezed(sample) in written:
                return Dialect(calls, name)
        elif calls.opener and calls.opener in carried:
            return Dialect(calls, name)
    return Dialect()


def _squeezed(text: str) -> str:
    return re.sub(r"""[\s"']""", "", text)
