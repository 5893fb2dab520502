"""What `run.json` and `result.json` hold.

A record is written back with the keys that it was read with, also those that this version does not
know. A default stands for a key that an older run, or another type of run, lacks.
"""

from collections.abc import Iterable, Mapping
from enum import Enum
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from etude.core.attempt import is_polling
from etude.core.errors import InputError


class RunType(Enum):
    TRAIN = "train"
    """From `train`, `distill` or `prefer`."""
    EVAL = "eval"
    REMEMBER = "remember"
    EVOLVE = "evolve"
    PROBE = "probe"
    SERVED = "serve"
    """Only keeps the feedback on a served model that is no run."""


class Stored(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True, use_attribute_docstrings=True)

    @classmethod
    def parse(cls, content: Mapping[str, Any], path: Path) -> Self:
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            first = error.errors()[0]
            name = ".".join(map(str, first["loc"]))
            if first["type"] == "missing":
                raise InputError(f"{path} is damaged: it has no {name!r}.") from None
            raise InputError(f"{path} is damaged: its {name!r} is not valid.") from None

    def to_dict(self) -> dict[str, Any]:
        """With the keys that were read or set, and no others."""
        return self.model_dump(exclude_unset=True)

    def updated(self, **changes: Any) -> Self:
        """Unlike `model_copy`, it validates the changes."""
        if unknown := changes.keys() - type(self).model_fields.keys():
            raise TypeError(f"{type(self).__name__} has no field {min(unknown)!r}")
        return self.model_validate(self.to_dict() | changes)

    def without(self, name: str) -> Self:
        content = self.to_dict()
        content.pop(name, None)
        return self.model_validate(content)


class TaskFiles(Stored):
    """Where tasks were read from. A probe makes its own, and has neither key."""

    files: list[str] = []
    """As the user named them. Empty for rows that were passed from Python."""
    digest: str | None = None
    """Of the tasks' content."""


NO_TASKS = TaskFiles(files=[], digest="")
"""In the record of a folder that only keeps a server's feedback."""


class StoredReading(Stored):
    """How rows were made into tasks. See `tasks.columns.Wanted`."""

    version: int
    bare_prompts: bool
    usual_prompt: str | None = None
    usual_answer: list[str] | str | None = None
    trained_with: list[str] | None = None
    prompt: str | None = None
    """The prompt column, if all the files had the same."""
    joined: list[str] = []
    """The columns that all the files joined to that one."""
    has_calls: bool = False
    """Whether rows brought their own tools, and were to be answered with calls."""
    images: list[str] | None = []
    """The columns of images. None if the files had different ones, or had images in chats."""


class EarlierRun(Stored):
    """How the run that gave the starting model judged its held-out tasks, which are stored in the
    split `earlier` to measure forgetting."""

    path: str
    checker: list[str]
    labels: list[str]
    max_tokens: int | None
    answer_format: dict[str, Any] | None


