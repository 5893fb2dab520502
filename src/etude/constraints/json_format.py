"""The format of replies that are JSON of a schema."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from etude.constraints import lark
from etude.constraints.base import AnswerFormat, Messages, Tools
from etude.constraints.json_grammar import JsonGrammar
from etude.constraints.json_types import (
    Enum,
    JsonType,
    Object,
    Path,
    Strings,
    loads,
    options_of,
    spell,
)
from etude.constraints.schema import GivenSchema, read_schema, schema_text
from etude.constraints.spans import SpanField, source_of
from etude.core.constraint import Constraint
from etude.core.errors import InputError
from etude.core.text import count


@dataclass(frozen=True)
class JsonFormat(AnswerFormat):
    """Making one raises `InputError` if its schema cannot be enforced.

    Attributes:
        schema: As text, so that its keys keep their order wherever it is stored.
        or_prose: Whether a reply may instead be any text that opens with no bracket.
    """

    schema: str
    spans: tuple[SpanField, ...] = ()
    or_prose: bool = False

    kind = "json"

    def __post_init__(self) -> None:
        try:
            fault = lark.fault_of(self._grammar.text(""))
        except RecursionError:
            fault = "it is nested too deeply"
        if fault:
            raise InputError(f"The schema cannot be enforced: {fault}.")

    @cached_property
    def _type(self) -> JsonType:
        return read_schema(self.schema)

    @cached_property
    def _grammar(self) -> JsonGrammar:
        return JsonGrammar(self._type, self.spans, or_prose=self.or_prose)

    @property
    def description(self) -> str:
        options = options_of(self._type)
        tags = [option.tag for option in options if isinstance(option, Object) and option.tag]
        text = "a JSON schema"
        if len(tags) > 1 and len({key for key, _ in tags}) == 1:
            text += f" with its own fields for each of {len(tags)} values of {tags[0][0]!r}"
        return text + described(self.spans)

    @property
    def is_object(self) -> bool:
        """Whether every reply is one."""
        return not self.or_prose and all(isinstance(o, Object) for o in options_of(self._type))

    def fields(self, depth: int) -> Iterator[Path]:
        """The keys that lead to each value in an object, or to what lies `depth` keys deep."""
        return _fields(self._type, depth, ())

    def constraint_for(self, messages: Messages, tools: Tools = ()) -> Constraint:
        grammar = self._grammar.text(source_of(messages))
        return Constraint(grammar, None if self.or_prose else self.schema)

    def canonical(self, answer: str, messages: Messages, tools: Tools = ()) -> str:
        return self._spelled(answer, [])

    def free_strings(self, answer: str) -> Strings:
        """Those that the schema says nothing about. Raises as `canonical` does."""
        strings: Strings = []
        self._spelled(answer, strings)
        return strings

    def _spelled(self, answer: str, strings: Strings) -> str:
        answer = answer.strip()
        if self.or_prose and is_prose(answer):
            return answer
        try:
            return spell(self._type, loads(answer), strings)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None


def _fields(json_type: JsonType, depth: int, path: Path) -> Iterator[Path]:
    for option in options_of(json_type):
        if isinstance(option, Object) and option.properties and len(path) < depth:
            for key, held in option.properties.items():
                yield from _fields(held, depth, (*path, key))
        elif path and not (isinstance(option, Enum) and option.values == [None]):
            yield path


def is_prose(answer: str) -> bool:
    return bool(answer) and not answer.startswith(("{", "["))


def described(spans: tuple[SpanField, ...]) -> str:
    return f", with {count(len(spans), 'field')} copied from the prompt" if spans else ""


def for_schema(given: GivenSchema) -> JsonFormat:
    return JsonFormat(schema_text(given))


def for_response_format(response_format: Mapping[str, Any]) -> JsonFormat | None:
    """From that field of OpenAI's chat API. None for `text`."""
    kind = response_format.get("type")
    if kind == "text":
        return None
    if kind == "json_object":
        return for_schema({"type": "object"})
    if kind != "json_schema":
        raise InputError("response_format.type must be 'text', 'json_object' or 'json_schema'.")
    wrapper = response_format.get("json_schema")
    if not isinstance(wrapper, Mapping) or not isinstance(wrapper.get("schema"), Mapping):
        raise InputError("response_format.json_schema.schema must be a JSON schema.")
    return for_schema(wrapper["schema"])
