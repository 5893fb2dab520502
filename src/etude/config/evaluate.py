"""The settings of `eval`, `grade`, `audit` and `probe`."""

from typing import Annotated, ClassVar

from pydantic import Field

from etude.config.base import Tag
from etude.config.common import (
    AskSettings,
    ColumnSettings,
    ConnectionSettings,
    ModelSettings,
    TaskSettings,
)
from etude.config.values import ModelName
from etude.core.images import USUAL_SIZE
from etude.embed.encoder import DEFAULT_EMBEDDER
from etude.tasks.columns import Wanted


class EvalSettings(AskSettings, TaskSettings, ModelSettings):
    heading = "Evaluation"
    essential: ClassVar[tuple[str, ...]] = ("model", "base_url", "limit", "samples", "strategy")

    confidence: Annotated[float | None, Tag.INHERITED] = Field(None, gt=0, lt=1)
    """Score "I don't know" above any answer less sure than this. By default the run's."""
    samples: int = Field(1, ge=1, le=4096)
    """Attempts at each task. With several, pass@k is reported."""
    limit: int | None = Field(None, ge=1)
    """Evaluate a random sample of this many tasks."""
    keep_trained: bool = False
    """Also ask the tasks that the run in --model was trained on, such as to distill its replies."""
    token_cap: Annotated[int | None, Tag.RESUMABLE] = Field(None, ge=1)
    """Stop before the run's prompt and reply tokens could pass this. A higher one goes on."""


class EvalFlags(EvalSettings):
    """As the user gives them. Each strategy is then evaluated with `EvalSettings` of its own."""

    strategy: list[str] = []  # type: ignore[assignment]
    """once, vote (self-consistency), best-of, deepconf, deepconf-online, plan, fuse or debate, with
    a number as in vote:16; with tools, also act, sfr, proceed or retrieve. Repeat it to compare
    them."""


class GradeSettings(TaskSettings):
    heading = "Tasks and columns"
    essential = ("reply_column", "answer_column")

    reply_column: str | None = None
    """The column with the replies."""

    def wanted(self) -> Wanted:
        return Wanted(
            self.prompt_column,
            self.answer_column,
            self.reply_column,
            self.prompt_template,
            needs_reply=True,
            image_column=tuple(self.image_column),
            opens_images=False,
            keeps_masks=True,
        )


class AuditSettings(TaskSettings):
    essential = ("limit", "reply_template")

    limit: int = Field(200, ge=1)
    """Tasks to try wrong replies on. Every reference is tried."""
    reply_template: Annotated[str | None, Tag.PROSE] = Field(None, pattern=r"\{\}")
    """How your checker wants an answer given, with {} in its place: "<result>{}</result>"."""
    embedder: ModelName = Field(DEFAULT_EMBEDDER, min_length=1)
    """The sentence-transformers model that helps to find wrong labels, or none."""


class ProbeSettings(ConnectionSettings, ColumnSettings):
    heading = "Probe"
    essential = ("model", "before", "base_url", "limit")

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
    subset_column: str | None = None
    """The column by which a file's questions are also reported. By default kind."""
    image_size: int = Field(USUAL_SIZE, ge=16, le=4096)
    """About the longest side, in pixels, at which a local model is shown images."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Decides the tasks and every sample."""
