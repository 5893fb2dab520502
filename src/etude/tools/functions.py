"""Tools from typed Python functions."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any, get_type_hints

from docstring_parser import parse
from pydantic import ConfigDict, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from etude.core.env import EnvFailed
from etude.core.errors import InputError
from etude.core.messages import ToolSpec
from etude.core.text import describe
from etude.core.user_code import describe_with_lines
from etude.core.worker import Hung, Worker
from etude.tools.base import AS_OF, BadCall, Tool

CALLERS_FAULT = (ValueError, LookupError, ArithmeticError, SyntaxError, FileNotFoundError)
"""Any other exception is taken for the tool's own fault."""


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class Signature:
    """A function as the model is told of it, and the check of the model's arguments."""

    def __init__(self, function: Callable[..., Any]) -> None:
        inner: Any = getattr(function, "func", function)
        name = getattr(inner, "__name__", type(inner).__name__)
        doc, bound = parse(inspect.getdoc(inner) or ""), getattr(function, "keywords", {})
        try:
            hints = get_type_hints(
                inner if inspect.isroutine(inner) else type(inner).__call__, include_extras=True
            )
            own = [
                p for p in inspect.signature(function).parameters.values() if p.name not in bound
            ]
            self.takes_time = any(p.name == AS_OF for p in own)
            own = [p for p in own if p.name != AS_OF]
            if odd := [p for p in own if p.kind not in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)]:
                raise TypeError(f"{odd[0].name} cannot be passed by name")
            if bare := [p for p in own if p.name not in hints]:
                raise TypeError(f"{bare[0].name} has no type annotation")
            # Under other names, since pydantic keeps some for itself.
            self._names = {f"field_{place}": p.name for place, p in enumerate(own)}
            fields: dict[str, Any] = {
                field: (hints[p.name], ... if p.default is p.empty else p.default)
                for field, p in zip(self._names, own, strict=True)
            }
            config = ConfigDict(
                extra="forbid", coerce_numbers_to_str=True, alias_generator=self._names.__getitem__
            )
            self._model = create_model("Arguments", __config__=config, **fields)
            schema = self._model.model_json_schema(schema_generator=_Untitled)
        except Exception as error:
            raise InputError(f"{name} cannot be a tool. {describe(error)}") from None
        del schema["title"], schema["additionalProperties"]
        for described in doc.params:
            if described.arg_name in schema["properties"] and described.description:
                schema["properties"][described.arg_name]["description"] = described.description
        self.spec = ToolSpec(name, (doc.description or "").strip(), schema)

    def check(self, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            checked = self._model.model_validate(arguments)
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise BadCall("; ".join(faults)) from None
        return {name: getattr(checked, field) for field, name in self._names.items()}


def function_tool(function: Callable[..., Any], worker: Worker) -> Tool:
    signature = Signature(function)

    async def call(arguments: dict[str, Any]) -> str:
        time = {AS_OF: arguments.pop(AS_OF)} if signature.takes_time else {}
        bound = partial(function, **signature.check(arguments), **time)
        try:
            result = await worker.run(bound)
            return result if isinstance(result, str) else to_json(result, fallback=_plain).decode()
        except CALLERS_FAULT as error:
            raise BadCall(describe(error)) from None
        except Hung as error:
            raise EnvFailed(str(error)) from None
        except Exception as error:
            raise EnvFailed(
                f"it raised {describe_with_lines(error)}. "
                "If the call was at fault, raise ValueError"
            ) from None

    tool = Tool.stateless(signature.spec, call, is_replayable=getattr(function, "read_only", False))
    return replace(tool, takes_time=signature.takes_time, check=signature.check)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def functions_in(module: ModuleType) -> list[Callable[..., Any]]:
    """Those that it defines itself, and whose name has no leading underscore."""
    return [
        value
        for name, value in vars(module).items()
        if inspect.isfunction(inspect.unwrap(value) if callable(value) else value)
        and value.__module__ == module.__name__
        and not name.startswith("_")
    ]
