"""The ways in which families of models write a tool call."""

import ast
import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from etude.core.messages import ToolCall, ToolSpec

Calls = list[tuple[str, Any]]
"""Names and arguments."""
IsText = Callable[[str, str], bool]
"""Whether a tool's parameter takes text. Markup does not tell the text 7 from the number."""

_BARE = re.compile(r'(?s)(<\|python_tag\|>)?\s*\{\s*"(name|type)".*"(parameters|arguments)"')
_json = partial(json.dumps, ensure_ascii=False)
_DECODER = json.JSONDecoder(strict=False)  # Models put real line breaks into code.


@dataclass(frozen=True)
class CallFormat:
    """A tool-call parser, and the writer of the same format."""

    opener: str
    """With none, a call is the whole reply."""
    closer: str
    read_body: Callable[[str, IsText], Calls]
    write_body: Callable[[str, Mapping[str, Any]], str]

    @property
    def is_tagged_json(self) -> bool:
        return self.read_body is _read_json and bool(self.opener and self.closer)

    def read(self, text: str, tools: Sequence[ToolSpec]) -> tuple[str, list[ToolCall]]:
        """The text beside the calls, and the calls."""
        if self.opener:
            prose, *parts = text.split(self.opener)
        elif _BARE.match(text.lstrip()):
            prose, parts = "", [text.strip().removeprefix("<|python_tag|>")]
        else:
            return text, []

        properties = {tool.name: tool.parameters.get("properties", {}) for tool in tools}

        def is_text(tool: str, name: str) -> bool:
            schema = properties.get(tool, {}).get(name, {})
            return any("string" in s.get("type", "") for s in [schema, *schema.get("anyOf", ())])

        calls = []
        for part in parts:
            body, _, after = part.partition(self.closer) if self.closer else (part, "", "")
            prose += after
            try:
                found = self.read_body(body.strip(), is_text)
                calls += [ToolCall(name, _json(values)) for name, values in found]
            except (
                ValueError,
                SyntaxError,
                TypeError,
                AttributeError,
                RecursionError,
                MemoryError,
            ) as error:
                calls.append(ToolCall("", body.strip(), problem=str(error)[:200]))
        return prose.strip() if parts else prose, calls

    def write(self, call: ToolCall) -> str:
        try:
            body = self.write_body(call.name, call.values())
        except ValueError:
            body = call.arguments
        return self.opener + body + self.closer


def _read_json(body: str, is_text: IsText) -> Calls:
    """One object or a list of them."""
    found, calls = _DECODER.decode(body), []
    for call in found if isinstance(found, list) else [found]:
        if not (isinstance(call, dict) and isinstance(call.get("name"), str) and call["name"]):
            raise ValueError('it must be an object with "name" and "arguments"')
        values = call.get("arguments", call.get("parameters")) or {}
        calls.append((call["name"], _DECODER.decode(values) if isinstance(values, str) else values))
    return calls


def _write_json(layout: str, key: str = "arguments") -> Callable[[str, Mapping[str, Any]], str]:
    return lambda name, values: layout.format(_json({"name": name, key: values}))


def _read_name_and_json(body: str, is_text: IsText) -> Calls:
    if body.startswith("["):
        return _read_json(body, is_text)
    name, _, values = body.partition("[ARGS]")
    return [(name.partition("[CALL_ID]")[0].strip(), _DECODER.decode(values))]


def _value(text: str) -> Any:
    for parse in (_DECODER.decode, ast.literal_eval):
        with suppress(ValueError, SyntaxError):
            return parse(text)
    return text


def _read_markup(head: str, opener: str, pair: str) -> Callable[[str, IsText], Calls]:
    def read(body: str, is_text: IsText) -> Calls:
        if not (named := re.match(head, body)):
            raise ValueError("it names no tool")
        values = {}
        for part in body.split(opener)[1:]:
            if not (found := re.match(pair, part, re.S)):
                raise ValueError("one of its arguments is not closed")
            name, text = found[1].strip(), found[2]
            values[name] = text if is_text(named[1], name) else _value(text)
        return [(named[1], values)]

    return read


def _write_markup(whole: str, pair: str) -> Callable[[str, Mapping[str, Any]], str]:
    def write(name: str, values: Mapping[str, Any]) -> str:
        texts = ((k, v if isinstance(v, str) else _json(v)) for k, v in values.items())
        return whole.format(name, "".join(pair.format(*item) for item in texts))

    return write


def _read_python(body: str, is_text: IsText) -> Calls:
    """It is parsed and never run: arguments are literals."""
    nodes = [line.value for line in ast.parse(body).body if isinstance(line, ast.Expr)]
    calls = [call for n in nodes for call in (n.elts if isinstance(n, ast.List) else [n])]
    found: Calls = []
    for call in calls:
        if not isinstance(call, ast.Call) or call.args:
            raise ValueError("it must be like name(argument=value)")
        found.append((ast.unparse(call.func), {k.arg: _literal(k.value) for k in call.keywords}))
    return found


def _literal(node: ast.expr) -> Any:
    if isinstance(node, ast.Name):
        return json.loads(node.id)
    try:
        return ast.literal_eval(node)
    except ValueError:
        raise ValueError("its arguments must be plain values") from None


def _write_python(layout: str) -> Callable[[str, Mapping[str, Any]], str]:
    def write(name: str, values: Mapping[str, Any]) -> str:
        texts = (f"{k}={_json(v) if isinstance(v, str) else repr(v)}" for k, v in values.items())
        return layout.format(f"{name}({', '.join(texts)})")

    return write


_TAGS = ("<tool_call>", "</tool_call>")
PLAIN = CallFormat(*_TAGS, _read_json, _write_json("{}"))
FORMATS = {
    "tagged JSON": CallFormat(*_TAGS, _read_json, _write_json("\n{}\n")),
    "function tags": CallFormat(
        *_TAGS,
        _read_markup(r"<function=([^>\n]+)>", "<parameter=", r"([^>\n]+)>\n?(.*?)\n?</parameter>"),
        _write_markup("\n<function={}>\n{}</function>\n", "<parameter={}>\n{}\n</parameter>\n"),
    ),
    "argument tags": CallFormat(
        *_TAGS,
        _read_markup(
            r"([\w.-]+)", "<arg_key>", r"([^<]+)</arg_key>\s*<arg_value>(.*?)</arg_value>"
        ),
        _write_markup("{}{}", "<arg_key>{}</arg_key><arg_value>{}</arg_value>"),
    ),
    "name and JSON": CallFormat(
        "[TOOL_CALLS]", "", _read_name_and_json, lambda name, values: f"{name}[ARGS]{_json(values)}"
    ),
    "Python list": CallFormat(
        "<|tool_call_start|>", "<|tool_call_end|>", _read_python, _write_python("[{}]")
    ),
    "Python lines": CallFormat(
        "<function_calls>", "</function_calls>", _read_python, _write_python("{}")
    ),
    "JSON list": CallFormat("<|tool_call|>", "", _read_json, _write_json("[{}]")),
    "bare JSON": CallFormat("", "", _read_json, _write_json("{}", "parameters")),
}
