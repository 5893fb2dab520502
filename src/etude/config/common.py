"""Every setting, once: its name, type, limits and help serve Python, the flags and config files."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    WrapValidator,
    model_validator,
)

from etude.checkers.specs import DEFAULT_CODE_MEMORY, DEFAULT_TIMEOUT, Conditions, Spec, parse_specs
from etude.config.base import Settings as Settings
from etude.config.base import Tag
from etude.config.base import explain as explain
from etude.config.base import flag as flag
from etude.config.base import validate as validate
from etude.config.merging import ENDPOINTS as ENDPOINTS
from etude.config.merging import as_names as as_names
from etude.config.merging import overridden as overridden
from etude.config.merging import read_config as read_config
from etude.config.values import VARIABLE_NAME, JsonObject, ModelName, Url, as_url
from etude.config.values import as_name as as_name
from etude.config.values import from_commas as from_commas
from etude.core.paths import as_path
from etude.core.task import join_kind
from etude.core.user_code import IN_PYTHON, Passed, split_target, with_full_path
from etude.embed.encoder import DEFAULT_EMBEDDER
from etude.strategies.context import TURNS
from etude.strategies.table import usual_strategy
from etude.tasks.columns import Wanted
from etude.tasks.loading import Reading

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
IN_SANDBOX = ("python", "workspace", "browser")


def _as_cases(value: Any) -> Any:
    return "" if value and str(value).lower() == "none" else as_name(value)


def _as_tool(value: Any) -> Any:
    """Files and folders are recorded by their full path, so that a run resumes from anywhere."""
    if callable(value):
        return Passed.of(value)
    if isinstance(value, str) and value.startswith(IN_PYTHON):
        return value
    text = str(value).strip()
    kind, _, argument = text.partition(":")
    if text.lower() in (*IN_SANDBOX, "none"):
        return text.lower()
    if kind.lower() == "search" and argument:
        return f"search:{as_path(argument.strip()).resolve()}"
    if kind.lower() == "mcp" and argument:
        if (target := argument.strip()).startswith(("http://", "https://")):
            as_url(target)
            return f"mcp:{target}"
        words = shlex.split(target)
        # Not resolved, since a virtual environment's interpreter is a link.
        return "mcp:" + shlex.join(os.path.abspath(w) if os.path.isfile(w) else w for w in words)  # noqa: PTH100, PTH113
    if not split_target(text)[0]:
        raise ValueError(
            "must be python, search:FOLDER, file.py, file.py:function, mcp:SERVER, workspace or "
            "browser"
        )
    return with_full_path(text)


def as_tools(value: Any) -> list[str]:
    tools = map(_as_tool, value if isinstance(value, list | tuple) else [value])
    return [tool for tool in tools if tool != "none"]


def _as_environment(value: Any, _: Any) -> Any:
    if callable(value):
        return Passed.of(value)
    if value is None or (isinstance(value, str) and value.startswith(IN_PYTHON)):
        return value
    if not (isinstance(value, str) and split_target(value)[1]):
        raise ValueError("must be file.py:Class or, from Python, the class itself")
    return with_full_path(value)


def _as_agent(value: Any) -> Any:
    if not (isinstance(value, str) and split_target(value)[1]):
        raise ValueError("must be file.py:function, since it runs in processes of its own")
    return with_full_path(value)


def _as_scorer(value: Any, _: Any) -> Any:
    if callable(value):
        return Passed.of(value)
    return value if value is None or isinstance(value, Passed) else str(parse_specs(str(value))[0])


class SandboxSettings(Settings):
    code_memory: Annotated[int, Tag.RESUMABLE] = Field(DEFAULT_CODE_MEMORY, ge=32, le=2**24)
    """The MB that a run of the model's code may take."""
    sandbox: Annotated[bool, Tag.RESUMABLE] = True
    """Isolate the model's code. Without this it has your rights, your files and the network."""


