"""Optional dependencies."""

from importlib import import_module
from typing import Any

from etude.core.errors import InputError


def require(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs etude's {extra!r} extra. In etude's folder, run: "
            f"pip install '.[{extra}]' ({error})"
        ) from None
