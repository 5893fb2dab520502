"""A conversation and its tools, in a form that an endpoint takes."""

import hashlib
import json
import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from etude.core.echo import with_echo
from etude.core.images import Image
from etude.core.messages import Message, ToolCall
from etude.core.sampling import Completion, Request

LONGEST_NAME = 64
_NOT_IN_NAME = re.compile(r"[^A-Za-z0-9_-]")
LONGEST_SIDE = 2048
_STANDARD = {"role", "content", "tool_calls", "tool_call_id", "id", "type", "function"}
SIGNATURE, REASONING = "thought_signature", "reasoning_content"
"""What an endpoint may demand of turns that its model never wrote, such as a task's own."""
FIELD_OF = {SIGNATURE: "extra_content", REASONING: REASONING}
UNSIGNED = {"google": {SIGNATURE: "skip_thought_signature_validator"}}
"""Gemini's stand-in for the signature of such a call."""


class ToolNames:
    """MCP, Python and task files allow names such as `files.read`, and OpenAI's API does not. So a
    tool has another name on the wire, and its own everywhere else."""

    def __init__(self, request: Request) -> None:
        called = (call.name for message in request.messages for call in message.calls)
        names = dict.fromkeys([*(tool.name for tool in request.tools), *filter(None, called)])
        self._sent: dict[str, str] = {}
        self._own: dict[str, str] = {}
        for name in names:
            sent = _NOT_IN_NAME.sub("_", name)[:LONGEST_NAME]
            if sent != name and (sent in names or sent in self._own):
                mark = hashlib.blake2b(name.encode(errors="replace"), digest_size=4).hexdigest()
                sent = f"{sent[: LONGEST_NAME - len(mark) - 1]}_{mark}"
            self._sent[name], self._own[sent] = sent, name

    def sent(self, name: str) -> str:
        return self._sent.get(name, name)

    def restored(self, made: Completion) -> Completion:
        calls = (replace(call, name=self._own.get(call.name, call.name)) for call in made.calls)
        return replace(made, calls=tuple(calls))


def tools_of(request: Request) -> list[dict[str, Any]]:
    names = ToolNames(request)
    return [replace(tool, name=names.sent(tool.name)).as_dict() for tool in request.tools]


def turns_of(
    request: Request, refused: Collection[str], demanded: Collection[str]
) -> list[dict[str, Any]]:
    """Without the `refused` fields of its own, and with stand-ins for the `demanded` ones."""
    names = ToolNames(request)
    turns = [
        with_echo(_mended(each, names).as_dict(_url_of), each.echo) for each in request.messages
    ]
    for turn in turns:
        calls = turn.get("tool_calls", [])
        if REASONING in demanded and turn["role"] == "assistant":
            turn.setdefault(REASONING, "")
        if SIGNATURE in demanded and calls:
            calls[0].setdefault(FIELD_OF[SIGNATURE], UNSIGNED)  # Only a turn's first is signed.
        for part in (turn, *calls):
            for name in refused:
                part.pop(name, None)
    return turns


def _url_of(image: Image) -> str:
    """Endpoints take few formats and ignore a photograph's rotation, and need not learn where it
    was taken."""
    return image.scaled_url(LONGEST_SIDE, quality=95)


def own_fields(turns: list[dict[str, Any]]) -> set[str]:
    """The names in them that are not those of OpenAI's API."""
    parts = (part for turn in turns for part in (turn, *turn.get("tool_calls", ())))
    return {name for part in parts for name in part} - _STANDARD


def _mended(message: Message, names: ToolNames) -> Message:
    """Many servers parse the calls in the history, and refuse all of it for a malformed one."""

    def mended(call: ToolCall) -> ToolCall:
        name = names.sent(call.name) or "unknown"
        try:
            return replace(call, name=name, arguments=json.dumps(call.values(), ensure_ascii=False))
        except ValueError:
            return replace(call, name=name, arguments="{}")

    return replace(message, calls=tuple(map(mended, message.calls)))
