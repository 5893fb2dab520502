"""Settings are stored, reported and sent to trackers, so they may hold no secret."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from etude.config.base import Tag, flag, tagged
from etude.config.commands import COMMANDS
from etude.core import credentials
from etude.core.errors import InputError
from etude.core.task import split_kind

PROSE = {name for kind in COMMANDS.values() for name in tagged(kind, Tag.PROSE)}
ADVICE = {
    "tools": "Put it in the environment, and write $VARIABLE in its place, in single quotes.",
    "checker": "Use a checker of your own, file.py:function, that reads it from the environment.",
}
USUAL_ADVICE = "An endpoint's key goes in an environment variable, which --api-key-env names."


def refuse_secrets(settings: Mapping[str, Any]) -> None:
    """For what is about to be stored. What an earlier version has stored must still open."""
    for name, value in settings.items():
        if name == "api_key":  # A server keeps its own key out of its record.
            continue
        if any(_secrets_in(name, value)):
            raise InputError(
                f"{flag(name)} holds what looks like a key or a password, and would be stored with "
                f"the run. {ADVICE.get(name, USUAL_ADVICE)}"
            )


def without_secrets(settings: Mapping[str, Any]) -> dict[str, Any]:
    """For the settings of an earlier version's run."""
    return {
        name: credentials.MASK if any(_secrets_in(name, value)) else value
        for name, value in settings.items()
    }


def _secrets_in(name: str, value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield from credentials.secrets_in_json(value)
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _secrets_in(name, each)
    elif isinstance(value, str):
        text = split_kind(value)[1]
        if name in PROSE or text.startswith(("regex:", "judge:")):
            yield from (key for key in credentials.keys_in_environment() if key in value)
        elif text.startswith(("mcp:", "command:")):
            yield from credentials.secrets_in_command(text.partition(":")[2])
        elif not os.path.exists(value):  # noqa: PTH110
            yield from credentials.secrets_by_shape(value)
