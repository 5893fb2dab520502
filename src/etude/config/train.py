"""The settings of `train`, `distill` and `prefer`."""

import json
import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from etude.config.base import Settings, Tag, flag
from etude.config.common import (
    ClientSettings,
    EnvSettings,
    ExpertSettings,
    ModelSettings,
    TaskSettings,
    ThinkingSettings,
)
from etude.config.constraints import ConstraintSettings
from etude.config.merging import as_names
from etude.config.values import FullPath, JsonObject, ModelName, Url, from_commas
from etude.core.user_code import IN_PYTHON, split_target, with_full_path
from etude.strategies.table import is_program, is_trainable, require_support

MAX_ATTEMPTS_PER_STEP = 65_536
MAX_STEPS = 10_000_000
SELECTOR_EPOCHS = 5
MOST_EPOCHS_IN_TIME = 12
"""The passes over given replies that a time budget allows. More would only learn them by heart."""
CLOSE_THINKING = "close-thinking"
"""The method of `distill` that learns to keep to a thinking budget."""
PARATHINKER, PANORAMA = "parathinker", "panorama"
COCONUT, EDGE0, SPECTRAL_SHIFT = "coconut", "edge0", "spectral-shift"
METHODS_OF_FLAGS = {
    "latent_steps": COCONUT,
    "expert_memory": EDGE0,
    "extend_context": SPECTRAL_SHIFT,
}
TEXT_METHODS = ("text", SPECTRAL_SHIFT)
PLANNING = {"steps", "method", "kl"}
"""Whoever gives one of these settings has a plan of their own."""
FOR_THE_LOOP = ("grpo-roc", "sfr", "air", "proceed")
"""The methods that learn from the calls of a free loop."""
FLAGS = ("clip", "clip_high", "kl")
"""Options of methods that have flags of their own."""


def _as_method(value: Any) -> Any:
    """A file is recorded by its full path, so that a run resumes from anywhere."""
    if not isinstance(value, str) or value.startswith(IN_PYTHON):
        return value
    if split_target(value)[1]:
        return with_full_path(value)
    return value.strip().lower().replace("_", "-")


def _as_options(value: Any) -> Any:
    """From a table, or from texts like `name=value`, whose value is JSON or else plain text."""

    def parsed(text: str) -> tuple[str, Any]:
        name, equals, given = text.partition("=")
        if not equals:
            raise ValueError("must be like name=value")
        try:
            return name.strip(), json.loads(given)
        except (ValueError, RecursionError):
            return name.strip(), given.strip()

    try:
        texts = [value] if isinstance(value, str) else value
        table = value if isinstance(value, Mapping) else dict(map(parsed, texts))
        options = as_names(json.loads(json.dumps({**table})))
    except (TypeError, AttributeError):
        raise ValueError("must be like name=value, with values that JSON can hold") from None
    if flagged := options.keys() & FLAGS:
        raise ValueError(f"give that as {flag(min(flagged))}")
    return options


MethodName = Annotated[str, BeforeValidator(_as_method)]


class StepSettings(Settings):
    heading = "Steps and sampling"

    minutes: Annotated[float | None, Tag.RESUMABLE] = Field(None, gt=0, le=1_000_000)
    """The time for the whole run, with its evaluations. The run takes as many steps as fit."""
    steps: Annotated[int | None, Tag.RESUMABLE] = Field(None, ge=1, le=MAX_STEPS)
    """How many batches to learn from. By default as many as --epochs takes."""
    prompts_per_step: int = Field(8, ge=1)
    """Tasks in each step. The batch size is this times --samples."""
    samples: int = Field(8, ge=1)
    """The group size: attempts at each task, which are compared with one another."""
    min_tokens: int = Field(0, ge=0)
    """While training, a reply may not end before this many tokens."""
    temperature: float = Field(1.0, ge=0.01, le=100)
    """For the attempts in training. Evaluation is greedy."""
    updates_per_batch: int = Field(1, ge=1, le=100)
    """Optimiser steps on each step's attempts."""


