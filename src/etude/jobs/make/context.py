"""What every kind of `make` is given, and what it gives back."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from etude.checkers.specs import Spec
from etude.config.make import MakeSettings, ModelMakeSettings
from etude.core.errors import InputError
from etude.core.paths import as_path
from etude.core.progress import Progress
from etude.factories.pipeline import ModelClient, Row, TaskCandidate
from etude.jobs.make.output import MakeOutput
from etude.policy.policy import connect, usual_tokens
from etude.runs.run import trained_run_in
from etude.store.calls import CachedSampler, CallCache
from etude.store.journal import Journal
from etude.store.run import CALLS
from etude.tasks.sources import Source

S = TypeVar("S", bound=MakeSettings, covariant=True)
DEFAULT_WRITER = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
LOCAL_CONCURRENCY = 64


@dataclass(frozen=True)
class MakeRequest(Generic[S]):
    source: Source
    settings: S
    specs: list[Spec]
    out: Path

    def source_folder(self) -> Path:
        """For the kinds whose source is a folder."""
        if not isinstance(self.source, str | PathLike):
            raise InputError("Give the path of one folder.")
        root = as_path(self.source)
        if self.out.resolve().is_relative_to(root.resolve()):
            raise InputError(f"etude writes nothing into {root}. Give an --out elsewhere.")
        return root


@dataclass(frozen=True)
class Candidates:
    """
    Attributes:
        identity: Of rows that agree in this, only the first is kept.
        figures: What else there is to say, given the kept rows.
        unused: Candidates that were rejected before this stage, by reason.
        finish: Works out what depends on all the kept rows together.
    """

    candidates: Iterable[TaskCandidate]
    concurrency: int
    identity: Callable[[Row], object] = lambda row: str(row["prompt"]).casefold()
    figures: Callable[[list[Row]], Mapping[str, Any]] = lambda rows: {}
    unused: Mapping[str, int] = field(default_factory=dict)
    finish: Callable[[list[Row]], list[Row]] = lambda rows: rows


class MakeContext:
    """Holds the folder, its journal and any model open until `stack` closes."""

    def __init__(self, output: MakeOutput, stack: AsyncExitStack, progress: Progress) -> None:
        self.output, self.stack, self.progress = output, stack, progress
        self.folder = output.folder.path
        self.concurrency = LOCAL_CONCURRENCY
        self.journal: Journal

    def begin(self, source: int) -> None:
        """Nothing is written before this. `source` is a `source_digest`."""
        self.journal = self.stack.enter_context(self.output.opened(source, self.progress))

    async def open_client(self, settings: ModelMakeSettings) -> ModelClient:
        trained_run_in(settings.model)
        if not (settings.model or settings.base_url):
            settings = settings.model_copy(update={"model": DEFAULT_WRITER})
        sampler, model, name = await self.stack.enter_async_context(
            connect(settings, self.progress)
        )
        self.concurrency = LOCAL_CONCURRENCY if model else settings.concurrency
        calls = self.stack.enter_context(closing(CallCache(self.folder / CALLS)))
        tokens, name = settings.max_tokens or usual_tokens(model), settings.model or name
        return ModelClient(CachedSampler(sampler, calls, name), name, tokens, settings.seed)


class TaskMaker(Protocol):
    """One kind of `make`. Its constructor only reads and checks the source."""

    async def candidates(self, context: MakeContext) -> Candidates:
        """Calls `context.begin` once it is known that the work can be done."""
