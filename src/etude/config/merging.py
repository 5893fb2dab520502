"""Merges settings from a config file and from a call. Only the result is validated, since a
setting in one place may need a setting in the other."""

import tomllib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from etude.config import trl_names
from etude.core.errors import InputError
from etude.core.paths import as_path

ENDPOINTS = {
    "base_url": "api_key_env",
    "judge_url": "judge_key_env",
    "writer_url": "writer_key_env",
}
"""Each setting with a URL, and the one that names the variable with its key."""


def merge_config(
    config: str | PathLike[str] | None, arguments: Mapping[str, Any]
) -> dict[str, Any]:
    """The settings of a TOML file, overridden by the arguments. None means "not given"."""
    if not isinstance(config, str | PathLike | None):
        raise InputError(f"config takes a TOML file. {trl_names.CONFIG_OBJECT}")
    configured = {} if config is None else read_config(as_path(config))
    given = {name: value for name, value in arguments.items() if value is not None}
    return overridden(configured, given)


def overridden(usual: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """A key that `usual` names for a URL does not go to another that is `given` in its place."""
    kept = dict(usual)
    for url, variable in ENDPOINTS.items():
        old, new = (str(each.get(url) or "").rstrip("/") for each in (usual, given))
        if old and new and old != new:
            kept.pop(variable, None)
    return kept | dict(given)


def read_config(path: Path) -> dict[str, Any]:
    """A TOML file's settings. Names may be spelled as the flags are, with hyphens."""
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read the config file {path}: {error}") from None
    return as_names(content)


def as_names(table: Mapping[str, Any]) -> dict[str, Any]:
    return {name.lower().replace("-", "_"): value for name, value in table.items()}
