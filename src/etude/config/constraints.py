"""The settings of constrained decoding."""

import json
import warnings
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, model_validator

from etude.config.base import Settings, Tag
from etude.constraints.json_format import for_schema


def _as_schema(value: Any) -> Any:
    """It is stored as JSON text, which keeps the order of its keys."""
    if value is None:
        return None
    is_text = isinstance(value, str) and value.lstrip().startswith("{")
    return for_schema(json.loads(value) if is_text else value).schema


with warnings.catch_warnings(action="ignore"):  # pydantic has a deprecated method named `schema`.

    class ConstraintSettings(Settings):
        heading = "Constrained decoding"

        constrain: bool = True
        """Hold replies to the form of a run's training answers: labels, choices, a pattern, JSON or
        calls. Hold a local agent's calls and steps to what its tools take."""
        schema: Annotated[str | None, BeforeValidator(_as_schema), Tag.PROSE] = None  # type: ignore[assignment]
        """A JSON schema that every reply must follow: a file or, from Python, also a dict or a
        pydantic class. By default that which a run infers from its training answers."""

        @model_validator(mode="after")
        def _schema_is_used(self) -> Self:
            if self.schema and not self.constrain:
                raise ValueError("--schema has no effect with --no-constrain")
            return self