class OptimiserSettings(Settings):
    heading = "Learning rate and optimiser"

    lr: Annotated[float | None, Tag.RESUMABLE] = Field(None, ge=0)
    """The peak learning rate. By default it is chosen from the model's width."""
    schedule: Literal["constant", "linear", "cosine"] = "linear"
    """How the learning rate falls after the warm-up."""
    warmup_steps: int = Field(3, ge=0)
    """Steps over which the learning rate rises."""
    max_grad_norm: float = Field(1.0, ge=0)
    """Gradients are clipped to this norm. 0 turns that off."""
    weight_decay: float = Field(0.0, ge=0)
    """AdamW's weight decay."""


class LoraSettings(Settings):
    heading = "LoRA and QLoRA"

    lora: int = Field(0, ge=0, le=4096)
    """Train a LoRA adapter of this rank. 0 trains all the weights."""
    lora_alpha: float | None = Field(None, gt=0)
    """LoRA's alpha. By default twice the rank."""
    lora_targets: Annotated[list[str], BeforeValidator(from_commas)] = []
    """Modules to adapt, as in q_proj,v_proj. By default all linear layers but the head."""
    four_bit: bool | None = None
    """QLoRA: with --lora, quantise the frozen weights to 4 bits. By default if a GPU has no other
    way."""


class ValidationSettings(Settings):
    heading = "Held-out tasks and validation"

    holdout: int | None = Field(None, ge=0)
    """Tasks to evaluate on; 0 for none. By default all of --test, or a fifth, up to 200."""
    validation: int | None = Field(None, ge=0)
    """Tasks that choose the best step; 0 for none. By default a tenth, up to 100, and more of a
    small file."""
    eval_every: int | None = Field(None, ge=1)
    """Steps between validations. By default a fifth of the run, and at least 10."""
    audit: bool = True
    """Look over the tasks before training, and try the checker on wrong replies and cheap ones."""


class CheckpointSettings(Settings):
    heading = "Checkpoints, tracking and sharding"

    save_every: Annotated[int | None, Tag.RESUMABLE] = Field(None, ge=1)
    """Steps between checkpoints. By default one is saved every five minutes."""
    keep_checkpoints: Annotated[int, Tag.RESUMABLE] = Field(1, ge=1)
    """How many checkpoints to keep."""
    checkpoint_folder: Annotated[FullPath | None, Tag.RESUMABLE] = None
    """Keep the checkpoints in this folder. Sharding over hosts needs one that they all see."""
    track: Annotated[Literal["tensorboard", "wandb"] | None, Tag.RESUMABLE] = None
    """Also send the metrics there."""
    shard: Annotated[bool | None, Tag.RESUMABLE] = None
    """Under torchrun, share out gradients and optimiser state. By default if they do not fit."""
    vocabulary_ring: Annotated[bool, Tag.RESUMABLE] = False
    """With --shard, pass parts of the embedding and the head round the processes, and never
    gather them to learn."""