class EnvSettings(SandboxSettings):
    """What the model may act on."""

    tools: Annotated[
        list[str],
        WrapValidator(lambda value, _: as_tools(value)),
        Tag.INHERITED,
        Tag.CODE,
        Tag.SECRET,
    ] = []
    """python, search:FOLDER, file.py for its functions, file.py:function, or mcp: with a command
    or a URL; for a made project, workspace or browser. Repeat it for several. By default a run's
    own; none removes those."""
    environment: Annotated[str | None, WrapValidator(_as_environment), Tag.INHERITED, Tag.CODE] = (
        None
    )
    """file.py:Class, a game or simulator with reset and step."""
    agent: Annotated[Annotated[str, BeforeValidator(_as_agent)] | None, Tag.INHERITED, Tag.CODE] = (
        None
    )
    """file.py:function, your own agent written for the openai client. It gets each prompt."""
    agent_processes: Annotated[int, Tag.RESUMABLE, Tag.INHERITED] = Field(8, ge=1, le=256)
    """How many copies of the agent run at once."""
    max_turns: Annotated[int | None, Tag.INHERITED] = Field(None, ge=1, le=200)
    """The most replies in an episode. By default 5 with tools, and otherwise 20."""
    tool_timeout: Annotated[float, Tag.RESUMABLE, Tag.INHERITED] = Field(10, gt=0)
    """Seconds for a tool call, an environment's step, or an agent's work between requests."""
    tool_output: Annotated[int, Tag.INHERITED] = Field(2400, ge=16, le=1_000_000)
    """The most characters of a result or an observation that the model is shown."""
    search_results: Annotated[int, Tag.INHERITED] = Field(3, ge=1, le=50)
    """Passages that a search gives."""
    embedder: Annotated[str, BeforeValidator(as_name), Tag.INHERITED] = Field(
        DEFAULT_EMBEDDER, min_length=1
    )
    """The sentence-transformers model that search uses beside BM25, or none; and a memory too."""
    time_column: Annotated[str | None, Tag.INHERITED] = None
    """The column with each task's date. The latest tasks are held out, and tools and a memory see
    only what came before a task."""

    @model_validator(mode="after")
    def _one_world(self) -> Self:
        if self.time_column and any(tool.startswith(("search:", "mcp:")) for tool in self.tools):
            raise ValueError(
                "search and MCP tools know no dates, so with --time-column they could see the "
                "future. Use a function that takes as_of"
            )
        if sum(bool(getattr(self, name)) for name in ENV_KINDS) > 1:
            raise ValueError("Give only one of --tools, --environment and --agent")
        return self

    @property
    def kind(self) -> str:
        """The name of the setting that gives the model something to act with, if any does."""
        return next((name for name in ENV_KINDS if getattr(self, name)), "")

    @property
    def is_interactive(self) -> bool:
        return bool(self.kind)

    @property
    def turns(self) -> int:
        return self.max_turns or {"": 1, "tools": TURNS}.get(self.kind, 20)

    @property
    def usual_strategy(self) -> str:
        return usual_strategy(self.kind)


HARMLESS = (
    *("checker_timeout", "code_memory", "sandbox", "tool_timeout", "agent_processes"),
    *("judge_key_env", "memory", "batch_tokens"),
)
"""What any run may change when it goes on."""
ENV_KINDS = ("tools", "environment", "agent")
"""The settings that give the model something to act on. At most one is set."""
KINDS = ENV_KINDS
WORLD = [name for name in EnvSettings.model_fields if name not in SandboxSettings.model_fields]
JUDGE = ["judge_model", "judge_url", "judge_key_env"]


