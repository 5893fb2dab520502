"""The settings of each kind of `etude make`."""

from typing import Annotated, ClassVar, Literal

from pydantic import BeforeValidator, Field

from etude.config.base import Settings, Tag
from etude.config.common import ConnectionSettings, Environment, SandboxSettings, TaskSettings
from etude.config.values import ModelName, from_commas
from etude.embed.encoder import DEFAULT_EMBEDDER

Kind = Literal["repair", "implementation", "acceleration"]


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


class MakeSettings(Settings):
    heading = "Making tasks"

    limit: Annotated[int | None, Tag.RESUMABLE] = Field(None, ge=1, le=1_000_000)
    """Stop once so many tasks are kept. A higher one goes on."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Decides the order of the candidates, and every sample."""


class ModelMakeSettings(ConnectionSettings, MakeSettings):
    heading = "Requests and endpoints"

    model: ModelName = ""
    """The model that writes and verifies: a name on Hugging Face, a folder or a run. With
    --base-url, the endpoint's name for it. By default SmolLM2-1.7B-Instruct."""
    max_tokens: int | None = Field(None, ge=1, le=1_000_000)
    """Its longest reply. By default 512, or 2,048 with thinking or an endpoint."""


class ProjectSettings(SandboxSettings):
    heading = "Making tasks"

    checker_timeout: Annotated[float, Tag.RESUMABLE] = Field(10, gt=0)
    """Seconds that a check may take beyond its usual time."""
    include: Annotated[list[str], BeforeValidator(_as_list)] = []
    """A file or folder to copy though git ignores it, or it looks like a secret. Repeat it."""


class RepoSettings(ProjectSettings, ModelMakeSettings):
    heading = "Making tasks"
    essential = ("kinds", "hint", "limit", "model")

    model: ModelName = ""
    """A model that proposes bugs and faster versions, beside the rules. By default none."""
    kinds: Annotated[list[Kind], BeforeValidator(from_commas)] = Field(
        ["repair", "implementation", "acceleration"], min_length=1
    )
    """The kinds of task to make."""
    hint: Literal["line", "function", "file", "none"] = "function"
    """What the prompt gives away. file and none need --tools workspace to solve."""
    per_function: int = Field(8, ge=0)
    """The most candidates that the rules make from one function."""
    proposals: int = Field(2, ge=0, le=100)
    """What --model proposes for each function and kind."""
    max_lines: int = Field(80, ge=2)
    """Longer functions are left out."""
    packages: Annotated[list[str], BeforeValidator(_as_list)] = []
    """What the tests import beyond the declared dependencies, such as numpy. Repeat it."""
    skip_tests: Annotated[list[str], BeforeValidator(_as_list)] = []
    """A file or folder of tests to leave out, such as timing tests. Repeat it."""
    suite_timeout: Annotated[float, Tag.RESUMABLE] = Field(600, gt=0)
    """Seconds that the whole suite may take."""


class AppSettings(ProjectSettings, MakeSettings):
    heading = "Making tasks"
    essential = ("depth", "limit")

    depth: int = Field(3, ge=1, le=8)
    """The most behaviours of one chain that a task removes."""
    max_actions: int = Field(4, ge=1, le=16)
    """The longest trace."""


class DocsSettings(ModelMakeSettings):
    heading = "Making tasks"
    essential = ("model", "base_url", "mask", "limit")

    mask: Annotated[list[str], BeforeValidator(_as_list), Tag.PROSE] = []
    """A further word or phrase to mask, or a .txt file with one on each line. Repeat it."""
    name_finder: ModelName = Field("dslim/bert-base-NER", min_length=1)
    """The token classifier that finds people's names, or none."""
    embedder: ModelName = Field(DEFAULT_EMBEDDER, min_length=1)
    """The sentence-transformers model that finds the topics."""
    search_results: int = Field(0, ge=0, le=50)
    """Put so many retrieved passages before each question, as the strategy retrieve does."""


class VerifiedSettings(TaskSettings, ModelMakeSettings):
    heading = "Making tasks"
    essential: ClassVar[tuple[str, ...]] = ("model", "base_url", "routes", "limit")

    routes: Annotated[list[Literal["solve", "code", "refute"]], BeforeValidator(from_commas)] = []
    """What must confirm a label. By default solve and, for numbers and formulas, code."""
    min_confidence: float = Field(0, ge=0, le=1)
    """Count a solver only if it says that it is this sure."""


class HarderSettings(VerifiedSettings):
    heading = "Making tasks"
    essential = ("model", "base_url", "rewrites", "limit")

    rewrites: int = Field(1, ge=1, le=100)
    """How many harder versions to write of each task."""
    samples: int = Field(4, ge=0, le=256)
    """Attempts at the old and the new task. One that is passed more often is dropped."""


class ChainedSettings(TaskSettings, MakeSettings):
    heading = "Making tasks"
    essential = ("limit", "seed")


class PuzzleSettings(MakeSettings):
    essential = ("difficulty", "limit", "seed")

    limit: Annotated[int, Tag.RESUMABLE] = Field(1000, ge=1, le=1_000_000)
    """How many tasks."""
    difficulty: int = Field(2, ge=1, le=5)
    """How hard they are, from 1 to 5."""


class StepsSettings(SandboxSettings, MakeSettings):
    heading = "Making tasks"
    essential = ("environment", "limit")

    environment: Annotated[Environment, Tag.CODE] = None
    """screen:FOLDER, where the pages are."""
    tool_timeout: Annotated[float, Tag.RESUMABLE] = Field(10, gt=0)
    """Seconds for a page to load, or for an action."""


class MemorySettings(ModelMakeSettings):
    heading = "Making tasks"
    essential = ("model", "time_column")

    model: ModelName = ""
    """The model that reads each clip: a name on Hugging Face, a folder or a run. With --base-url,
    the endpoint's name for it. By default SmolLM2-1.7B-Instruct, or SmolVLM for frames."""
    time_column: str | None = None
    """The column with each row's date and time. By default time, date or timestamp."""
    prompt_template: Annotated[str | None, Tag.PROSE] = None
    """Builds each clip's text from several columns, as in "{speaker}: {text}"."""
    image_column: Annotated[list[str], BeforeValidator(_as_list)] = []
    """The column with the frames, or none."""


MAKE_SETTINGS: dict[str, type[MakeSettings]] = {
    "repo": RepoSettings,
    "app": AppSettings,
    "docs": DocsSettings,
    "verified": VerifiedSettings,
    "harder": HarderSettings,
    "chained": ChainedSettings,
    "puzzles": PuzzleSettings,
    "steps": StepsSettings,
    "memory": MemorySettings,
}
