"""`etude make docs`, `verified`, `harder`, `chained` and `puzzles`."""

import asyncio
import random
from collections.abc import Sequence
from contextlib import aclosing
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from typing import Any

from etude.checkers.ballot import CheckerBallot
from etude.checkers.base import AnswerChecker
from etude.checkers.specs import BUILT_IN, Spec, bare_checker, build_checker, is_users
from etude.config.make import (
    ChainedSettings,
    DocsSettings,
    HarderSettings,
    PuzzleSettings,
    VerifiedSettings,
)
from etude.core.errors import InputError
from etude.core.files import atomically
from etude.core.messages import as_dicts
from etude.core.paths import as_path
from etude.core.progress import Progress
from etude.core.sampling import derive_seed
from etude.core.task import CHECKER, GROUP, Task
from etude.core.text import count
from etude.embed.encoder import Encoder
from etude.factories.chaining import chain, pairs_of
from etude.factories.docs.making import DocsFactory, retrieval_figures
from etude.factories.docs.masking import WORD, Mask
from etude.factories.harder import Hardener
from etude.factories.labels import Verifier
from etude.factories.pipeline import Row, TaskCandidate
from etude.factories.puzzles.table import GENERATORS
from etude.jobs import dataset
from etude.jobs.make.context import Candidates, MakeContext, MakeRequest
from etude.jobs.make.output import DOCUMENTS, source_digest
from etude.policy.environments import MAX_CHARACTERS
from etude.policy.images import require_no_images
from etude.policy.judge import checker_conditions
from etude.tasks import prompting, splitting
from etude.tasks.passages import read_documents
from etude.tasks.readers.raw import read_text
from etude.tools.library import Library

TRIES = 20
"""A generator gives up after so many tries for each task that is wanted."""


def _listed(terms: list[str]) -> list[str]:
    texts = (read_text(as_path(term)) if term.lower().endswith(".txt") else term for term in terms)
    return [line for text in texts for line in text.splitlines()]


class DocsMaker:
    def __init__(self, request: MakeRequest[DocsSettings], progress: Progress) -> None:
        self.settings = request.settings
        self.documents = read_documents(str(request.source_folder()), progress, MAX_CHARACTERS)
        self.listed = _listed(self.settings.mask)

    async def candidates(self, context: MakeContext) -> Candidates:
        settings = self.settings
        context.begin(source_digest(self.documents, self.listed))
        mask = Mask(await self._names(context), self.listed, self.documents.values())
        masked = self._write_masked(mask, context.folder / DOCUMENTS)
        counts = dict(mask.counts)  # Now, since the model's questions go through the mask too.
        context.progress.note(
            f"Masked {count(sum(counts.values()), 'value')}. The model reads the documents as they "
            f"are in {context.folder / DOCUMENTS}."
        )
        encoder = await asyncio.to_thread(Encoder, settings.embedder)
        library = await asyncio.to_thread(Library, masked, encoder, settings.search_results)
        client = await context.open_client(settings)
        factory = DocsFactory(library, mask, client, retrieves=settings.search_results > 0)

        def figures(rows: list[Row]) -> dict[str, Any]:
            ranks = [row["rank"] for row in rows if "rank" in row]
            return {"masked": counts, **(retrieval_figures(ranks) if ranks else {})}

        return Candidates(factory.candidates(settings.seed), context.concurrency, figures=figures)

    async def _names(self, context: MakeContext) -> list[str]:
        """The journal holds where they are, and never what they are."""
        if self.settings.name_finder.lower() == "none":
            context.progress.warn("With no --name-finder, only the names in --mask are masked.")
            return []
        from etude.engine.entities import NameFinder

        # Loaded only if a document is not in the journal.
        finder = cache(partial(NameFinder, self.settings.name_finder))
        names = []
        context.progress.begin("Finding names", len(self.documents))
        for place, (title, body) in enumerate(self.documents.items()):
            key, text = f"names {place}", f"{' '.join(WORD.findall(title)).title()}.\n\n{body}"
            if (spans := context.journal.get(key)) is None:
                spans = await asyncio.to_thread(lambda t: finder()(t), text)
                context.journal.put(key, spans)
            names += [text[start:end] for start, end in spans]
            context.progress.advance()
        return names

    def _write_masked(self, mask: Mask, place: Path) -> dict[str, str]:
        """Returns the masked documents by their masked titles."""
        masked: dict[str, str] = {}
        for title, text in self.documents.items():
            name = mask(title, any_case=True)
            if name in masked:
                name = f"{name} {len(masked)}"
            masked[name] = mask(text)
        with atomically(place) as folder:
            for name, text in masked.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / f"{name}.txt").write_text(text, encoding="utf-8")
        return masked


class _LabelledTasks:
    """The source of `verified` and `harder`, and the routes that are to confirm its labels."""

    def __init__(self, request: MakeRequest[VerifiedSettings], progress: Progress) -> None:
        self.settings = settings = request.settings
        self.tasks = dataset.read_tasks(request.source, settings.reading(request.specs), progress)
        require_no_images(self.tasks, "etude make")
        self.specs = dataset.resolve_checkers(
            request.specs, self.tasks, progress, settings.database
        )
        built_in = [bare_checker(Spec(s.name)) for s in self.specs if not is_users(s.name)]
        compares_answers = all(isinstance(checker, AnswerChecker) for checker in built_in)
        if not (compares_answers and all(task.answers for task in self.tasks)):
            raise InputError(
                "This needs tasks with an answer each, and a checker that compares with it."
            )
        is_numeric = all(spec.name in ("number", "math") for spec in self.specs)
        usual_routes = ["solve", "code"] if is_numeric else ["solve"]
        self.routes: Sequence[str] = settings.routes or usual_routes
        if set(self.routes) == {"refute"}:
            raise InputError(
                "--routes needs solve or code, since refute finds no answer by itself."
            )

    async def open_verifier(self, context: MakeContext) -> Verifier:
        conditions, enter = checker_conditions(self.settings), context.stack.enter_async_context
        if "code" in self.routes:
            await conditions.sandbox.require(conditions.sandbox.python)
        context.begin(source_digest(dataset.digest(self.tasks), list(map(str, self.specs))))
        return Verifier(
            check=await enter(build_checker(self.specs, conditions)),
            ballot=await enter(aclosing(CheckerBallot(self.specs, conditions))),
            client=await context.open_client(self.settings),
            sandbox=conditions.sandbox,
            routes=self.routes,
            confidence=self.settings.min_confidence,
        )


