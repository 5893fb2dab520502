"""`etude predict`."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

from etude.api import running
from etude.api.results import PredictResult
from etude.api.running import as_progress
from etude.api.settings import WORLD, PredictSettings, handed_on, validate
from etude.api.trained import Trained
from etude.api.worlds import means_of, open_world
from etude.checkers.abstaining import abstains
from etude.checkers.base import AnswerChecker, Checker
from etude.checkers.code.base import CodeChecker, code_blocks
from etude.checkers.exact import final_answer, normalise
from etude.checkers.reading import after_thinking
from etude.checkers.specs import (
    build_checker,
    is_users,
    parse_specs,
    specs_for,
)
from etude.core.attempt import Attempt
from etude.core.errors import InputError
from etude.core.messages import Message
from etude.core.paths import as_path
from etude.core.progress import Progress
from etude.core.sampling import Sampling
from etude.core.task import Problem, Task, split_kind
from etude.core.text import count
from etude.core.waiting import each
from etude.evaluation.solver import LOCAL_AT_ONCE
from etude.store.files import atomically
from etude.strategies.table import added_tokens, make_strategy
from etude.tasks.annotating import annotate, annotated_rows
from etude.tasks.columns import Wanted, find_columns
from etude.tasks.loading import Reading, load_prompts
from etude.tasks.prompting import with_system
from etude.tasks.sources import Source, kinds_of, source_names
from etude.tasks.table import Table
from etude.tasks.writers import check_target, writer_for

COLUMNS = ("prediction", "reply")


def predict(
    run: str | PathLike[str],
    file: Source,
    *,
    out: str | PathLike[str] | None = None,
    progress: bool | Progress = True,
    **settings: Any,
) -> PredictResult:
    """Answers unlabelled rows with a run's model, asked as it was in training.

    Args:
        run: A finished training run.
        file: A file, a list of rows or a `datasets.Dataset`.
        out: Where to write the rows, with `prediction` and `reply` added. For a file, by default
            beside it, as `NAME-predicted`.
        progress: Whether to print progress on stderr.
        **settings: Any other flag of `etude predict`, with underscores.
    """
    options, shown = validate(PredictSettings, settings), as_progress(progress)
    trained = Trained.open(run)
    recorded = {
        n: v for n, v in handed_on(trained.record["settings"], settings).items() if n in WORLD
    }
    options = validate(PredictSettings, recorded | settings)
    if options.environment:
        raise InputError("A run in an environment has no answers to predict. Use etude eval.")
    table, rows = _read(file, trained, options, shown)
    target = _target(out, source_names(file))

    tasks = with_system([task for task in rows if task], trained.record["system"])
    kind_of_file = "".join(kinds_of(file))
    tasks = [replace(task, kind=task.kind or kind_of_file) for task in tasks]
    kinds = {split_kind(name)[0] for name in trained.record["checker"]}
    if "" not in kinds and any(task.kind not in kinds for task in tasks):
        shown.warn(
            f"The run reads answers by kind ({', '.join(sorted(kinds))}). A row with none of those "
            "in a kind column, or as its file's name, gets its whole reply as the prediction."
        )
    attempts = running.run(_answer(tasks, trained, options, shown), shown) if tasks else {}
    extract = _extractor(trained)
    answered = iter(tasks)
    added: list[tuple[str | None, str | None]] = []
    for row in rows:
        if row is None:
            added.append((None, None))
        else:
            task = next(answered)
            attempt = attempts[task.messages]
            added.append(
                (
                    None if attempt.truncated or attempt.trouble else extract(attempt.reply, task),
                    attempt.reply,
                )
            )
    unanswered = sum(reply is not None and answer is None for answer, reply in added)
    if unanswered:
        shown.warn(f"No usable answer for {count(unanswered, 'row')}. See their reply column.")
    if target is not None:
        with atomically(target) as path:
            annotate(table, COLUMNS, added, target, path)
    return PredictResult(len(tasks), unanswered, target, annotated_rows(table, COLUMNS, added))


def _read(
    file: Source, trained: Trained, options: PredictSettings, progress: Progress
) -> tuple[Table, list[Task | None]]:
    """From the columns that the user names, or else those that the run was trained on."""
    asked = options if options.prompt_column or options.prompt_template else trained.settings
    wanted = Wanted(asked.prompt_column, prompt_template=asked.prompt_template, needs_answer=False)
    if not (wanted.prompt_column or wanted.prompt_template):
        with trained.folder.database() as database:
            names = list(database.tasks("train", limit=1)[0].fields)
        with suppress(InputError):  # A run of plain text or of whole chats had no such column.
            found = find_columns(names, wanted.for_columns(names), "the run")
            wanted = replace(wanted, usual_prompt=found.prompt)
    return load_prompts(file, Reading(wanted, usual_split="test"), progress)


def _target(out: str | PathLike[str] | None, sources: Sequence[str]) -> Path | None:
    if out is not None:
        target = as_path(out)
    elif sources and (source := as_path(sources[0])).is_file():
        source = source.with_suffix("") if source.suffix.lower() == ".gz" else source
        suffix = {".txt": ".csv", ".ndjson": ".jsonl"}.get(source.suffix.lower(), source.suffix)
        names = (
            f"{source.stem}-predicted{f'-{n}' if n > 1 else ''}{suffix}" for n in itertools.count(1)
        )
        target = next(path for path in map(source.with_name, names) if not path.exists())
    else:
        return None
    writer_for(target)
    check_target(target, sources)
    return target


async def _answer(
    tasks: Sequence[Task], trained: Trained, options: PredictSettings, progress: Progress
) -> dict[tuple[Message, ...], Attempt]:
    """Greedily, and each distinct prompt once."""
    progress.begin(f"Loading {trained.folder.model}")
    from etude.api.local import load_sampler

    arguments = trained.settings.chat_template_kwargs
    model, sampler = await load_sampler(str(trained.folder.path), options, arguments, progress)
    max_tokens = options.max_tokens or trained.settings.max_tokens
    assert max_tokens is not None
    name = trained.strategy_with(options)
    traces = added_tokens(name, max_tokens)
    prompts, attempts = {task.messages: task for task in tasks}, {}

    async def answer(messages: tuple[Message, ...]) -> None:
        length = len(model.chat.encode(messages)) + traces
        beyond_context = model.context is not None and length >= model.context
        if beyond_context or not model.has_room(length + max_tokens):
            limit = "the model" if beyond_context else "the memory"
            progress.warn(
                f"{prompts[messages].origin} is too long for {limit}, and gets no answer."
            )
            attempts[messages] = Attempt("")
        else:
            attempts[messages] = await strategy(Problem(messages, seed=0), sampler)
            if trouble := attempts[messages].trouble:
                progress.warn(f"{prompts[messages].origin} gets no answer: {trouble}.")
        progress.advance()

    async with open_world(options, progress) as world:
        sampling = Sampling(max_tokens, temperature=0)
        strategy = make_strategy(name, means_of(options, sampling, world, model))
        progress.begin("Answering", len(prompts))
        await each(prompts, answer, LOCAL_AT_ONCE)
    return attempts


def _extractor(trained: Trained) -> Callable[[str, Task], str | None]:
    """As the run's built-in checker reads a reply. A label is spelled as in the training file,
    and a reply that is none of the labels is no answer."""
    labels = {normalise(label): label for label in trained.record["labels"]}
    may_abstain = trained.record["settings"].get("confidence") is not None

    @cache
    def reader(kind: str) -> Checker | None:
        known = [name for name in trained.record["checker"] if not is_users(name)]
        specs = [replace(spec, kind="") for spec in specs_for(parse_specs(known), kind)]
        return build_checker(specs[:1]) if specs and specs[0].name != "exact" else None

    def extract(reply: str, task: Task) -> str | None:
        text = after_thinking(reply)
        if may_abstain and abstains(reply):
            return None
        if labels:
            return labels.get(normalise(final_answer(text) or ""))
        checker = reader(task.kind)
        if isinstance(checker, CodeChecker):
            return checker.choose(blocks, task) if (blocks := code_blocks(reply)) else None
        return (
            checker.extract(text, task.prompt)
            if isinstance(checker, AnswerChecker)
            else final_answer(text)
        )

    return extract
