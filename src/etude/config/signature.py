"""Shows a settings class as the keyword parameters of a public function."""

import functools
import inspect
import operator
import re
import textwrap
from collections.abc import Callable, Mapping
from types import UnionType
from typing import Annotated, Any, ParamSpec, TypeVar, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from etude.config.base import Settings
from etude.config.values import Size

P = ParamSpec("P")
R = TypeVar("R")


def with_settings(
    settings: type[Settings] | Mapping[str, type[Settings]],
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Makes `help` and `inspect.signature` show each setting in place of `**settings`.

    Each defaults to None, which means "not given" and never reaches the function. That is not the
    same as passing the default, which would outweigh a config file or an earlier run.

    Args:
        settings: The function's settings class or, if it has several kinds, each kind's by name.
    """
    kinds = settings if isinstance(settings, Mapping) else {"": settings}

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        signature = inspect.signature(function)
        own = {name: p for name, p in signature.parameters.items() if p.kind != p.VAR_KEYWORD}
        fields: dict[str, dict[str, FieldInfo]] = {}
        for kind_name, kind in kinds.items():
            for name, field in kind.model_fields.items():
                if name not in own:
                    fields.setdefault(name, {})[kind_name] = field

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            for name in kwargs.keys() - own.keys():
                if kwargs[name] is None:
                    del kwargs[name]
            return function(*args, **kwargs)

        added = [_parameter(name, by_kind) for name, by_kind in fields.items()]
        call.__signature__ = signature.replace(parameters=[*own.values(), *added])  # type: ignore[attr-defined]
        entries = [_entry(name, by_kind, len(kinds)) for name, by_kind in fields.items()]
        call.__doc__ = _with_entries(inspect.getdoc(function) or "", entries)
        return call

    return decorate


def plain_type(annotation: Any) -> Any:
    """Without its validators and tags."""
    if get_origin(annotation) is Annotated:
        return plain_type(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return functools.reduce(operator.or_, map(plain_type, get_args(annotation)))
    return annotation


def is_size(field: FieldInfo) -> bool:
    return any(isinstance(each, Size) for each in field.metadata)


def _parameter(name: str, by_kind: Mapping[str, FieldInfo]) -> inspect.Parameter:
    field = next(iter(by_kind.values()))
    annotation = plain_type(field.annotation)
    if is_size(field):
        annotation |= str
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation | None
    )


def _describe(field: FieldInfo) -> str:
    text = " ".join((field.description or "").split())
    if field.is_required() or field.default in (None, "", [], {}):
        return text
    return f"{text} Default: `{field.default!r}`."


def _entry(name: str, by_kind: Mapping[str, FieldInfo], all_kinds: int) -> str:
    """Names the kinds that have the setting, unless all of them have it alike."""
    kinds_by_text: dict[str, list[str]] = {}
    for kind_name, field in by_kind.items():
        kinds_by_text.setdefault(_describe(field), []).append(kind_name)
    texts = [
        text if len(names) == all_kinds else f"({', '.join(names)}) {text}"
        for text, names in kinds_by_text.items()
    ]
    return textwrap.fill(
        f"{name}: {' '.join(texts)}",
        width=96,
        initial_indent=" " * 4,
        subsequent_indent=" " * 8,
        break_on_hyphens=False,
        break_long_words=False,
    )


def _with_entries(docstring: str, entries: list[str]) -> str:
    """The settings go after the function's own arguments."""
    section = "\n".join(["\n\nKeyword Args:", *entries])
    later = re.search(r"\n\n(Returns|Raises|Examples?):", docstring)
    end = later.start() if later else len(docstring)
    return docstring[:end] + section + docstring[end:]
