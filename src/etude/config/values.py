"""Turns what a flag, a config file or Python gives into the value that a run stores."""

import json
import os
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import BeforeValidator

from etude.core.paths import as_path


def as_name(value: Any) -> Any:
    """A folder is recorded by its full path, so that a run resumes from anywhere."""
    if not isinstance(value, str | Path) or not value:
        return value
    path = as_path(value)
    return str(path.resolve() if os.path.exists(path) else value)  # noqa: PTH110


def _as_object(value: Any) -> Any:
    try:
        value = json.loads(value) if isinstance(value, str) else value
        return json.loads(json.dumps({**value}))
    except (ValueError, TypeError):
        raise ValueError("""must be a JSON object, such as '{"name": false}'""") from None


def as_url(value: Any) -> Any:
    parts = urlsplit(value) if isinstance(value, str) else None
    if parts is None or parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("must be like http://localhost:8080/v1")
    if parts.username or parts.password or parts.query or parts.port == 0:
        raise ValueError("must hold no password or query; put the key in the environment")
    return value.rstrip("/")


ModelName = Annotated[str, BeforeValidator(as_name)]
Url = Annotated[str, BeforeValidator(as_url)]
JsonObject = Annotated[dict[str, Any] | str, BeforeValidator(_as_object)]
"""Text is what a flag gives. After validation it is always a dict."""
VARIABLE_NAME = r"^[A-Z_][A-Z0-9_]*$"


def from_commas(value: Any) -> Any:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple):
        return value
    return [part.strip() for name in names for part in str(name).split(",") if part.strip()]
