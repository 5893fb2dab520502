"""A function call as the answer: how tools are shown, and how a call is written and read.

The call is plain JSON on every model family, so it is trained, checked and constrained like any
other JSON answer. Tools that really run use the model's own format; see `engine/templates`.

A trained model depends on the wording here, so a change to it needs a new version of the reading.
"""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from etude.core.messages import Message, Text, ToolCall
from etude.core.task import Task
from etude.core.thinking import without_thinking

FIELD = "etude_tools"
"""A task's field: its tools, as in OpenAI's chat API. Only a task that has it is one of calls."""
INSTRUCTION = (
    'To call a function, reply {"name": ..., "arguments": {...}}, or a list of such calls. '
    "If none fits, answer in words. Functions (? means optional):"
)
MAX_DEPTH = 32
"""Of a schema."""
_DEFINITIONS = ("$defs", "definitions")
_DETAILS = ("format", "pattern", "minimum", "maximum", "minItems", "maxItems", "default")
_CALL_START = re.compile(r"""(?:\[\s*+)?\{\s*+["'](?:name|arguments)["']\s*+:""")
_TURN_MARK = re.compile(r"<(?=[|｜]|/?\w+_\w+>)")

Tool = dict[str, Any]
Call = dict[str, Any]
"""It has a `name` and an object of `arguments`, and nothing else."""


def is_call_task(task: Task) -> bool:
    """Whether a reply is judged by the calls that it makes."""
    return FIELD in task.fields


def wants_no_call(task: Task) -> bool:
    """Whether its answer is in words, as when no tool fits."""
    return is_call_task(task) and task.answer is not None and not calls_of(task.answer)


def as_tool(described: Any) -> Tool:
    """From OpenAI's layout, or a bare function as in its older one. Raises `ValueError`."""
    function = (described.get("function") or described) if isinstance(described, Mapping) else {}
    if not (isinstance(function, Mapping) and isinstance(function.get("name"), str)):
        raise ValueError("a tool must be a function with a name")
    function = dict(function)
    parameters = function.get("parameters") or {}
    if not isinstance(parameters, Mapping):
        raise ValueError(f"the parameters of {function['name']!r:.40} must be a JSON schema")
    is_by_name = all(isinstance(value, Mapping) for value in parameters.values())
    if parameters and is_by_name and "properties" not in parameters:
        function["parameters"] = {"type": "object", "properties": dict(parameters)}
    return {"type": "function", "function": function}


def with_tools(messages: Sequence[Message], tools: Sequence[Tool]) -> tuple[Message, ...]:
    """The chat as the model is shown it: the tools end the system message, earlier calls are plain
    JSON, and their results come from the user. Raises `ValueError` for a call or a schema that
    cannot be read."""
    turns = in_plain_turns(without_tools(messages))
    if not tools:
        return turns
    shown = _whole_characters("\n".join([INSTRUCTION, *map(_signature, tools)]))
    if turns and turns[0].role == "system":
        return (Message.of("system", f"{turns[0].text}\n\n{shown}".lstrip()), *turns[1:])
    return (Message.of("system", shown), *turns)


def without_tools(messages: Sequence[Message]) -> tuple[Message, ...]:
    """With the system message as it was before `with_tools`."""
    if not (messages and messages[0].role == "system" and INSTRUCTION in messages[0].text):
        return tuple(messages)
    own = messages[0].text.partition(INSTRUCTION)[0].removesuffix("\n\n")
    return (Message.of("system", own), *messages[1:]) if own else tuple(messages[1:])


def in_plain_turns(messages: Sequence[Message]) -> tuple[Message, ...]:
    """With only the roles that every chat template and endpoint takes."""
    turns: list[Message] = []
    follows_result = False
    for message in messages:
        text = message.text
        if message.role == "tool":  # An invisible break keeps a result from ending its turn.
            text = "<tool_response>" + _TURN_MARK.sub("<\u200b", text) + "</tool_response>"
        if follows_result and message.role in ("tool", "user"):
            images = (*turns[-1].images, *message.images)
            turns[-1] = Message("user", (*images, Text(f"{turns[-1].text}\n{text}")))
        elif message.role == "tool":
            turns.append(Message.of("user", text))
        elif message.calls:
            content = Message.of("assistant", as_answer(message.calls)).content
            turns.append(Message("assistant", content, reasoning=message.reasoning))
        else:
            turns.append(message)
        follows_result = message.role == "tool"
    return tuple(turns)


