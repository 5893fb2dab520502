"""The groups of settings that several commands share."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    WrapValidator,
    model_validator,
)

from etude.checkers.specs import DEFAULT_CODE_MEMORY, DEFAULT_TIMEOUT, Spec, parse_specs
from etude.config.base import Settings, Tag, flag
from etude.config.constraints import ConstraintSettings
from etude.config.values import (
    FullPath,
    JsonObject,
    ModelName,
    Size,
    Url,
    VariableName,
    as_name,
    as_url,
)
from etude.core.commands import split_command
from etude.core.images import USUAL_SIZE
from etude.core.paths import as_path
from etude.core.task import join_kind
from etude.core.user_code import IN_PYTHON, Passed, split_target, with_full_path
from etude.embed.encoder import DEFAULT_EMBEDDER
from etude.sandbox.limits import MB
from etude.strategies.context import TURNS
from etude.strategies.table import is_trainable, usual_strategy
from etude.tasks.columns import Wanted
from etude.tasks.loading import Reading

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEFAULT_IMAGE_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
ANSWER_TOKENS = 512
"""The usual room after a thinking budget."""
IN_SANDBOX = ("python", "workspace", "browser")
ON_FILES = ("search", "graph", "memory")
"""The built-in tools that are followed by the path of what they read."""
SCREEN = "screen:"
ENV_KINDS = ("tools", "environment", "agent")
"""The settings that give the model something to act on. At most one is set."""


def _as_cases(value: Any) -> Any:
    return "" if value and str(value).lower() == "none" else as_name(value)


def _as_columns(value: Any) -> Any:
    """One name is stored as text, so that it is the same setting however it was given."""
    if isinstance(value, list | tuple) and len(value) <= 1:
        return value[0] if value else None
    return value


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
    if kind.lower() in ON_FILES and argument:
        return f"{kind.lower()}:{as_path(argument.strip()).resolve()}"
    if kind.lower() == "mcp" and argument:
        if (target := argument.strip()).startswith(("http://", "https://")):
            as_url(target)
            return f"mcp:{target}"
        words = split_command(target)
        # Not resolved, since a virtual environment's interpreter is a link.
        return "mcp:" + shlex.join(os.path.abspath(w) if os.path.isfile(w) else w for w in words)  # noqa: PTH100, PTH113
    if not split_target(text)[0]:
        raise ValueError(
            "must be python, search:FOLDER, graph:FILE, memory:FILE, file.py, file.py:function, "
            "mcp:SERVER, workspace or browser"
        )
    return with_full_path(text)


def as_tools(value: Any) -> list[str]:
    tools = map(_as_tool, value if isinstance(value, list | tuple) else [value])
    return [tool for tool in tools if tool != "none"]


def tools_among(settings: Mapping[str, Any]) -> list[str]:
    """With the one that `graph` stands for."""
    graph = [f"graph:{settings['graph']}"] if settings.get("graph") else []
    own = as_tools(settings.get("tools") or [])
    return own + [tool for tool in as_tools(graph) if tool not in own]


def _as_environment(value: Any, _: Any) -> Any:
    if callable(value):
        return Passed.of(value)
    if value is None or (isinstance(value, str) and value.startswith(IN_PYTHON)):
        return value
    if isinstance(value, str) and value.startswith(SCREEN) and value != SCREEN:
        return f"{SCREEN}{as_path(value.removeprefix(SCREEN)).resolve()}"
    if not (isinstance(value, str) and split_target(value)[1]):
        raise ValueError("must be screen:FOLDER, file.py:Class or, from Python, the class itself")
    return with_full_path(value)


def _as_agent(value: Any) -> Any:
    if not (isinstance(value, str) and split_target(value)[1]):
        raise ValueError("must be file.py:function, since it runs in processes of its own")
    return with_full_path(value)


def _as_scorer(value: Any, _: Any) -> Any:
    if callable(value):
        return Passed.of(value)
    return value if value is None or isinstance(value, Passed) else str(parse_specs(str(value))[0])


Names = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
Tools = Annotated[list[str], WrapValidator(lambda value, _: as_tools(value))]
Environment = Annotated[str | None, WrapValidator(_as_environment)]
Agent = Annotated[str, BeforeValidator(_as_agent)]


class SandboxSettings(Settings):
    heading = "Sandbox"

    code_memory: Annotated[int, Size(MB, kilo=1024), Tag.RESUMABLE] = Field(
        DEFAULT_CODE_MEMORY, ge=32, le=2**24
    )
    """The memory that a run of the model's code may take, as in 512MB. A bare number is in MB."""
    sandbox: Annotated[bool, Tag.RESUMABLE] = True
    """Isolate the model's code. Without this it has your rights, your files and the network."""


