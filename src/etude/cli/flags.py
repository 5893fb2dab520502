"""Turns a settings class into a command's flags."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from cyclopts import Group, Parameter, Token
from pydantic import SkipValidation
from pydantic.fields import FieldInfo

from etude.config.base import Settings, sections
from etude.config.signature import is_size, plain_type

F = TypeVar("F", bound=Callable[..., None])


def with_flags(kind: type[Settings]) -> Callable[[F], F]:
    """The command's `**settings` get the flags that were given, not yet validated: a flag may need
    a setting that comes from a config file or from a run."""

    def decorate(command: F) -> F:
        signature = inspect.signature(command)
        own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
        positional = [each for each in own if each.kind != each.KEYWORD_ONLY]
        flags = [_flag(name, kind.model_fields[name], "Parameters") for name in kind.essential]
        flags += [each for each in own if each.kind == each.KEYWORD_ONLY]
        for place, (heading, names) in enumerate(sections(kind).items()):
            group = Group(heading, sort_key=place)
            flags += [_flag(name, kind.model_fields[name], group) for name in names]
        command.__signature__ = signature.replace(parameters=positional + flags)  # type: ignore[attr-defined]
        return command

    return decorate


def _flag(name: str, field: FieldInfo, group: Group | str) -> inspect.Parameter:
    hint = _flag_type(field)
    parameter = Parameter(
        help=field.description,
        group=group,
        converter=None if hint is bool else _convert,
        metavar="SIZE" if is_size(field) else None,
    )
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=field.default,
        # cyclopts would otherwise check the value against the hint, in pydantic's words.
        annotation=Annotated[hint, SkipValidation, parameter],
    )


def _flag_type(field: FieldInfo) -> Any:
    """Of the types that a setting takes, the one that a command line can spell."""
    hint = plain_type(field.annotation)
    members = get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint]
    return next(each for each in members if each is not NoneType and get_origin(each) is not dict)


def _convert(hint: Any, tokens: Sequence[Token]) -> Any:
    """Text that is no number stays text, for validation to read as a size or to explain."""
    texts = [token.value for token in tokens]
    if get_origin(hint) is list:
        return texts
    if hint in (int, float):
        with suppress(ValueError):
            return hint(texts[0])
    return texts[0]
