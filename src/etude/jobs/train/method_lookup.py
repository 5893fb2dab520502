"""From `--method` and `--options` to a function that makes the method."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, get_type_hints

from pydantic import ConfigDict, ValidationError, create_model

from etude.config.base import flag
from etude.config.train import FLAGS
from etude.core.errors import InputError
from etude.core.user_code import IN_PYTHON, load_target, split_target

Factory = Callable[..., Any]


def find(name: str, table: Mapping[str, Factory], *, may_be_own: bool = False) -> Factory:
    if name in table:
        return table[name]
    if may_be_own and name.startswith(IN_PYTHON):
        raise InputError(f"The run's method was the {name}. Pass it again, as method=.")
    if not (may_be_own and split_target(name)[1]):
        own = ", or file.py:function" if may_be_own else ""
        raise InputError(f"Unknown method {name!r}. Use {', '.join(table)}{own}.")
    found: Factory = load_target(name, "method")
    return found


def with_options(factory: Factory, name: str, options: Mapping[str, Any]) -> Factory:
    """A method's options are the parameters after its first, checked by their annotations."""
    hints = get_type_hints(getattr(factory, "func", factory), include_extras=True)
    fields: dict[str, Any] = {
        p.name: (hints.get(p.name, Any), ... if p.default is p.empty else p.default)
        for p in list(inspect.signature(factory).parameters.values())[1:]
        if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)
    }
    if unknown := [option for option in options if option not in fields]:
        if unknown[0] in FLAGS:
            text = f"The method {name.removeprefix(IN_PYTHON)} takes no {flag(unknown[0])}."
            if name.startswith(IN_PYTHON) or split_target(name)[1]:
                text += f" Give its function a parameter {unknown[0]}."
            raise InputError(text)
        own = ", ".join(option for option in fields if option not in FLAGS)
        has = f"Its options are {own}." if own else "It has none."
        raise InputError(f"The method {name} has no option {unknown[0]!r}. {has}")
    config = ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True, protected_namespaces=())
    try:
        values = create_model("Options", __config__=config, **fields).model_validate(options)
    except ValidationError as error:
        first = error.errors()[0]
        message = first["msg"].removeprefix("Value error, ")
        raise InputError(
            f"--options {first['loc'][0]}: {message[0].lower()}{message[1:]}."
        ) from None
    return partial(factory, **{option: getattr(values, option) for option in options})
