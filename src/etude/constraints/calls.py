"""The format of calls: `{"name": ..., "arguments": {...}}`, or an array of those."""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from etude.constraints.base import AnswerFormat, Messages, Tools
from etude.constraints.json_format import JsonFormat, described
from etude.constraints.json_types import dumps
from etude.constraints.lark import literal
from etude.constraints.schema import Schema, read_schema, schema_text
from etude.constraints.spans import SpanField
from etude.core.calls import FIELD
from etude.core.constraint import Constraint
from etude.core.errors import InputError
from etude.core.messages import ToolSpec
from etude.core.task import Task
from etude.core.text import excerpt

Signatures = tuple[tuple[str, str], ...]
"""The name of each tool, and the schema of its arguments as text."""


@dataclass(frozen=True)
class CallFormat(AnswerFormat):
    """Calls of the tools that come with each task or request. A tool whose schema cannot be
    enforced may be called with any object, as at OpenAI without `strict`.

    Attributes:
        usual_tools: For a task that brings none: those that all the training tasks had.
    """

    usual_tools: Signatures = ()
    spans: tuple[SpanField, ...] = ()
    parallel: bool = False
    or_prose: bool = False

    kind = "calls"

    def __post_init__(self) -> None:
        self.as_json(())

    @property
    def description(self) -> str:
        calls = "calls of the tools" if self.parallel else "a call of one of the tools"
        return calls + described(self.spans) + (", or prose" if self.or_prose else "")

    def as_json(self, tools: Tools) -> JsonFormat | None:
        """None if there is no tool to call."""
        offered = signatures_of(tools) or self.usual_tools
        if not offered:
            return None
        enforced = tuple(
            (name, '{"type": "object"}' if fault_of_tool(name, schema) else schema)
            for name, schema in offered
        )
        return _json_format(enforced, _own(self.spans, offered), self.parallel, self.or_prose)

    def constraint_for(self, messages: Messages, tools: Tools = ()) -> Constraint | None:
        calls = self.as_json(tools)
        return calls.constraint_for(messages) if calls else None

    def canonical(self, answer: str, messages: Messages, tools: Tools = ()) -> str:
        calls = self.as_json(tools)
        return calls.canonical(answer, messages) if calls else answer


def for_tools(
    tools: Tools,
    name: str | None = None,
    *,
    parallel: bool = False,
    learned: AnswerFormat | None = None,
) -> JsonFormat:
    """For a forced `tool_choice`: a call of `name`, or of any tool. `learned` is the format of the
    run that answers, whose spans are kept. Refuses a schema that cannot be enforced."""
    offered = signatures_of([tool for tool in tools if name in (None, tool.name)])
    if not offered:
        wanted = "a call" if name is None else f"a call of {excerpt(name)}"
        raise InputError(f"tool_choice asks for {wanted}, but no such tool is given.")
    for signature in offered:
        if fault := fault_of_tool(*signature):
            raise InputError(fault)
    spans = _own(learned.spans, offered) if isinstance(learned, CallFormat) else ()
    return _json_format(offered, spans, parallel, False)


def turn_constraint(tools: Tools, opener: str, closer: str, most: int) -> Constraint | None:
    """For an agent's turn: any text, and then up to `most` calls between these marks, each of which
    fits its tool. None if the tools are too much for a grammar."""
    try:
        call = CallFormat().constraint_for((), tools)
    except InputError:
        return None
    if call is None:
        return None
    start, _, rules = call.grammar.partition("\n")
    lines = [
        f"start: WORDS | opening call (GAP? {literal(opener)} call){{0,{most - 1}}}",
        f"opening[lazy]: /(?s:.*)/ {literal(opener)}",
        f"call: GAP? {start.removeprefix('start: ')} GAP? {literal(closer)}",
        "WORDS: /(?s:.+)/",
        r"GAP: /[ \n]/",
    ]
    return Constraint("\n".join([*lines, rules]))


def tools_of(task: Task) -> tuple[ToolSpec, ...]:
    functions = (tool["function"] for tool in task.fields.get(FIELD) or ())
    return tuple(
        ToolSpec(own["name"], own.get("description") or "", own.get("parameters") or {})
        for own in functions
    )


def signatures_of(tools: Tools) -> Signatures:
    """A tool with no parameters takes no arguments."""
    return tuple(
        (tool.name, schema_text({"type": "object", **(tool.parameters or {"properties": {}})}))
        for tool in tools
    )


@lru_cache(maxsize=4096)
def fault_of_tool(name: str, schema: str) -> str | None:
    """Why its arguments cannot be held to their schema."""
    try:
        read_schema(schema)
        if json.loads(schema)["type"] != "object":
            raise InputError("The 'type' of its parameters must be 'object'.")
    except InputError as error:
        return f"Tool {excerpt(name)}: {error}"
    return None


def _own(spans: tuple[SpanField, ...], tools: Signatures) -> tuple[SpanField, ...]:
    """A path begins with the tool's name, which is its call's tag."""
    starts = {(name,) for name, _ in tools}
    return tuple(field for field in spans if field.path[:1] in starts)


@lru_cache(maxsize=256)
def _json_format(
    tools: Signatures, spans: tuple[SpanField, ...], parallel: bool, or_prose: bool
) -> JsonFormat:
    place = "#/$defs/call" if parallel else "#"
    calls = []
    for number, (name, parameters) in enumerate(tools):
        arguments = _moved(json.loads(parameters), f"{place}/anyOf/{number}/properties/arguments")
        for keyword in ("$id", "id", "$schema"):
            arguments.pop(keyword, None)
        calls.append(
            {
                "type": "object",
                "properties": {"name": {"type": "string", "const": name}, "arguments": arguments},
                "required": ["name", "arguments"],
                "additionalProperties": False,
            }
        )
    schema: Schema = {"anyOf": calls}
    if parallel:
        several = {"type": "array", "items": {"$ref": place}, "minItems": 1}
        schema = {"$defs": {"call": schema}, "anyOf": [{"$ref": place}, several]}
    return JsonFormat(dumps(schema), spans, or_prose)


def _moved(part: Any, place: str) -> Any:
    """A schema, with its references as they must be once it stands at `place` in another."""
    if isinstance(part, list):
        return [_moved(item, place) for item in part]
    if not isinstance(part, dict):
        return part
    moved = {key: _moved(held, place) for key, held in part.items()}
    if isinstance(part.get("$ref"), str):
        moved["$ref"] = place + part["$ref"].removeprefix("#")
    return moved