class EnvSettings(SandboxSettings):
    """What the model may act on."""

    heading = "Tools, environments and agents"

    tools: Annotated[Tools, Tag.INHERITED, Tag.CODE, Tag.SECRET] = []
    """python, search:FOLDER for retrieval (RAG), graph:FILE, memory:FILE for a stream, file.py for
    its functions, file.py:function, or mcp: with a command or a URL; for a made project, workspace
    or browser. Repeat it for several. By default a run's own; none removes those."""
    graph: FullPath | None = None
    """A file of triples, for questions that follow its edges. It is short for --tools graph:FILE,
    and implies --checker entities."""
    environment: Annotated[Environment, Tag.INHERITED, Tag.CODE] = None
    """file.py:Class, a game or simulator with reset and step; or screen:FOLDER, for web pages that
    are seen in screenshots."""
    agent: Annotated[Agent | None, Tag.INHERITED, Tag.CODE] = None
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
    embedder: Annotated[ModelName, Tag.INHERITED] = Field(DEFAULT_EMBEDDER, min_length=1)
    """The sentence-transformers model of search, of a memory and of the rival for labels; or
    none."""
    time_column: Annotated[str | None, Tag.INHERITED] = None
    """The column with each task's date. The latest tasks are held out, and tools and a memory see
    only what came before a task."""

    @model_validator(mode="before")
    @classmethod
    def _graph_is_a_tool(cls, given: Any) -> Any:
        if isinstance(given, Mapping) and isinstance(given.get("graph"), str | os.PathLike):
            return {**given, "tools": tools_among(given)}
        return given

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        undated = ("search:", "graph:", "mcp:")
        if self.time_column and any(tool.startswith(undated) for tool in self.tools):
            raise ValueError(
                "search, graph and MCP tools know no dates, so with --time-column they could see "
                "the future. Use a function that takes as_of"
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
    def is_on_screen(self) -> bool:
        return (self.environment or "").startswith(SCREEN)

    @property
    def turns(self) -> int:
        return self.max_turns or {"": 1, "tools": TURNS}.get(self.kind, 20)

    @property
    def usual_strategy(self) -> str:
        is_local = not (isinstance(self, ConnectionSettings) and self.base_url)
        return usual_strategy(self.kind, self.tools, is_local=is_local)

    @property
    def has_graph(self) -> bool:
        return any(tool.startswith("graph:") for tool in self.tools or ())


class CheckSettings(SandboxSettings):
    """How replies are checked."""

    heading = "Checking and LLM judge"

    checker_timeout: Annotated[float, Tag.RESUMABLE] = Field(DEFAULT_TIMEOUT, gt=0)
    """Seconds that your checker, math, or a run of the model's code may take."""
    score_truncated: Annotated[bool, Tag.INHERITED] = False
    """Judge replies that were cut off like any other. Without this they earn nothing."""
    database: Annotated[FullPath | None, Tag.INHERITED] = None
    """The SQLite database of every task. It implies --checker sql, and its schema is shown."""
    judge_model: Annotated[ModelName | None, Tag.INHERITED] = None
    """The model of the judge checker: local, or with --judge-url the endpoint's name for it."""
    judge_url: Annotated[Url | None, Tag.INHERITED, Tag.SECRET] = None
    """The judge's OpenAI-compatible endpoint."""
    judge_key_env: Annotated[VariableName | None, Tag.RESUMABLE, Tag.INHERITED, Tag.SECRET] = None
    """The environment variable that holds that endpoint's key, as with --api-key-env."""


class ColumnSettings(Settings):
    """How rows are read."""

    heading = "Tasks and columns"

    prompt_column: Annotated[str | None, Tag.COLUMN] = None
    """The column with the prompts, as text or as chat messages."""
    answer_column: Annotated[list[str] | str | None, BeforeValidator(_as_columns), Tag.COLUMN] = (
        None
    )
    """The column with the answers, or none. Repeat it to make each answer a JSON object of
    several."""
    prompt_template: Annotated[str | None, Tag.INHERITED, Tag.COLUMN, Tag.PROSE] = None
    """Builds each prompt from several columns, as in "{title}: {body}". Beside images it may be one
    fixed question."""
    image_column: Annotated[Names, Tag.COLUMN] = []
    """The column with the images, or none. Repeat it to show several."""
    answer_separator: Annotated[str | None, Tag.INHERITED, Tag.COLUMN] = Field(None, min_length=1)
    """Splits an answer cell into several accepted answers, as "|" does."""

    def wanted(self) -> Wanted:
        return Wanted(
            self.prompt_column,
            self.answer_column,
            prompt_template=self.prompt_template,
            image_column=tuple(self.image_column),
            shows_tools=not (isinstance(self, EnvSettings) and self.is_interactive),
            keeps_masks="panorama" in (getattr(self, "method", ""), getattr(self, "strategy", "")),
        )

    def reading(self, specs: Sequence[Spec]) -> Reading:
        names = tuple(join_kind(spec.kind, spec.name) for spec in specs)
        if isinstance(self, CheckSettings) and self.database and not names:
            names = ("sql",)
        if isinstance(self, EnvSettings) and self.has_graph and not names:
            names = ("entities",)
        return Reading(self.wanted(), self.answer_separator, names)


class TaskSettings(ColumnSettings, CheckSettings):
    """How rows are read and checked."""


class ComputeSettings(Settings):
    """How a local model uses the machine."""

    heading = "Device and memory"

    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """Where to compute."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """What to compute in. Trained weights are always kept in float32. With auto, training on a CPU
    may multiply on 16-bit integers. A run that was trained in float32 answers in it."""
    memory: Annotated[float | None, Size(10**9), Tag.RESUMABLE] = Field(None, gt=0, le=1e6)
    """The memory for the weights, the KV cache and training, as in 8GB. A bare number is in GB. By
    default 80% of the machine's, or nearly all that a GPU has free."""
    batch_tokens: Annotated[int | None, Tag.RESUMABLE] = Field(None, ge=1)
    """The micro-batch: tokens whose activations are held at once. Training makes up a step by
    gradient accumulation. By default it follows from --memory."""


class ReplySettings(ComputeSettings):
    """Which model answers, and how it is asked."""

    heading = "Model and prompt"

    model: ModelName = Field(DEFAULT_MODEL, min_length=1)
    """A causal language model: its name on Hugging Face, a folder or a finished run. With none,
    training takes a larger SmolLM2 where a GPU or --minutes allows, and images take SmolVLM."""
    system: Annotated[str | None, Tag.PROSE] = None
    """A system prompt for every task."""
    chat_template_kwargs: Annotated[JsonObject, Tag.INHERITED] = {}
    """Arguments for the chat template, as JSON: '{"enable_thinking": false}'."""
    max_tokens: int | None = Field(None, ge=1, le=1_000_000)
    """The longest reply. By default it is chosen from the answers."""
    image_size: Annotated[int, Tag.INHERITED] = Field(USUAL_SIZE, ge=16, le=4096)
    """About the longest side, in pixels, at which a local model is shown images."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Decides the order of tasks and every sample."""


class ThinkingSettings(ReplySettings):
    heading = "Model and prompt"

    thinking_budget: Annotated[int, Tag.INHERITED] = Field(0, ge=0, le=1_000_000)
    """Close a local model's thinking after this many tokens, so that it answers. 0 sets no limit.
    By default the run's."""

    @model_validator(mode="after")
    def _leaves_room_to_answer(self) -> Self:
        if self.max_tokens is not None and self.thinking_budget >= self.max_tokens:
            raise ValueError(
                f"--thinking-budget {self.thinking_budget} leaves no room for an answer within "
                f"--max-tokens {self.max_tokens}, which counts the thinking too"
            )
        return self

    @property
    def tokens_for_budget(self) -> int:
        """Room for the longest thinking and an answer, or 0 with no budget."""
        return self.thinking_budget and self.thinking_budget + ANSWER_TOKENS


class ModelSettings(ReplySettings):
    heading = "Tasks and columns"

    list_labels: bool = True
    """If the answers are a closed set of labels that the prompts do not list, list them."""
    split_seed: int = Field(0, ge=0, lt=2**63)
    """Decides which tasks are picked to evaluate on. Runs that share it can be compared."""


class ClientSettings(Settings):
    """What may differ between two uses of one endpoint."""

    heading = "Requests and endpoints"

    api_key_env: Annotated[VariableName | None, Tag.RESUMABLE, Tag.ENDPOINT, Tag.SECRET] = None
    """The environment variable that holds the endpoint's key. Without it no key is sent, except
    OPENAI_API_KEY to https://api.openai.com."""
    concurrency: Annotated[int, Tag.RESUMABLE, Tag.ENDPOINT] = Field(8, ge=1, le=512)
    """Requests to the endpoint in flight at once."""
    request_timeout: Annotated[float, Tag.RESUMABLE, Tag.ENDPOINT] = Field(600, gt=0)
    """Seconds to wait for one reply from the endpoint."""


class ConnectionSettings(ClientSettings, ComputeSettings):
    """How a model is reached, here or at an endpoint."""

    heading = "Requests and endpoints"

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


class StrategySettings(Settings):
    heading = "Inference strategy"

    strategy: str = "once"
    """once, vote (self-consistency), best-of, deepconf, deepconf-online, plan, fuse, parathinker,
    panorama, debate or team, with a number as in vote:16; with tools, also act, sfr, proceed,
    retrieve, hops, chains or research. By default the run's. plan, debate, team and an untaught
    fuse have not beaten a vote."""
    scorer: Annotated[str | None, WrapValidator(_as_scorer), Tag.INFERENCE, Tag.CODE] = None
    """What best-of ranks by: a checker that needs no reference. By default log-probability."""
    temperature: Annotated[float | None, Tag.INFERENCE] = Field(None, ge=0, le=100)
    """By default 0 for one sample, and 1 for several."""
    voter: Annotated[str, Tag.INFERENCE] = ""
    """With tools, the strategy of each attempt in a vote, a team or a calibration, such as act or
    hops. By default the one that the run was trained in, or else the usual one."""
    plain_vote: Annotated[bool, Tag.INFERENCE] = False
    """vote, best-of and deepconf then leave out the greedy reply, and run no SQL to compare it.
    plan's judge only writes its rulings."""

    @model_validator(mode="after")
    def _can_sample(self) -> Self:
        if self.temperature and self.temperature < 0.01:
            raise ValueError("--temperature must be 0, or at least 0.01")
        if self.voter and not is_trainable(self.voter):
            raise ValueError("--voter must be act, retrieve, hops, chains, research or team")
        return self


class FewShotSettings(Settings):
    heading = "Few-shot examples"

    cases: Annotated[str | None, BeforeValidator(_as_cases), Tag.INFERENCE] = None
    """A run of remember or evolve, whose cases go into each prompt as few-shot examples. By default
    the run's own; or none."""
    shots: Annotated[int, Tag.INFERENCE] = Field(4, ge=1, le=128)
    """How many few-shot examples are recalled."""
    recall: Annotated[Literal["similar", "learned", "random"], Tag.INFERENCE] = "similar"
    """Which: the most similar, those that were learned to be most useful, or any."""


KV_KEYS = 256


def _as_bits(value: Any) -> Any:
    return int(value) if isinstance(value, str) and value.strip().isdecimal() else value


class ExpertSettings(Settings):
    heading = "Device and memory"

    expert_memory: Annotated[float | None, Size(10**9), Tag.INFERENCE] = Field(None, gt=0, le=1e6)
    """Leave a mixture's experts on the disk, and hold this much of them, as in 800MB. It runs on a
    CPU. With distill, train a prerouter and a recovery adapter for that."""
    expert_bits: Annotated[Literal[16, 4], BeforeValidator(_as_bits), Tag.INFERENCE] = 16
    """With --expert-memory: 16 reads the experts as they are. 4 rounds them, which changes
    replies."""
    expert_routing: Annotated[Literal["exact", "predicted"], Tag.INFERENCE] = "exact"
    """With --expert-memory: predicted lets the prerouter choose the experts, and not only fetch
    them early. It changes replies."""

    @property
    def changes_experts(self) -> bool:
        return (self.expert_bits, self.expert_routing) != (16, "exact")


class QuantizationSettings(ExpertSettings):
    heading = "Device and memory"

    quantization: Annotated[Literal["none", "int8"], Tag.INFERENCE] = "none"
    """int8 answers faster on a CPU, from weights that are rounded to 8 bits. It may change
    replies."""
    kv_bits: Annotated[Literal[32, 8, 4], BeforeValidator(_as_bits), Tag.INFERENCE] = 32
    """Round the keys and values of long prompts, so that more fit a CPU's memory. It may change
    replies."""
    kv_disk: Annotated[FullPath | None, Tag.INFERENCE] = None
    """A folder for the keys and values of long prompts, of which a reply then reads only
    --kv-keys. It runs on a CPU, more slowly, and changes replies."""
    kv_keys: Annotated[int, Tag.INFERENCE] = Field(KV_KEYS, ge=40, le=1_000_000)
    """With --kv-disk: the tokens that each head attends to."""

    @property
    def roundings(self) -> dict[str, int]:
        """What is set of that which rounds or skips experts, keys or values."""
        changes = {
            "expert_bits": 0 if self.expert_bits == 16 else self.expert_bits,
            "predicted_routing": int(self.expert_routing == "predicted"),
            "kv_bits": 0 if self.kv_bits == 32 else self.kv_bits,
            "kv_keys": self.kv_keys if self.kv_disk else 0,
        }
        return {name: value for name, value in changes.items() if value}

    @model_validator(mode="after")
    def _has_one_kind_of_cache(self) -> Self:
        if self.kv_disk and self.kv_bits != 32:
            raise ValueError("give --kv-bits or --kv-disk, and not both")
        return self


LOCAL_ONLY = tuple(QuantizationSettings.model_fields)


class AskSettings(
    QuantizationSettings,
    StrategySettings,
    FewShotSettings,
    ConstraintSettings,
    EnvSettings,
    ConnectionSettings,
    CheckSettings,
    ThinkingSettings,
):
    """All that decides how a model answers, here or at an endpoint."""

    heading = "Requests and endpoints"

    model: ModelName = ""
    """A name on Hugging Face, a folder or a run. With --base-url, the endpoint's name for it."""
    max_tokens: Annotated[int | None, Tag.INHERITED] = Field(None, ge=1, le=1_000_000)
    """The longest reply. By default the run's; else 512, or 2,048 with thinking or an endpoint."""
    logprobs: Annotated[bool, Tag.ENDPOINT] = False
    """Ask the endpoint for log-probabilities, which best-of and calibrate can use."""

    @model_validator(mode="after")
    def _quantises_locally(self) -> Self:
        for name, field in QuantizationSettings.model_fields.items():
            if self.base_url and getattr(self, name) != field.default:
                raise ValueError(f"{flag(name)} is for a local model, and takes no --base-url")
        return self

    @model_validator(mode="after")
    def _closes_thinking_locally(self) -> Self:
        if self.thinking_budget and self.base_url:
            raise ValueError(
                "An endpoint's thinking cannot be closed from here, so --base-url needs "
                "--thinking-budget 0. If it has a limit of its own, set that with --extra-body"
            )
        return self


def without_replaced(inherited: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Other tools, or another judge, replace all that a run says of its own."""
    replaced: set[str] = set()
    if given.keys() & {*ENV_KINDS, "graph"}:
        replaced |= set(ENV_KINDS)
    if given.keys() & {"judge_model", "judge_url"}:
        replaced |= {"judge_model", "judge_url", "judge_key_env"}
    return {name: value for name, value in inherited.items() if name not in replaced}