class VerifiedMaker:
    def __init__(self, request: MakeRequest[VerifiedSettings], progress: Progress) -> None:
        self.source = _LabelledTasks(request, progress)
        self.rows = [_row_of(task, request.settings, request.specs) for task in self.source.tasks]

    async def candidates(self, context: MakeContext) -> Candidates:
        verifier = await self.source.open_verifier(context)
        tasks, specs = self.source.tasks, self.source.specs
        labels = dataset.labels_for(tasks, specs[0].name, specs)
        if labels and not prompting.lists_labels(tasks, labels):
            tasks = prompting.with_system(tasks, prompting.label_instruction(labels))
        candidates = [
            TaskCandidate(f"task {task.id}", partial(verifier.verify, task, row))
            for task, row in zip(tasks, self.rows, strict=True)
        ]
        return Candidates(candidates, context.concurrency, identity=repr)


def _row_of(task: Task, settings: VerifiedSettings, given: list[Spec]) -> Row:
    """With what the flags said of it, so that it is read in the same way without them."""
    row = dict(task.fields)
    if task.kind:
        row["kind"] = task.kind
    if settings.prompt_column or settings.prompt_template:
        row["prompt"] = task.prompt if len(task.messages) == 1 else as_dicts(task.messages)
    if settings.answer_column or settings.answer_separator:
        row["answer"] = list(task.answers) if len(task.answers) > 1 else task.answer
    if len(given) == 1 and given[0].name in BUILT_IN:
        row[CHECKER] = given[0].name
    return row


def _inherited(parent: Task, specs: Sequence[Spec]) -> Row:
    """The columns that say how a task that is made from this one is split and checked."""
    row = {GROUP: parent.fields.get(GROUP) or splitting.content_key(parent)}
    if len(specs) == 1 and not is_users(specs[0].name):
        return row | {CHECKER: specs[0].name}
    return row | {"kind": parent.kind}


class HarderMaker:
    def __init__(self, request: MakeRequest[HarderSettings], progress: Progress) -> None:
        self.settings = request.settings
        if self.settings.routes and "solve" not in self.settings.routes:
            raise InputError("--routes needs solve here: one program alone would set the label.")
        self.source = _LabelledTasks(request, progress)

    async def candidates(self, context: MakeContext) -> Candidates:
        settings, specs = self.settings, self.source.specs
        harden = Hardener(await self.source.open_verifier(context), settings.samples)

        async def child_of(task: Task, draw: int) -> Row:
            return await harden(task, draw) | _inherited(task, specs)

        def figures(rows: list[Row]) -> dict[str, Any]:
            names = ("parent_pass_rate", "pass_rate") if rows and settings.samples else ()
            return {name: fmean(row[name] for row in rows) for name in names}

        candidates = [
            TaskCandidate(f"task {task.id} {draw}", partial(child_of, task, draw))
            for draw in range(settings.rewrites)
            for task in splitting.shuffled(self.source.tasks, settings.seed)
        ]
        return Candidates(candidates, context.concurrency, figures=figures)


class ChainedMaker:
    def __init__(self, request: MakeRequest[ChainedSettings], progress: Progress) -> None:
        self.settings = settings = request.settings
        self.tasks = dataset.read_tasks(request.source, settings.reading(request.specs), progress)
        require_no_images(self.tasks, "etude make")
        if len(self.tasks) < 2 or not all(task.answers for task in self.tasks):
            raise InputError("This needs two tasks or more, with an answer each.")
        self.specs = dataset.resolve_checkers(
            request.specs, self.tasks, progress, settings.database
        )

    async def candidates(self, context: MakeContext) -> Candidates:
        context.begin(source_digest(dataset.digest(self.tasks), list(map(str, self.specs))))

        async def child_of(one: Task, other: Task) -> Row:
            await asyncio.sleep(0)  # For Ctrl-C.
            return chain(one, other) | _inherited(one, self.specs)

        candidates = [
            TaskCandidate(f"tasks {one.id} {other.id}", partial(child_of, one, other))
            for one, other in pairs_of(splitting.shuffled(self.tasks, self.settings.seed))
        ]
        return Candidates(candidates, concurrency=1)


class PuzzleMaker:
    def __init__(self, request: MakeRequest[PuzzleSettings], progress: Progress) -> None:
        self.settings, self.name = request.settings, str(request.source).lower()
        if self.name not in GENERATORS:
            raise InputError(
                f"There is no generator {request.source!r}. Use {', '.join(GENERATORS)}."
            )

    async def candidates(self, context: MakeContext) -> Candidates:
        settings, generate = self.settings, GENERATORS[self.name]
        context.begin(source_digest(self.name))

        async def one(number: int) -> Row:
            await asyncio.sleep(0)  # For Ctrl-C.
            return generate(random.Random(derive_seed(settings.seed, number)), settings.difficulty)

        tries = range(TRIES * settings.limit)
        candidates = (TaskCandidate(f"puzzle {i}", partial(one, i)) for i in tries)
        return Candidates(candidates, concurrency=1)