def as_answer(tool_calls: Sequence[ToolCall]) -> str:
    """One call as an object, and several as an array. Raises `ValueError`."""
    calls = []
    for call in tool_calls:
        try:
            calls.append({"name": call.name, "arguments": call.values()})
        except ValueError as error:
            raise ValueError(f"the call of {call.name!r:.40} cannot be read: {error}") from None
    return _json(calls[0] if len(calls) == 1 else calls)


def calls_of(answer: str) -> list[Call]:
    """Those of a text that is nothing but calls. An answer in words has none."""
    if _CALL_START.match(answer):
        with suppress(ValueError, RecursionError):
            return _checked(json.loads(answer))
    return []


def calls_in(text: str) -> list[Call]:
    """All that a reply makes, whatever words or marks surround them. Raises `ValueError` for
    something that begins like a call and is none."""
    calls: list[Call] = []
    end = 0
    while start := _CALL_START.search(text, end):
        try:
            value, end = _DECODER.raw_decode(text, start.start())
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        calls += _checked(value)
    return calls


def tool_calls_in(reply: str) -> list[ToolCall]:
    """For a client, with no ids yet. A reply with a call that cannot be read makes none."""
    try:
        # The strings in a call may hold the marks of thinking.
        calls = calls_in(reply if calls_of(reply) else without_thinking(reply))
        return [ToolCall(call["name"], _json(call["arguments"])) for call in calls]
    except (ValueError, RecursionError):
        return []


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook` that refuses what JSON parsers disagree on."""
    if len(value := dict(pairs)) < len(pairs):
        raise ValueError("a key occurs twice")
    return value


_DECODER = json.JSONDecoder(object_pairs_hook=unique_keys)


def _checked(value: Any) -> list[Call]:
    calls = value if isinstance(value, list) else [value]
    for call in calls:
        has_keys = isinstance(call, dict) and call.keys() == {"name", "arguments"}
        if not (has_keys and isinstance(call["name"], str) and isinstance(call["arguments"], dict)):
            raise ValueError("a call has a name and an object of arguments, and nothing else")
    return calls


def _json(value: Any) -> str:
    return _whole_characters(json.dumps(value, ensure_ascii=False, allow_nan=False))


def _whole_characters(text: str) -> str:
    """A JSON escape can spell half a surrogate pair, which would crash the tokenizer."""
    return text.encode(errors="replace").decode()


def _signature(tool: Tool) -> str:
    """As in `weather(city: string (Where), unit?: "C"|"F"): Tells the weather.` It takes far fewer
    tokens than the schema. A definition follows once, however often it is referred to."""
    function = tool["function"]
    schema = _object(function.get("parameters"))
    line = f"{_words(function['name'])}({_members(schema, 0)})"
    if description := _words(function.get("description")):
        line += f": {description}"
    for keyword in _DEFINITIONS:
        for name, definition in _object(schema.get(keyword)).items():
            line += f"\n  {_words(name)} = {_described(definition, 1)}"
    return line


def _members(schema: Mapping[str, Any], depth: int) -> str:
    required = _array(schema.get("required"))
    return ", ".join(
        f"{_words(name)}{'' if name in required else '?'}: {_described(member, depth + 1)}"
        for name, member in _object(schema.get("properties")).items()
    )


def _described(schema: Any, depth: int) -> str:
    if depth > MAX_DEPTH:
        raise ValueError(f"a tool's parameters are nested more than {MAX_DEPTH} deep")
    schema = _object(schema)
    notes = [_words(schema.get("description"))]
    notes += [f"{name} {_json(schema[name])}" for name in _DETAILS if schema.get(name) is not None]
    note = "; ".join(filter(None, notes))
    return _type(schema, depth) + (f" ({note})" if note else "")


def _type(schema: Mapping[str, Any], depth: int) -> str:
    if "$ref" in schema:
        return _words(schema["$ref"]).rpartition("/")[2]
    if values := [schema["const"]] if "const" in schema else _array(schema.get("enum")):
        return "|".join(map(_json, values))
    for keyword, sign in (("anyOf", "|"), ("oneOf", "|"), ("allOf", "&")):
        if parts := _array(schema.get(keyword)):
            return sign.join(_described(part, depth + 1) for part in parts)
    names = [_words(name) for name in _array(schema.get("type")) or [schema.get("type") or "any"]]
    nullable = "|null" if "null" in names else ""
    if schema.get("properties"):
        return f"{{{_members(schema, depth)}}}{nullable}"
    if schema.get("items"):
        return f"[{_described(schema['items'], depth + 1)}]{nullable}"
    return "|".join(names)


def _object(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _array(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else []


def _words(value: Any) -> str:
    """On one line, so that a description cannot pass for another function."""
    return " ".join(str(value or "").split())
