"""Every setting, once: its name, type, limits and help serve Python, the flags and config files."""

import difflib
import json
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar
from urllib.parse import urlsplit

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from etude.checkers.specs import DEFAULT_CODE_MEMORY, DEFAULT_TIMEOUT, Conditions, Spec
from etude.core.errors import InputError
from etude.core.paths import as_path
from etude.core.task import join_kind
from etude.tasks.columns import Wanted
from etude.tasks.loading import Reading

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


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


JsonObject = Annotated[dict[str, Any] | str, BeforeValidator(_as_object)]
"""Text is what a flag gives. After validation it is always a dict."""


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class TaskSettings(Settings):
    """How rows are read and checked."""

    prompt_column: str | None = None
    """The column with the prompts, as text or as chat messages."""
    answer_column: str | None = None
    """The column with the answers."""
    prompt_template: str | None = None
    """Builds each prompt from several columns, as in "{title}: {body}"."""
    answer_separator: str | None = Field(None, min_length=1)
    """Splits an answer cell into several accepted answers, as "|" does."""
    checker_timeout: float = Field(DEFAULT_TIMEOUT, gt=0)
    """Seconds that your checker, math, or a run of the model's code may take."""
    code_memory: int = Field(DEFAULT_CODE_MEMORY, ge=32, le=2**24)
    """The MB that a run of the model's code may take."""
    sandbox: bool = True
    """Isolate the model's code. Without this it has your rights, your files and the network."""

    def conditions(self, labels: Sequence[str] = (), confidence: float | None = None) -> Conditions:
        return Conditions(self.checker_timeout, labels, confidence, self.code_memory, self.sandbox)

    def wanted(self) -> Wanted:
        return Wanted(self.prompt_column, self.answer_column, None, self.prompt_template)

    def reading(self, specs: Sequence[Spec]) -> Reading:
        names = tuple(join_kind(spec.kind, spec.name) for spec in specs)
        return Reading(self.wanted(), self.answer_separator, names)


class GradeSettings(TaskSettings):
    reply_column: str | None = None
    """The column with the replies."""

    def wanted(self) -> Wanted:
        columns = self.prompt_column, self.answer_column, self.reply_column
        return Wanted(*columns, self.prompt_template, needs_reply=True)


class ComputeSettings(Settings):
    """How a local model uses the machine."""

    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """Where to compute."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """What to compute in. Trained weights are always kept in float32."""
    memory: float | None = Field(None, gt=0, le=1e6)
    """The GB to plan with. By default 80% of the machine's, or nearly all that a GPU has free."""
    batch_tokens: int | None = Field(None, ge=1)
    """Tokens whose activations are held at once. By default it follows from --memory."""


class ModelSettings(ComputeSettings):
    """Which model answers, and how it is asked."""

    model: Annotated[str, BeforeValidator(as_name)] = Field(DEFAULT_MODEL, min_length=1)
    """A causal language model: its name on Hugging Face, a folder or a finished run."""
    system: str | None = None
    """A system prompt for every task."""
    list_labels: bool = True
    """If the answers are a closed set of labels that the prompts do not list, list them."""
    chat_template_kwargs: JsonObject = {}
    """Arguments for the chat template, as JSON: '{"enable_thinking": false}'."""
    max_tokens: int | None = Field(None, ge=1, le=1_000_000)
    """The longest reply. By default it is chosen from the answers."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Decides the order of tasks and every sample."""
    split_seed: int = Field(0, ge=0, lt=2**63)
    """Decides which tasks are picked to evaluate on. Runs that share it can be compared."""


