"""What all settings share: their base class, their tags, and validation in a user's words."""

import difflib
from collections.abc import Mapping
from enum import Enum, auto
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from etude.config import trl_names
from etude.core.credentials import masked
from etude.core.errors import InputError


class Settings(BaseModel):
    """A field's name, type, limits and docstring serve Python, the flags and config files."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    heading: ClassVar[str] = ""
    """In help, the heading over the settings that this class is the first to declare."""
    essential: ClassVar[tuple[str, ...]] = ()
    """The few settings that most calls of a command need. Its help opens with them."""


class Tag(Enum):
    """How a setting is treated, as in `lr: Annotated[float | None, Tag.RESUMABLE]`.

    A subclass that declares a field again must repeat its tags.
    """

    RESUMABLE = auto()
    """It may change when a run goes on."""
    INHERITED = auto()
    """A command that starts from a run takes that run's value, unless the user gives one."""
    INFERENCE = auto()
    """Inherited only from a run that trained nothing. In training it means something else."""
    ENDPOINT = auto()
    """It describes the endpoint in `base_url`, and is inherited only together with that."""
    COLUMN = auto()
    """It says how a file's rows are read, so training inherits it only for the same files."""
    CODE = auto()
    """It may name the user's code. Of an object passed from Python, a run keeps only the name."""
    SECRET = auto()
    """A key may be in it, if only by mistake, so no error shows its value."""
    PROSE = auto()
    """Free text. It may speak of passwords or show a made-up key, and still be stored."""


S = TypeVar("S", bound=Settings)


def tagged(kind: type[Settings], tag: Tag) -> frozenset[str]:
    """The names of the settings of `kind` that have `tag`."""
    return frozenset(name for name, field in kind.model_fields.items() if tag in field.metadata)


def sections(kind: type[Settings]) -> dict[str, list[str]]:
    """The settings that are not essential, by heading, in the order of the class's bases."""
    groups = [group for group in kind.__mro__ if issubclass(group, Settings)]
    found: dict[str, list[str]] = {group.heading: [] for group in groups}
    for name in kind.model_fields:
        if name not in kind.essential:
            first = next(group for group in reversed(groups) if name in group.model_fields)
            found[first.heading].append(name)
    return {heading: names for heading, names in found.items() if names}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def validate(kind: type[S], options: Mapping[str, Any]) -> S:
    try:
        return kind.model_validate(options)
    except ValidationError as error:
        raise InputError(_explain(kind, error)) from None


def _explain(kind: type[Settings], error: ValidationError) -> str:
    first = error.errors()[0]
    message = first["msg"].removeprefix("Value error, ")
    if not first["loc"]:
        return f"{message}."
    name = str(first["loc"][0])
    if name in ("top_p", "top_k", "min_p"):
        return f"There is no {flag(name)}: training cannot correct for the tokens it removes."
    if first["type"] == "extra_forbidden":
        if "lr" in kind.model_fields and (advice := trl_names.advice(name)):
            return advice
        close = difflib.get_close_matches(name, kind.model_fields, n=1)
        return f"There is no setting {name!r}." + (f" Did you mean {close[0]!r}?" if close else "")
    if name in tagged(kind, Tag.SECRET):
        return f"{flag(name)}: {message[0].lower()}{message[1:]}."
    shown = masked(str(first["input"]))
    return f"{flag(name)} {shown:.60}: {message[0].lower()}{message[1:]}."