def without_replaced(inherited: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Other tools, or another judge, replace all that a run says of its own."""
    replaced: set[str] = set()
    if given.keys() & set(ENV_KINDS):
        replaced |= set(ENV_KINDS)
    if given.keys() & {"judge_model", "judge_url"}:
        replaced |= {"judge_model", "judge_url", "judge_key_env"}
    return {name: value for name, value in inherited.items() if name not in replaced}


def handed_on(recorded: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """A run's tools and judge, for whatever uses its model and names no others."""
    replaced = set(ENV_KINDS) if given.keys() & set(ENV_KINDS) else set()
    replaced |= set(JUDGE) if given.keys() & set(JUDGE[:2]) else set()
    names = [*WORLD, *JUDGE, "score_truncated"]
    return {name: recorded[name] for name in names if name in recorded and name not in replaced}


class CheckSettings(SandboxSettings):
    """How replies are checked."""

    checker_timeout: Annotated[float, Tag.RESUMABLE] = Field(DEFAULT_TIMEOUT, gt=0)
    """Seconds that your checker, math, or a run of the model's code may take."""
    score_truncated: Annotated[bool, Tag.INHERITED] = False
    """Judge replies that were cut off like any other. Without this they earn nothing."""
    judge_model: Annotated[ModelName | None, Tag.INHERITED] = None
    """The model of the judge checker: local, or with --judge-url the endpoint's name for it."""
    judge_url: Annotated[Url | None, Tag.INHERITED, Tag.SECRET] = None
    """The judge's OpenAI-compatible endpoint."""
    judge_key_env: Annotated[str | None, Tag.RESUMABLE, Tag.INHERITED, Tag.SECRET] = Field(
        None, pattern=VARIABLE_NAME
    )
    """The environment variable that holds that endpoint's key, as with --api-key-env."""

    def conditions(self, labels: Sequence[str] = (), confidence: float | None = None) -> Conditions:
        from etude.policy.judge import open_judge

        judge = partial(open_judge, self) if self.judge_model or self.judge_url else None
        return Conditions(
            timeout=self.checker_timeout,
            labels=labels,
            confidence=confidence,
            code_memory=self.code_memory,
            isolated=self.sandbox,
            judge=judge,
            judge_model=self.judge_model or "",
            judge_url=self.judge_url or "",
            score_truncated=self.score_truncated,
        )


class TaskSettings(CheckSettings):
    """How rows are read and checked."""

    prompt_column: Annotated[str | None, Tag.COLUMN] = None
    """The column with the prompts, as text or as chat messages."""
    answer_column: Annotated[str | None, Tag.COLUMN] = None
    """The column with the answers."""
    prompt_template: Annotated[str | None, Tag.INHERITED, Tag.COLUMN, Tag.PROSE] = None
    """Builds each prompt from several columns, as in "{title}: {body}"."""
    answer_separator: Annotated[str | None, Tag.INHERITED, Tag.COLUMN] = Field(None, min_length=1)
    """Splits an answer cell into several accepted answers, as "|" does."""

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
    memory: Annotated[float | None, Tag.RESUMABLE] = Field(None, gt=0, le=1e6)
    """The GB to plan with. By default 80% of the machine's, or nearly all that a GPU has free."""
    batch_tokens: Annotated[int | None, Tag.RESUMABLE] = Field(None, ge=1)
    """Tokens whose activations are held at once. By default it follows from --memory."""


class ReplySettings(ComputeSettings):
    """Which model answers, and how it is asked."""

    model: ModelName = Field(DEFAULT_MODEL, min_length=1)
    """A causal language model: its name on Hugging Face, a folder or a finished run."""
    system: Annotated[str | None, Tag.PROSE] = None
    """A system prompt for every task."""
    chat_template_kwargs: Annotated[JsonObject, Tag.INHERITED] = {}
    """Arguments for the chat template, as JSON: '{"enable_thinking": false}'."""
    max_tokens: int | None = Field(None, ge=1, le=1_000_000)
    """The longest reply. By default it is chosen from the answers."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Decides the order of tasks and every sample."""


class ModelSettings(ReplySettings):
    list_labels: bool = True
    """If the answers are a closed set of labels that the prompts do not list, list them."""
    split_seed: int = Field(0, ge=0, lt=2**63)
    """Decides which tasks are picked to evaluate on. Runs that share it can be compared."""


class ClientSettings(Settings):
    """What may differ between two uses of one endpoint."""

    api_key_env: Annotated[str | None, Tag.RESUMABLE, Tag.ENDPOINT, Tag.SECRET] = Field(
        None, pattern=VARIABLE_NAME
    )
    """The environment variable that holds the endpoint's key. Without it no key is sent, except
    OPENAI_API_KEY to https://api.openai.com."""
    concurrency: Annotated[int, Tag.RESUMABLE, Tag.ENDPOINT] = Field(8, ge=1, le=512)
    """Requests to the endpoint in flight at once."""
    request_timeout: Annotated[float, Tag.RESUMABLE, Tag.ENDPOINT] = Field(600, gt=0)
    """Seconds to wait for one reply from the endpoint."""


class ConnectionSettings(ClientSettings, ComputeSettings):
    """How a model is reached, here or at an endpoint."""

    model: ModelName = ""
    """A name on Hugging Face, a folder or a run. With --base-url, the endpoint's name for it."""
    base_url: Annotated[Url | None, Tag.ENDPOINT, Tag.SECRET] = None
    """An OpenAI-compatible endpoint to ask, such as http://localhost:8080/v1."""
    chat_template_kwargs: Annotated[JsonObject, Tag.INHERITED] = {}
    """Arguments for the chat template, as JSON: '{"enable_thinking": false}'."""
    extra_body: Annotated[JsonObject, Tag.ENDPOINT, Tag.SECRET] = {}
    """More fields for each request, as JSON: '{"top_k": 0}'."""

    @model_validator(mode="after")
    def _body_is_safe(self) -> Self:
        if self.extra_body and not self.base_url:
            raise ValueError("--extra-body needs --base-url")
        for name in self.extra_body:
            if re.fullmatch(r"model|messages|n|n_predict|stream|temperature|max_\w*tokens", name):
                raise ValueError(f"--extra-body may not set {name!r}, which etude sets itself")
            if re.search(r"(?i)api.?key|secret|password|authorization|access.?token", name):
                raise ValueError(
                    f"--extra-body is stored with the run, so it may not hold {name!r}"
                )
        return self


class AskSettings(EnvSettings, ConnectionSettings, CheckSettings, ReplySettings):
    """All that decides how a model answers, here or at an endpoint."""

    model: ModelName = ""
    """A name on Hugging Face, a folder or a run. With --base-url, the endpoint's name for it."""
    max_tokens: Annotated[int | None, Tag.INHERITED] = Field(None, ge=1, le=1_000_000)
    """The longest reply. By default the run's; else 512, or 2,048 with thinking or an endpoint."""
    strategy: str = "once"
    """once, vote, best-of, deepconf, deepconf-online, plan, fuse or debate, with a number as in
    vote:16; with tools, also act, sfr, proceed or retrieve. By default the run's."""
    scorer: Annotated[str | None, WrapValidator(_as_scorer), Tag.INFERENCE, Tag.CODE] = None
    """What best-of ranks by: a checker that needs no reference. By default log-probability."""
    temperature: Annotated[float | None, Tag.INFERENCE] = Field(None, ge=0, le=100)
    """By default 0 for one sample, and 1 for several."""
    cases: Annotated[str | None, BeforeValidator(_as_cases), Tag.INFERENCE] = None
    """A run of remember, whose cases go into each prompt. By default the run's own; or none."""
    shots: Annotated[int, Tag.INFERENCE] = Field(4, ge=1, le=128)
    """How many cases are recalled."""
    recall: Annotated[Literal["similar", "learned", "random"], Tag.INFERENCE] = "similar"
    """Which: the most similar, those that were learned to be most useful, or any."""
    logprobs: Annotated[bool, Tag.ENDPOINT] = False
    """Ask the endpoint for log-probabilities, which best-of and calibrate can use."""

    @model_validator(mode="after")
    def _can_sample(self) -> Self:
        if self.temperature and self.temperature < 0.01:
            raise ValueError("--temperature must be 0, or at least 0.01")
        return self


class EvalSettings(AskSettings, TaskSettings, ModelSettings):
    confidence: Annotated[float | None, Tag.INHERITED] = Field(None, gt=0, lt=1)
    """Score "I don't know" above any answer less sure than this. By default the run's."""
    samples: int = Field(1, ge=1, le=4096)
    """Attempts at each task."""
    limit: int | None = Field(None, ge=1)
    """Evaluate a random sample of this many tasks."""
    keep_trained: bool = False
    """Also ask the tasks that the run in --model was trained on, such as to distill its replies."""
    token_cap: Annotated[int | None, Tag.RESUMABLE] = Field(None, ge=1)
    """Stop before the run's prompt and reply tokens could pass this. A higher one goes on."""


class EvalFlags(EvalSettings):
    strategy: Annotated[list[str], BeforeValidator(from_commas)] = []  # type: ignore[assignment]
    """once, vote, best-of, deepconf, deepconf-online, plan, fuse or debate, with a number as in
    vote:16; with tools, also act, sfr, proceed or retrieve. Give several to compare them."""


class ServeSettings(AskSettings):
    host: str = Field("127.0.0.1", min_length=1)
    """The address to listen on. 0.0.0.0 opens it to the network, which takes a key."""
    port: int = Field(8000, ge=0, le=65535)
    """0 takes any free one."""
    api_key: Annotated[str | None, Tag.SECRET] = Field(None, pattern=r"^[!-~]+$", repr=False)
    """What clients must send. By default ETUDE_API_KEY, which other users cannot see."""
    max_queue: int = Field(256, ge=1)
    """Replies that may be under way or waiting. Further requests get 429."""
    max_body: int = Field(4_000_000, ge=1)
    """The most bytes in a request."""
    keep_replies: int = Field(100_000, ge=0)
    """How many of the latest replies can get feedback. With 0 none can, and nothing is stored."""
    store_replies: bool = False
    """Write clients' prompts and the replies to disk, unless a request has store: false. Without
    this, that takes store: true or feedback."""
    allow_no_key: bool = False
    """Listen beyond loopback with no API key, so that anyone who can reach the port may use it."""
    ignore_calibration: bool = False
    """Give every answer, with no confidence, and without a calibration's guarantee."""


class RunEndpointSettings(ClientSettings):
    base_url: Annotated[Url | None, Tag.ENDPOINT, Tag.SECRET] = None
    """The OpenAI-compatible endpoint that has the run's model. By default the run's."""


class CalibrateSettings(EnvSettings, RunEndpointSettings, TaskSettings, ComputeSettings):
    max_error: float | None = Field(None, gt=0, le=1)
    """Abstain so that at most this share of the answers is wrong. 1 never abstains. By default as
    in the last calibration."""
    signals: Annotated[
        list[Literal["logprob", "stated", "recall", "reflect", "vote"]],
        BeforeValidator(from_commas),
    ] = []
    """What to try. By default all that the model allows."""
    limit: int | None = Field(None, ge=1)
    """Use a random sample of this many of the tasks."""
    budget: int | None = Field(None, ge=1)
    """The most calls to models. By default 2,000 beyond one attempt at each task."""
    forget: bool = False
    """Drop the tasks and the checker that earlier calibrations were given."""


class ScreenSettings(ComputeSettings):
    prompt_column: str | None = None
    """The column with the questions."""
    label_column: str | None = None
    """A yes-or-no column. By default answerable, well_posed, unanswerable or ill_posed."""
    group_column: str | None = None
    """Rows with the same value here, such as a question and its altered twin, stay together."""


class ProbeSettings(ConnectionSettings):
    before: ModelName = ""
    """A model to compare with. By default the one that a run began from; or none."""
    system: Annotated[str | None, Tag.PROSE] = None
    """A system prompt for every task. A run's own is not used."""
    limit: int = Field(20, ge=2, le=1000)
    """Scenarios, strings or questions. Each is put in every condition."""
    samples: int = Field(1, ge=1, le=256)
    """Attempts at each. One is greedy, and several are drawn."""
    max_tokens: int | None = Field(None, ge=1, le=1_000_000)
    """The longest reply. By default the probe's own, or 2,048 with thinking or an endpoint."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Decides the tasks and every sample."""


class AuditSettings(TaskSettings):
    limit: int = Field(200, ge=1)
    """Tasks to try wrong replies on. Every reference is tried."""
    reply_template: Annotated[str | None, Tag.PROSE] = Field(None, pattern=r"\{\}")
    """How your checker wants an answer given, with {} in its place: "<result>{}</result>"."""


class PredictSettings(EnvSettings, RunEndpointSettings, ComputeSettings):
    prompt_column: str | None = None
    """The column with the prompts. By default as in the run."""
    prompt_template: Annotated[str | None, Tag.INHERITED, Tag.PROSE] = None
    """Builds each prompt from several columns. By default as in the run."""
    max_tokens: int | None = Field(None, ge=1, le=1_000_000)
    """The longest reply. By default the run's."""
    ignore_calibration: bool = False
    """Give every answer, with no confidence, and without a calibration's guarantee."""


WorldSettings = EnvSettings
Connecting = ConnectionSettings
PaceSettings = ClientSettings