class LearnSettings(
    StepSettings,
    OptimiserSettings,
    LoraSettings,
    ValidationSettings,
    ConstraintSettings,
    CheckpointSettings,
    EnvSettings,
    TaskSettings,
    ModelSettings,
):
    """What `train`, `distill` and `prefer` share."""

    command: ClassVar[str]
    heading = "Method"

    method: Annotated[MethodName, Tag.CODE]
    options: Annotated[list[str] | dict[str, Any], BeforeValidator(_as_options)] = {}
    """One of the method's own options, as in cap=2. Repeat it for several."""
    strategy: str = ""
    """How the model uses its tools: act, retrieve, hops, chains, research or team. By default as
    the starting run does, or else chains for a graph alone, hops for a search alone, and act."""
    # These two are declared again for tags that only training gives them.
    list_labels: Annotated[bool, Tag.INHERITED] = True
    """If the answers are a closed set of labels that the prompts do not list, list them."""
    score_truncated: Annotated[bool, Tag.RESUMABLE, Tag.INHERITED] = False
    """Judge replies that were cut off like any other. Without this they earn nothing."""

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.max_tokens is not None and self.min_tokens > self.max_tokens:
            raise ValueError("--min-tokens is above --max-tokens")
        if self.prompts_per_step * self.samples > MAX_ATTEMPTS_PER_STEP:
            raise ValueError(f"--prompts-per-step × --samples is above {MAX_ATTEMPTS_PER_STEP:,}")
        has_lora = self.lora or self.implied_by({"method": self.method}).get("lora")
        if not has_lora and (self.lora_alpha or self.lora_targets or self.four_bit):
            raise ValueError("--lora-alpha, --lora-targets and --four-bit need --lora RANK")
        if has_lora and self.shard:
            raise ValueError("--shard is for full fine-tuning: an adapter's state is small")
        if self.vocabulary_ring and not self.shard:
            raise ValueError("--vocabulary-ring needs --shard")
        if self.strategy:
            if not is_trainable(self.strategy):
                raise ValueError(
                    "Training's --strategy is act, retrieve, hops, chains, research or team. The "
                    "others are for eval, predict and serve"
                )
            require_support(self.strategy, self.kind)
            if self.method in FOR_THE_LOOP and self.strategy != "act":
                raise ValueError(f"--method {self.method} needs --strategy act")
            if self.command != "train" and not (
                self.strategy == "act" or is_program(self.strategy)
            ):
                raise ValueError(f"{self.strategy} learns only from rewards, with etude train")
        return self

    @property
    def used_strategy(self) -> str:
        return self.strategy or ("act" if self.method in FOR_THE_LOOP else self.usual_strategy)

    @classmethod
    def implied_by(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """The defaults that other settings change."""
        return {}

    @property
    def is_given(self) -> bool:
        """Whether the replies to learn come with the tasks."""
        return False

    @property
    def chosen(self) -> dict[str, Any]:
        """The options, which validation has made a dict."""
        assert isinstance(self.options, dict)
        return self.options

    def steps_for(self, items: int) -> int:
        """For a stage that goes through so many given items."""
        return self.steps or 1

    def unused(self) -> list[str]:
        """Those that were given, and have nothing to act on."""
        return []


class TrainSettings(LearnSettings, ThinkingSettings):
    command = "train"
    heading = "Method"
    essential: ClassVar[tuple[str, ...]] = (
        "model",
        "minutes",
        "steps",
        "prompts_per_step",
        "max_tokens",
        "lr",
        "lora",
    )

    method: Annotated[MethodName, Tag.CODE] = "grpo-token"
    """grpo-token, grpo, dr-grpo, rloo, dapo, gspo, cispo, ppo, sp3o, g2rpo, hicra, spiral,
    cera-moa, grpo-roc, sfr, air, proceed, expert-iteration or file.py:function. After a supervised
    start, the default is expert-iteration. ppo, sp3o, g2rpo, hicra, spiral, cera-moa and proceed
    have shown no gain over the default."""
    steps: Annotated[int | None, Tag.RESUMABLE] = Field(None, ge=1, le=MAX_STEPS)
    """How many times to sample and learn. By default as many as --minutes allows, or else 60; fewer
    and larger ones for expert-iteration."""
    token_budget: Annotated[int | None, Tag.RESUMABLE] = Field(None, ge=1)
    """End training early, with the step that brings the sampled tokens to this many."""
    supervised_steps: int | None = Field(None, ge=0, le=MAX_STEPS)
    """Steps of learning written solutions or references, before any sampling. By default some
    passes over labels, text or JSON, unless --steps, --method or --kl is given."""
    supervised_batch_size: int | None = Field(None, ge=1, le=MAX_ATTEMPTS_PER_STEP)
    """Replies in each of those steps. By default 8 to 32."""
    augment: bool | None = None
    """In later supervised passes over JSON, exchange values that are copied from the prompt between
    tasks. By default, where three fields or more are copied."""
    reply_column: str | None = None
    """The column with written solutions, which only some rows need have. They are learned first."""
    corrections: FullPath | None = None
    """A file of prompts and answers. They replace the answers of the same prompts, and the rest
    are added as tasks. Your other files stay as they are."""
    clip: float | None = Field(None, gt=0)
    """How far a probability ratio may leave 1 before its gradient stops. For most methods 0.2."""
    clip_high: float | None = Field(None, gt=0)
    """Another limit for ratios above 1."""
    kl: float | None = Field(None, ge=0)
    """The weight of a KL penalty for leaving the starting model. For most methods 0."""
    learn_from_reference: bool | None = None
    """Teach the reference to a group with no right attempt. By default: labels, text, JSON and
    paths through a graph."""
    confidence: float | None = Field(None, gt=0, lt=1)
    """Reward "I don't know" over any answer that is less sure than this, as in 0.75."""
    vllm_url: Annotated[Url | None, Tag.RESUMABLE, Tag.SECRET] = None
    """A vLLM server to sample the attempts. Its weights are replaced after each step."""

    @model_validator(mode="after")
    def _answers_teach_no_calls(self) -> Self:
        acts_freely = self.is_interactive and not is_program(self.used_strategy)
        if acts_freely and (self.supervised_steps or self.reply_column):
            name = "--supervised-steps" if self.supervised_steps else "--reply-column"
            raise ValueError(
                f"{name} would teach bare answers, and no acting. For a warm start, "
                "run etude distill on whole episodes, and give that run as --model"
            )
        return self

    @model_validator(mode="after")
    def _closes_thinking_locally(self) -> Self:
        if self.thinking_budget and self.vllm_url:
            raise ValueError(
                "vLLM's thinking cannot be closed from here, so --vllm-url needs "
                "--thinking-budget 0"
            )
        return self

    @classmethod
    def implied_by(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        implied: dict[str, Any] = {}
        if given.get("confidence"):
            implied["method"] = "dr-grpo"
        if _as_method(given.get("method")) == "cera-moa":
            implied["lora"] = 16
        return implied

    @property
    def leaves_plan_open(self) -> bool:
        """Whether the user left it to etude to begin with supervised passes."""
        return not self.model_fields_set & PLANNING

    @property
    def finds_paths(self) -> bool:
        """Whether the reference is the path through a graph that leads to a task's answers."""
        is_wanted = self.learn_from_reference is not False and self.confidence is None
        return is_wanted and self.used_strategy.partition(":")[0] == "chains"


class OfflineSettings(LearnSettings):
    """For learning from replies that are given, not sampled."""

    heading = "Steps and sampling"

    epochs: Annotated[float, Tag.RESUMABLE] = Field(1.0, gt=0, le=1000)
    """Passes over the data, unless --steps is given. With --minutes, distill takes up to 12."""

    @property
    def is_given(self) -> bool:
        return True

    def steps_for(self, items: int) -> int:
        return self.steps or math.ceil(self.epochs * items / min(items, self.prompts_per_step))

    def unused(self) -> list[str]:
        return [n for n in ("samples", "temperature", "min_tokens") if n in self.model_fields_set]


class DistillSettings(ClientSettings, OfflineSettings, ThinkingSettings, ExpertSettings):
    command = "distill"
    heading = "Demonstrations and teacher"
    essential = ("model", "minutes", "epochs", "prompts_per_step", "lr", "lora", "teacher")

    method: Annotated[MethodName, Tag.CODE] = "sft"
    """sft for replies, or text; panorama to select masks; parallelism for sft with a regulariser;
    or parathinker for traces and their fusion, which needs an sft start and has not beaten it.
    Documents and folders are read as text without it. Other methods have flags of their own."""
    thinking_budget: int = Field(0, ge=0, le=1_000_000)
    """Teach the model to end its thinking within this many tokens. It learns from its own attempts
    at the tasks, and from no given reply."""
    prompts_per_step: int = Field(16, ge=1)
    """The batch size: demonstrations or passages in each step."""
    reply_column: str | None = None
    """The column with the replies to learn. Without one, the answers are the replies."""
    teacher: ModelName | None = None
    """A model or a run that attempts the tasks. Its attempts that pass the checker are learned."""
    base_url: Annotated[Url | None, Tag.ENDPOINT, Tag.SECRET] = None
    """The teacher's OpenAI-compatible endpoint, such as http://localhost:8080/v1."""
    extra_body: Annotated[JsonObject, Tag.ENDPOINT, Tag.SECRET] = {}
    """More fields for each request to the teacher, as JSON: '{"top_k": 0}'."""
    samples: int = Field(4, ge=1, le=4096)
    """The teacher's attempts at each task. With --thinking-budget the model's, by default 1."""
    temperature: float = Field(1.0, ge=0, le=100)
    """For those attempts. Evaluation is greedy."""
    keep_attempts: int = Field(4, ge=1)
    """The most right attempts to learn for one task."""
    latent_steps: int | None = Field(None, ge=1, le=32)
    """Teach the model to take so many of a reply's steps, which are its lines, in hidden states,
    and to write only the last line (Coconut). Only etude can run the result."""
    extend_context: int | None = Field(None, ge=2, le=10_000_000)
    """Learn from plain text in passages of so many tokens, and make that the context of a model
    with Gated DeltaNet layers (SpectralShift)."""

    @classmethod
    def implied_by(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        implied: dict[str, Any] = {"epochs": MOST_EPOCHS_IN_TIME} if given.get("minutes") else {}
        if given.get("method") == PANORAMA:  # Its selector starts from nothing.
            implied = {"epochs": SELECTOR_EPOCHS, "prompts_per_step": 8} | implied
        if given.get("thinking_budget"):
            implied |= {"method": CLOSE_THINKING, "samples": 1}
        for name in filter(given.get, METHODS_OF_FLAGS):
            implied["method"] = METHODS_OF_FLAGS[name]
        if given.get("expert_memory"):  # A prerouter that only prefetches changes no score.
            implied |= {"lora": 16, "validation": 0, "prompts_per_step": 4}
        return implied

    @model_validator(mode="after")
    def _flags_suit_the_method(self) -> Self:
        for name, method in METHODS_OF_FLAGS.items():
            if self.method == method and not getattr(self, name):
                raise ValueError(f"--method {method} needs {flag(name)}")
            if self.method != method and getattr(self, name):
                raise ValueError(f"{flag(name)} is a method of its own, so leave out the other")
        if self.method == EDGE0 and (self.four_bit or not self.lora):
            raise ValueError("--expert-memory trains an adapter, and takes no --four-bit")
        if self.method == EDGE0 and self.updates_per_batch > 1:
            raise ValueError("--expert-memory makes one update a step")
        if self.method == EDGE0 and self.validation and not self.changes_experts:
            raise ValueError("exact experts score the same at every step, so give no --validation")
        if self.method == SPECTRAL_SHIFT and self.lora:
            raise ValueError("--extend-context trains all the weights, so it takes no --lora")
        return self

    @property
    def has_teacher(self) -> bool:
        return bool(self.teacher or self.base_url)

    @property
    def is_given(self) -> bool:
        return self.method not in (*TEXT_METHODS, CLOSE_THINKING) and not self.has_teacher

    def unused(self) -> list[str]:
        samples = self.has_teacher or self.thinking_budget
        return [name for name in super().unused() if name == "min_tokens" or not samples]

    @model_validator(mode="after")
    def _text_has_no_teacher(self) -> Self:
        if self.method in TEXT_METHODS and self.has_teacher:
            raise ValueError(f"--method {self.method} takes no teacher")
        return self

    @model_validator(mode="after")
    def _closes_own_thinking(self) -> Self:
        if not self.thinking_budget:
            if self.method == CLOSE_THINKING:
                raise ValueError(f"--method {CLOSE_THINKING} needs a --thinking-budget")
        elif self.method != CLOSE_THINKING or self.has_teacher or self.reply_column:
            raise ValueError(
                "With --thinking-budget the model learns from its own attempts, so it takes no "
                "teacher, --reply-column or other --method"
            )
        elif self.temperature < 0.01:
            raise ValueError("With --thinking-budget, --temperature must be at least 0.01")
        return self


class PreferSettings(OfflineSettings):
    command = "prefer"
    heading = "Tasks and columns"
    essential = ("model", "method", "epochs", "prompts_per_step", "lr", "lora")

    method: Annotated[MethodName, Tag.CODE] = "dpo"
    """dpo, simpo, or compo for DPO on the clear pairs and then ComPO on the close ones."""
    prompts_per_step: int = Field(16, ge=1)
    """The batch size: pairs in each step."""
    chosen_column: str | None = None
    """The column with the better replies."""
    rejected_column: str | None = None
    """The column with the worse replies."""

    @classmethod
    def implied_by(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        return {"dtype": "float32"} if _as_method(given.get("method")) == "compo" else {}


SETTINGS: dict[str, type[LearnSettings]] = {
    kind.command: kind for kind in (TrainSettings, DistillSettings, PreferSettings)
}