class RunRecord(Stored):
    kind: Literal["train", "eval"]
    """`train` if it changes weights. `run_type` tells the others apart."""
    command: Literal["train", "distill", "prefer", "remember", "evolve", "probe"] | None = None
    """Absent for `eval` and `serve`, and for the first runs of `train`. See `made_by`."""
    versions: dict[str, str] = {}
    """Of etude and, in training, of Python and the main libraries."""
    settings: dict[str, Any]
    """With all that was chosen for the user. Validate them into the command's class."""
    asked: dict[str, Any] = {}
    """The settings before the model was loaded, with `model` as the user gave it."""

    given: list[str] | None = None
    is_planned: bool = False
    """The names of the settings that the user gave."""

    # The tasks.
    names_no_tasks: bool = False
    """Whether it took the built-in task, or the tasks of its starting model's run."""
    tasks: TaskFiles
    test: TaskFiles | None = None
    """Those of --test."""
    paths: list[str] | None = None
    """In full, and through any run that gave the tasks. See `source_paths`."""
    row_files: list[str] | None = None
    """The files in which the rows of the stored tasks can be found again."""
    reading: StoredReading = StoredReading(version=1, bare_prompts=True)
    read_for: list[str]
    """The checkers that were known when the files were read."""
    dropped_columns: list[str] = []
    """Those that nothing reads, and that the store therefore lacks."""
    fields_stored: bool = True
    """False if the store has some value, such as a date, only as text."""
    near_copies: list[str] = []
    """The ids of the test tasks that are related to what was learned from."""
    is_templated: bool | None = None
    """Whether the tasks are all near copies by design. None if that was not looked at."""
    left_out_trained: int = 0
    """Tasks that an evaluation did not ask, since its model was trained on them."""

    # How they are asked and checked.
    system: str | None
    """What was put before every task: the user's system prompt and any list of labels."""
    labels: list[str]
    answer_format: dict[str, Any] | None = None
    """What its replies are held to. `constraints.stored` reads it."""
    shares_prompt: bool = False
    """Whether an evaluation asks its tasks behind what its model's run put before each."""
    strategy: str | None = None
    """A training run's. See `used_strategy`."""
    tools: list[dict[str, Any]] = []
    """As they were described to the model."""
    checker: list[str]
    measure: str = "answers"
    """What it is judged by: answers, likelihood, ranking, preference or probe."""
    warnings: list[str] = []

    # What must not change unnoticed. What a run lacks here counts as unchanged.
    fingerprint: str | None = None
    """Of a local model's weights; in training, before the first step."""
    answered_by: str | None = None
    """The weights' folder, or an endpoint's name for its model."""
    checker_files: str
    """The checkers' digest. Empty while the stored verdicts are no one checker's."""
    tool_files: dict[str, str] = {}
    """Digests of the tools, environment, agent, scorer and method, by name."""

    # Training.
    plan: dict[str, Any] = {}
    """The fields of its `ComputePlan`."""
    processes: int = 1
    stages: list[int] | None = None
    """The steps of each. See `planned_steps`."""
    checker_changed_at: int = 0
    """The last step that was rewarded by an earlier version of the checker."""
    audit: list[str] = []
    """What the audit of its checker and tasks warned of."""
    reference_is_reply: bool = False
    """Whether a task's answer is the very reply that is wanted."""
    checks_validation: bool | None = None
    """False if validation is by loss alone. None if small files got no validation tasks yet."""
    follows: bool = False
    """Whether the starting model has learned these tasks."""
    earlier: EarlierRun | None = None
    shows_working: bool = False
    """Whether the model was taught replies that are more than the answer."""
    thinking_opener: str | None = None
    """The mark with which the model thinks at these tasks, or is taught to."""
    least_tokens: int = 0
    """A floor for the default --max-tokens."""

    # `remember` and `evolve`.
    start: str = ""
    """The system prompt to begin with."""
    fixed: str = ""
    """What follows any system prompt."""
    recalls: bool = True
    """False if the memory did harm, so that the run answers without it."""
    weighs_rulings: bool = False
    """Whether its judge of pairs is asked for probabilities. Stored rulings are found by that."""
    sunk: int = 0
    """Calls that went into measuring an earlier result."""
    weights_stamp: str | None = None
    judge_weights: str | None = None
    """The judge's stamp when the run began."""
    pending: dict[str, Any] | None = None
    """While a finished run goes on: the entries that will go with its next result."""

    # `probe`.
    probe: str | None = Field(None, pattern=r"^[a-z]+$")
    """Its name. Like `command`, it becomes a word of the command that resumes the run."""
    fingerprints: dict[str, str] = {}
    """By phase: of the weights, or an endpoint's name for its model."""

    @field_validator("settings")
    @classmethod
    def _votes_as_it_did(cls, settings: dict[str, Any]) -> dict[str, Any]:
        """A vote that was stored without `plain_vote` was plain. Until there was a `graph`, every
        voter with tools ran the free loop."""
        if settings.get("tools") and "strategy" in settings and "graph" not in settings:
            settings = {"voter": "act"} | settings
        if is_polling(str(settings.get("strategy"))):
            return {"plain_vote": True} | settings
        return settings

    @property
    def run_type(self) -> RunType:
        if self.kind == "train":
            return RunType.TRAIN
        if self.probe is not None:
            return RunType.PROBE
        if self.command in ("remember", "evolve"):
            return RunType(self.command)
        return RunType.SERVED if self.tasks.digest == NO_TASKS.digest else RunType.EVAL

    @property
    def made_by(self) -> str:
        """The command."""
        return self.command or self.run_type.value

    @property
    def has_learned(self) -> bool:
        """Whether it learns from tasks, in its weights or otherwise, and does not only ask them."""
        return self.run_type in (RunType.TRAIN, RunType.REMEMBER, RunType.EVOLVE)

    @property
    def source_paths(self) -> list[str]:
        """Of the files that its tasks came from, at any remove."""
        return list(self.tasks.files if self.paths is None else self.paths)

    @property
    def has_own_rows(self) -> bool:
        """Whether its tasks were passed from Python, as far as the record tells."""
        return not (self.tasks.files or self.probe or self.names_no_tasks)

    @property
    def used_strategy(self) -> str:
        return self.strategy or str(self.settings.get("strategy") or "once")

    @property
    def planned_steps(self) -> int | None:
        """None if a time budget decides."""
        if self.settings.get("minutes"):
            return None
        return sum(self.stages or [self.settings["steps"]])

    # The settings that are read from a run of any type, or below the package that declares them.

    def settings_among(self, names: Iterable[str]) -> dict[str, Any]:
        """Those that it has, to validate into another command's class."""
        return {name: self.settings[name] for name in names if name in self.settings}

    @property
    def model(self) -> str:
        """In training, the one that it began from."""
        return str(self.settings["model"])

    @property
    def method(self) -> str | None:
        return self.settings.get("method")

    @property
    def max_tokens(self) -> int | None:
        return self.settings.get("max_tokens")

    @property
    def samples(self) -> int:
        return int(self.settings.get("samples", 1))

    @property
    def temperature(self) -> float | None:
        return self.settings.get("temperature")

    @property
    def confidence(self) -> float | None:
        return self.settings.get("confidence")

    @property
    def environment(self) -> str | None:
        return self.settings.get("environment")

    @property
    def prompt_column(self) -> str | None:
        return self.settings.get("prompt_column")

    @property
    def answer_column(self) -> list[str] | str | None:
        return self.settings.get("answer_column")

    @property
    def time_column(self) -> str | None:
        return self.settings.get("time_column")

    @property
    def checkpoint_folder(self) -> str | None:
        return self.settings.get("checkpoint_folder")


class ResultSummary(Stored):
    """The part of `result.json` that other commands read. The command's result class has all."""

    verdict: str = ""
    best_step: int = 0
    """The training step whose weights were kept. 0 is the starting model."""
    steps: list[dict[str, Any]] = []
    """Each training step's metrics."""
    before: dict[str, Any] | None = None
    after: dict[str, Any] | None = None
    """The two scores on the held-out tasks."""
    gain: dict[str, Any] | None = None
    score_gain: dict[str, Any] | None = None
    """Intervals, for accuracy and for the mean score."""
    near_copies: int = 0
    without_near_copies: dict[str, Any] | None = None
