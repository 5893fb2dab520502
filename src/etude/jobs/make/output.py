"""The folder beside a file of made tasks, which lets the same command go on."""

import hashlib
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from etude.checkers.specs import Spec
from etude.config.common import flag
from etude.config.make import MakeSettings, WithModel
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.sampling import derive_seed
from etude.factories.pipeline import ModelClient, Row, TaskCandidate
from etude.jobs.evaluate.plan import MAY_CHANGE
from etude.policy.policy import connect, usual_tokens
from etude.projects.project import FACTS, FILES
from etude.runs.origin import Origin
from etude.store.calls import CachedSampler, CallCache
from etude.store.files import atomically, remove, writing
from etude.store.journal import Journal
from etude.store.outputs import real_path
from etude.store.run import CALLS, RunFolder
from etude.tasks.writers import writer_for

ORDER, JOURNAL = "make.json", "journal.sqlite"
REJECTED, DOCUMENTS = "rejected.jsonl", "documents"
OWN_FILES = (FACTS, FILES, REJECTED, DOCUMENTS, CALLS, f"{CALLS}-wal", f"{CALLS}-shm")
USUAL_WRITER, LOCAL_AT_ONCE = "HuggingFaceTB/SmolLM2-1.7B-Instruct", 64
FREE = {*MAY_CHANGE, "limit", "suite_timeout"}


@dataclass(frozen=True)
class Candidates:
    """
    Attributes:
        identity: Of rows that agree in this, only the first is kept.
        figures: What else there is to say, given the kept rows.
        unused: Candidates that were rejected before this stage, by reason.
        finish: Settles what depends on all the kept rows together.
    """

    candidates: Iterable[TaskCandidate]
    concurrency: int
    identity: Callable[[Row], object] = lambda row: str(row["prompt"]).casefold()
    figures: Callable[[list[Row]], Mapping[str, Any]] = lambda rows: {}
    unused: Mapping[str, int] = field(default_factory=dict)
    finish: Callable[[list[Row]], list[Row]] = lambda rows: rows


def _mark(path: Path) -> str:
    return hashlib.blake2b(path.read_bytes(), digest_size=8).hexdigest()


class MakeContext:
    def __init__(
        self, kind: str, out: Path, settings: MakeSettings, specs: list[Spec], progress: Progress
    ) -> None:
        self.out, self.specs, self.progress, self.stack = out, specs, progress, AsyncExitStack()
        self.folder = RunFolder(out.with_suffix(".made"))
        self._order = {"kind": kind} | settings.model_dump(mode="json", exclude=FREE | {"mask"})
        self.concurrency = LOCAL_AT_ONCE
        self.journal: Journal

    def _has_work(self) -> bool:
        if not (self.folder.path / ORDER).exists():
            return False
        self.folder.read_file(ORDER)  # It may be another program's file of that name.
        with self.folder.locked(), closing(Journal(self.folder.path / JOURNAL)) as journal:
            return self.out.exists() or not journal.is_empty()

    def was_begun_with(self, *source: object) -> bool:
        if not (self.folder.path / ORDER).exists():
            return False
        return bool(self.folder.read_file(ORDER).get("source") == derive_seed(repr(source)))

    def begin(self, *source: object) -> None:
        """`source` is all that the tasks are made from. Nothing is written before this."""
        folder, order = self.folder, self._order | {"source": derive_seed(repr(source))}
        has_work, is_begun = self._has_work(), (folder.path / ORDER).exists()
        stored = folder.read_file(ORDER) if is_begun else {}
        differing = [name for name in order if order[name] != stored.get(name, order[name])]
        if has_work:
            if differing:
                what = differing[0] if differing[0] in ("kind", "source") else flag(differing[0])
                raise InputError(
                    f"{self.out} was begun with another {what}. Choose another --out, or remove "
                    f"it and {folder.path}."
                )
            self._require_own(stored)
            order["written"] = stored.get("written", [])
            self.progress.note(f"Going on with {self.out}. What is settled is not tried again.")
        elif self.out.exists():
            raise InputError(f"{self.out} exists already. Choose another --out.")
        elif not is_begun:
            folder.require_free()
        self.stack.enter_context(folder.locked())
        if differing:  # Another job, which never got as far as a result.
            with writing(folder.path):
                for name in OWN_FILES:
                    remove(folder.path / name)
        folder.write(ORDER, order)
        self.journal = self.stack.enter_context(closing(Journal(folder.path / JOURNAL)))

    def _require_own(self, order: Mapping[str, Any]) -> None:
        written = order.get("written", ())
        if self.out.exists() and not (self.out.is_file() and _mark(self.out) in written):
            what = "has been edited" if written else "exists already"
            raise InputError(
                f"{self.out} {what}, and would be written anew. Rename it, and the same command "
                "goes on."
            )

    def deliver(self, rows: list[Row]) -> None:
        """What it wrote is recorded, so that it never overwrites what the user has."""
        order, real = self.folder.read_file(ORDER), real_path(self.out)
        with atomically(real, shared_folder=True, shown_as=self.out) as path:
            writer_for(self.out)(path, rows)
            self._require_own(order)  # The user may have saved a file there meanwhile.
            if real.exists():
                shutil.copymode(real, path)
            self.folder.write(
                ORDER, order | {"written": [*order.get("written", ()), _mark(path)][-9:]}
            )

    async def open_client(self, settings: WithModel) -> ModelClient:
        if (run := Origin.of(settings.model)) and not run.is_trained:
            raise InputError(f"{settings.model} has no weights of its own. Name its model.")
        if not (settings.model or settings.base_url):
            settings = settings.model_copy(update={"model": USUAL_WRITER})
        sampler, model, name = await self.stack.enter_async_context(
            connect(settings, self.progress)
        )
        self.concurrency = LOCAL_AT_ONCE if model else settings.concurrency
        calls = self.stack.enter_context(closing(CallCache(self.folder.path / CALLS)))
        tokens, name = settings.max_tokens or usual_tokens(model), settings.model or name
        return ModelClient(CachedSampler(sampler, calls, name), name, tokens, settings.seed)
