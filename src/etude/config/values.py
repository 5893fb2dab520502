"""Turns what a flag, a config file or Python gives into the value that a run stores."""

import json
import os
import re
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema

from etude.core.paths import as_path


def as_name(value: Any) -> Any:
    """A folder is recorded by its full path, so that a run resumes from anywhere."""
    if not isinstance(value, str | os.PathLike) or not value:
        return value
    path = as_path(value)
    return str(path.resolve() if os.path.exists(path) else os.fspath(value))  # noqa: PTH110


def _as_full_path(value: Any) -> Any:
    return str(as_path(value).resolve()) if isinstance(value, str | os.PathLike) else value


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


def from_commas(value: Any) -> Any:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple):
        return value
    return [part.strip() for name in names for part in str(name).split(",") if part.strip()]


@dataclass(frozen=True)
class Size:
    """Lets a number be given with a unit, as in `8GB`, `512m` or `1.5 GiB`.

    Attributes:
        unit: The bytes that a bare 1 stands for. The value is stored in this unit.
        kilo: The bytes in a KB. It follows `unit`, so that `512MB` and a bare 512 in MB agree.
    """

    unit: int
    kilo: int = 1000

    def _parse(self, value: Any, *, is_whole: bool) -> Any:
        if not isinstance(value, str) or not value.strip()[-1:].isalpha():
            return value
        match = re.fullmatch(
            r"(\d{1,20}(?:\.\d*)?|\.\d+) *(?:([kmgt])(i?)b?|b)", value.strip().lower()
        )
        if match is None:
            raise ValueError("must be a size, such as 512MB or 8GB")
        number, prefix, binary = match.groups()
        kilo = 1024 if binary else self.kilo
        power = " kmgt".index(prefix or " ")
        size = float(number) * kilo**power / self.unit
        return round(size) if is_whole else size

    def __get_pydantic_core_schema__(
        self, source: Any, handler: GetCoreSchemaHandler
    ) -> CoreSchema:
        parse = partial(self._parse, is_whole=source is int)
        return core_schema.no_info_before_validator_function(parse, handler(source))


ModelName = Annotated[str, BeforeValidator(as_name)]
FullPath = Annotated[str, BeforeValidator(_as_full_path)]
Url = Annotated[str, BeforeValidator(as_url)]
JsonObject = Annotated[dict[str, Any] | str, BeforeValidator(_as_object)]
"""Text is what a flag gives. After validation it is always a dict."""
VariableName = Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")]
