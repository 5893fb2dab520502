"""The arguments that the tools share, and their validation in a user's words."""

import inspect
import os
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, Literal, ParamSpec, TypeVar

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from etude.core.errors import InputError

P = ParamSpec("P")
R = TypeVar("R")

PathName = str | os.PathLike[str]
Device = Literal["auto", "cpu", "cuda"]
Minutes = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Holdout = Annotated[float, Field(gt=0, lt=1)]
Width = Annotated[int, Field(ge=8, le=4096, multiple_of=8)]
Layers = Annotated[int, Field(ge=1, le=96)]
Batch = Annotated[int, Field(ge=2, le=2**16)]


def validated(tool: Callable[P, R]) -> Callable[P, R]:
    """Holds each argument that is given to its annotation."""
    signature = inspect.signature(tool)
    config = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)

    def checked(name: str, value: Any) -> Any:
        try:
            adapter = TypeAdapter(signature.parameters[name].annotation, config=config)
            return adapter.validate_python(value)
        except ValidationError as error:
            cause = error.errors()[0]["msg"]
            flag = "--" + name.replace("_", "-")
            raise InputError(f"{flag} {value!s:.60}: {cause[0].lower()}{cause[1:]}.") from None

    @wraps(tool)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        given = signature.bind(*args, **kwargs)
        given.arguments.update({name: checked(name, v) for name, v in given.arguments.items()})
        return tool(*given.args, **given.kwargs)

    return call
