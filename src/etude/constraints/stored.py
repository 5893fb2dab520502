"""An answer format as a run's record holds it."""

from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from etude.constraints.base import AnswerFormat
from etude.constraints.calls import CallFormat
from etude.constraints.json_format import JsonFormat
from etude.constraints.text_formats import Choices, Labels, LabelSets, Pattern
from etude.core.errors import InputError, newer_format

VERSION = 1
_KINDS: dict[str, type[AnswerFormat]] = {
    each.kind: each for each in (Labels, LabelSets, Choices, Pattern, JsonFormat, CallFormat)
}


def to_dict(answer_format: AnswerFormat) -> dict[str, Any]:
    fields = TypeAdapter(type(answer_format)).dump_python(answer_format, mode="json")
    return {"version": VERSION, "kind": answer_format.kind, **fields}


def from_dict(stored: object, source: str = "The run's answer format") -> AnswerFormat:
    """`source` names it in errors."""
    if not isinstance(stored, Mapping) or not isinstance(stored.get("version"), int):
        raise InputError(f"{source} is damaged: it has no version.")
    if stored["version"] > VERSION:
        raise newer_format(source, stored["version"], VERSION)
    if (kind := _KINDS.get(str(stored.get("kind")))) is None:
        raise InputError(f"{source} is damaged: its kind is unknown.")
    try:
        return TypeAdapter(kind).validate_python(stored)
    except ValidationError as error:
        first = error.errors()[0]
        part = ".".join(map(str, first["loc"])) or kind.kind
        raise InputError(f"{source} is damaged: {part}: {first['msg']}.") from None
    except InputError as error:
        raise InputError(f"{source} is damaged. {error}") from None