class EvalSettings(TaskSettings, ModelSettings):
    model: Annotated[str, BeforeValidator(as_name)] = ""
    """A name on Hugging Face, a folder or a run. With --base-url, the endpoint's name for it."""
    max_tokens: int | None = Field(None, ge=1, le=1_000_000)
    """The longest reply. By default the run's; else 512, or 2,048 with thinking or an endpoint."""
    strategy: str = "once"
    """once, or fuse:N for a reply that has read N traces. By default the run's."""
    confidence: float | None = Field(None, gt=0, lt=1)
    """Score "I don't know" above any answer less sure than this. By default the run's."""
    samples: int = Field(1, ge=1, le=4096)
    """Attempts at each task."""
    temperature: float | None = Field(None, ge=0, le=100)
    """By default 0 for one sample, and 1 for several."""
    limit: int | None = Field(None, ge=1)
    """Evaluate a random sample of this many tasks."""
    base_url: Annotated[str, BeforeValidator(as_url)] | None = None
    """An OpenAI-compatible endpoint to ask, such as http://localhost:8080/v1."""
    api_key_env: str = Field("OPENAI_API_KEY", pattern=r"^[A-Z_][A-Z0-9_]*$")
    """The environment variable that holds the endpoint's key."""
    concurrency: int = Field(8, ge=1, le=512)
    """Requests in flight at once."""
    request_timeout: float = Field(600, gt=0)
    """Seconds to wait for one reply from the endpoint."""
    extra_body: JsonObject = {}
    """More fields for each request, as JSON: '{"top_k": 0}'."""
    token_cap: int | None = Field(None, ge=1)
    """Stop before the run's prompt and reply tokens could pass this. A higher one goes on."""

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.extra_body and not self.base_url:
            raise ValueError("--extra-body needs --base-url")
        for name in self.extra_body:
            if re.fullmatch(r"model|messages|n|n_predict|stream|temperature|max_\w*tokens", name):
                raise ValueError(f"--extra-body may not set {name!r}, which etude sets itself")
            if re.search(r"(?i)api.?key|secret|password|authorization|access.?token", name):
                raise ValueError(
                    f"--extra-body is stored with the run, so it may not hold {name!r}"
                )
        if self.temperature and self.temperature < 0.01:
            raise ValueError("--temperature must be 0, or at least 0.01")
        return self


class AuditSettings(TaskSettings):
    limit: int = Field(200, ge=1)
    """Tasks to try wrong replies on. Every reference is tried."""
    reply_template: str | None = Field(None, pattern=r"\{\}")
    """How your checker wants an answer given, with {} in its place: "<result>{}</result>"."""


class PredictSettings(ComputeSettings):
    prompt_column: str | None = None
    """The column with the prompts. By default as in the run."""
    prompt_template: str | None = None
    """Builds each prompt from several columns. By default as in the run."""
    max_tokens: int | None = Field(None, ge=1, le=1_000_000)
    """The longest reply. By default the run's."""


S = TypeVar("S", bound=Settings)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def validate(kind: type[S], options: Mapping[str, Any]) -> S:
    try:
        return kind.model_validate(options)
    except ValidationError as error:
        raise InputError(explain(kind, error)) from None


def explain(kind: type[Settings], error: ValidationError) -> str:
    first = error.errors()[0]
    message = first["msg"].removeprefix("Value error, ")
    if not first["loc"]:
        return f"{message}."
    name = str(first["loc"][0])
    if name in ("top_p", "top_k", "min_p"):
        return f"There is no {flag(name)}: training cannot correct for the tokens it removes."
    if first["type"] == "extra_forbidden":
        close = difflib.get_close_matches(name, kind.model_fields, n=1)
        return f"There is no setting {name!r}." + (f" Did you mean {close[0]!r}?" if close else "")
    if name in ("base_url", "api_key_env"):  # A key that was put there by mistake is not shown.
        return f"{flag(name)}: {message[0].lower()}{message[1:]}."
    return f"{flag(name)} {first['input']!s:.60}: {message[0].lower()}{message[1:]}."


def read_config(path: Path) -> dict[str, Any]:
    """A TOML file's settings. Names may be spelled as the flags are, with hyphens."""
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read the config file {path}: {error}") from None
    return as_names(content)


def as_names(table: Mapping[str, Any]) -> dict[str, Any]:
    return {name.lower().replace("-", "_"): value for name, value in table.items()}
