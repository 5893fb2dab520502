"""`etude make docs`, `verified`, `harder` and `puzzles`."""

import asyncio
import os
import random
from collections.abc import Sequence
from contextlib import aclosing
from functools import cache, partial
from statistics import fmean
from typing import Any

from etude.checkers.ballot import CheckerBallot
from etude.checkers.base import AnswerChecker
from etude.checkers.specs import BUILT_IN, Spec, bare_checker, build_checker, is_users
from etude.config.make import DocsSettings, HarderSettings, PuzzleSettings, VerifiedSettings
from etude.core.errors import InputError
from etude.core.messages import as_dicts
from etude.core.paths import as_path
from etude.core.sampling import derive_seed
from etude.core.task import CHECKER, GROUP, Task
from etude.core.text import count
from etude.embed.encoder import Encoder
from etude.factories.docs.making import DocsFactory, retrieval_figures
from etude.factories.docs.masking import WORD, Mask
from etude.factories.harder import Hardener
from etude.factories.labels import Verifier
from etude.factories.pipeline import Row, TaskCandidate
from etude.factories.puzzles.table import GENERATORS
from etude.jobs import dataset
from etude.jobs.make.output import DOCUMENTS, Candidates, MakeContext
from etude.policy.environments import MAX_CHARACTERS
from etude.store.files import atomically
from etude.tasks import prompting, splitting
from etude.tasks.passages import read_documents
from etude.tasks.readers.raw import read_text
from etude.tools.library import Library

TRIES = 20
"""A generator gives up after so many tries for each task that is wanted."""


def _listed(terms: list[str]) -> list[str]:
    texts = (read_text(as_path(term)) if term.lower().endswith(".txt") else term for term in terms)
    return [line for text in texts for line in text.splitlines()]


async def _names(
    documents: dict[str, str], settings: DocsSettings, context: MakeContext
) -> list[str]:
    """The journal holds where they are, and never what they are."""
    if settings.name_finder.lower() == "none":
        context.progress.warn("With no --name-finder, only the names in --mask are masked.")
        return []
    from etude.engine.entities import NameFinder

    finder, names = cache(partial(NameFinder, settings.name_finder)), []
    context.progress.begin("Finding names", len(documents))
    for place, (title, body) in enumerate(documents.items()):
        text = f"{' '.join(WORD.findall(title)).title()}.\n\n{body}"
        if (spans := context.journal.get(key := f"names {place}")) is None:
            context.journal.put(key, spans := await asyncio.to_thread(lambda t: finder()(t), text))
        names += [text[start:end] for start, end in spans]
        context.progress.advance()
    return names


async def docs(source: Any, settings: DocsSettings, context: MakeContext) -> Candidates:
    if not isinstance(source, str | os.PathLike):
        raise InputError("Give the path of one folder.")
    if context.out.resolve().is_relative_to(as_path(source).resolve()):
        raise InputError(f"etude writes nothing into {source}. Give an --out elsewhere.")
    documents = read_documents(os.fspath(source), context.progress, MAX_CHARACTERS)
    context.begin(documents, listed := _listed(settings.mask))
    names = await _names(documents, settings, context)
    mask, masked = Mask(names, listed, documents.values()), dict[str, str]()
    for title, text in documents.items():
        name = mask(title, any_case=True)
        masked[f"{name} {len(masked)}" if name in masked else name] = mask(text)
    counts = dict(mask.counts)
    with atomically(context.folder.path / DOCUMENTS) as folder:
        for name, text in masked.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / f"{name}.txt").write_text(text, encoding="utf-8")
    context.progress.note(
        f"Masked {count(sum(counts.values()), 'value')}. The model reads the documents as they are "
        f"in {context.folder.path / DOCUMENTS}."
    )
    encoder = await asyncio.to_thread(Encoder, settings.embedder)
    library = await asyncio.to_thread(Library, masked, encoder, settings.search_results)
    factory = DocsFactory(
        library, mask, await context.open_client(settings), bool(settings.search_results)
    )

    def figures(rows: list[Row]) -> dict[str, Any]:
        ranks = [row["rank"] for row in rows if "rank" in row]
        return {"masked": counts, **(retrieval_figures(ranks) if ranks else {})}

    return Candidates(factory.candidates(settings.seed), context.concurrency, figures=figures)


