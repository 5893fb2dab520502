"""Settings as the words of a command line."""

import json
from collections.abc import Mapping
from typing import Any

from etude.config.base import flag


def as_flags(settings: Mapping[str, Any]) -> list[str]:
    """None stands for a setting that is not given."""
    words = []
    for name, value in settings.items():
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        elif value is not None:
            for text in _texts(name, value):
                # On its own, such a value would be taken for a flag.
                words += [f"{flag(name)}={text}"] if text.startswith("-") else [flag(name), text]
    return words


def _texts(name: str, value: Any) -> list[str]:
    if isinstance(value, Mapping):
        if name == "options":
            return [f"{option}={json.dumps(each)}" for option, each in value.items()]
        return [json.dumps(value)]
    if isinstance(value, list | tuple):
        return list(map(str, value))
    return [str(value).removesuffix(".0") if isinstance(value, float) else str(value)]