async def _verifier(
    source: Any, settings: VerifiedSettings, context: MakeContext
) -> tuple[Verifier, list[Task], list[Spec]]:
    specs, progress, enter = context.specs, context.progress, context.stack.enter_async_context
    tasks = dataset.read_tasks(source, settings.reading(specs), progress)
    specs = dataset.settle_checker(specs, tasks, progress)
    readers = [bare_checker(Spec(s.name)) for s in specs if not is_users(s.name)]
    if not (all(t.answers for t in tasks) and all(isinstance(r, AnswerChecker) for r in readers)):
        raise InputError(
            "This needs tasks with an answer each, and a checker that compares with it."
        )
    is_numeric = all(spec.name in ("number", "math") for spec in specs)
    routes: Sequence[str] = settings.routes or ("solve", "code")[: 1 + is_numeric]
    if set(routes) == {"refute"}:
        raise InputError("--routes needs solve or code, since refute finds no answer by itself.")
    conditions = settings.conditions()
    if "code" in routes:
        await conditions.sandbox.require(conditions.sandbox.python)
    context.begin(dataset.digest(tasks), list(map(str, specs)))
    check, ballot = await enter(build_checker(specs, conditions)), CheckerBallot(specs, conditions)
    parts = check, await enter(aclosing(ballot)), conditions.sandbox, routes
    return (
        Verifier(await context.open_client(settings), *parts, settings.min_confidence),
        tasks,
        specs,
    )


async def verified(source: Any, settings: VerifiedSettings, context: MakeContext) -> Candidates:
    verifier, tasks, specs = await _verifier(source, settings, context)
    rows = [_row_of(task, settings, context.specs) for task in tasks]
    labels = dataset.labels_for(tasks, specs[0].name, specs)
    if labels and not prompting.lists_labels(tasks, labels):
        tasks = prompting.with_system(tasks, prompting.label_instruction(labels))
    candidates = [
        TaskCandidate(f"task {task.id}", partial(verifier.verify, task, row))
        for task, row in zip(tasks, rows, strict=True)
    ]
    return Candidates(candidates, context.concurrency, repr)


def _row_of(task: Task, settings: VerifiedSettings, given: list[Spec]) -> Row:
    """With what the flags said of it, so that it is read in the same way without them."""
    row = dict(task.fields) | ({"kind": task.kind} if task.kind else {})
    if settings.prompt_column or settings.prompt_template:
        row["prompt"] = task.prompt if len(task.messages) == 1 else as_dicts(task.messages)
    if settings.answer_column or settings.answer_separator:
        row["answer"] = list(task.answers) if task.answers[1:] else task.answer
    return row | ({CHECKER: given[0].name} if len(given) == 1 and given[0].name in BUILT_IN else {})


async def harder(source: Any, settings: HarderSettings, context: MakeContext) -> Candidates:
    if settings.routes and "solve" not in settings.routes:
        raise InputError("--routes needs solve here: one program alone would set the label.")
    verifier, tasks, specs = await _verifier(source, settings, context)
    harden = Hardener(verifier, settings.samples)

    async def child_of(task: Task, draw: int) -> Row:
        row = await harden(task, draw) | {
            GROUP: task.fields.get(GROUP) or splitting.content_key(task)
        }
        is_plain = len(specs) == 1 and not is_users(specs[0].name)
        return row | ({CHECKER: specs[0].name} if is_plain else {"kind": task.kind})

    def figures(rows: list[Row]) -> dict[str, Any]:
        names = ("parent_pass_rate", "pass_rate") if rows and settings.samples else ()
        return {name: fmean(row[name] for row in rows) for name in names}

    candidates = [
        TaskCandidate(f"task {task.id} {draw}", partial(child_of, task, draw))
        for draw in range(settings.rewrites)
        for task in splitting.shuffled(tasks, settings.seed)
    ]
    return Candidates(candidates, context.concurrency, figures=figures)


async def puzzles(source: Any, settings: PuzzleSettings, context: MakeContext) -> Candidates:
    if (generate := GENERATORS.get(name := str(source).lower())) is None:
        raise InputError(f"There is no generator {source!r}. Use {', '.join(GENERATORS)}.")
    context.begin(name)

    async def one(number: int) -> Row:
        await asyncio.sleep(0)  # For Ctrl-C.
        return generate(random.Random(derive_seed(settings.seed, number)), settings.difficulty)

    tries = range(TRIES * settings.limit)
    return Candidates((TaskCandidate(f"puzzle {i}", partial(one, i)) for i in tries), 1)
