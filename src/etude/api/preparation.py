"""From the user's rows to the tasks of a run. All of it happens before a model is loaded."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from etude.api.running import run
from etude.api.settings import ModelSettings, TrainSettings
from etude.checkers.choosing import choose_checker
from etude.checkers.specs import BUILT_IN, DEFAULT_TIMEOUT, Spec, build_checker
from etude.core.attempt import Attempt
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.task import Task
from etude.core.text import count
from etude.tasks import builtin, prompting, splitting
from etude.tasks.loading import Reading, content_hash, load_tasks
from etude.tasks.sources import Source

REPLY_CHECKERS = ("exact", "choice", "json")


@dataclass(frozen=True)
class Material:
    """A run's tasks as the model will see them."""

    train: list[Task]
    validation: list[Task]
    test: list[Task]
    system: str | None
    """What was put before every task: the user's system prompt and any list of labels."""
    labels: list[str]
    reference_is_reply: bool


def settle_checker(specs: list[Spec], tasks: Sequence[Task], progress: Progress) -> list[Spec]:
    """The given checkers, or one chosen from the answers. Raises if a row cannot be checked."""
    if not specs:
        name, noun = choose_checker(tasks)
        progress.note(f"Checker: {name}, because the answers are {noun}. --checker sets another.")
        specs = [Spec(name)]
    checker = build_checker(specs, DEFAULT_TIMEOUT)
    for task in tasks:
        checker.validate(task)
    return specs


def read_tasks(source: Source, reading: Reading, progress: Progress) -> list[Task]:
    tasks = load_tasks(source, reading, progress).tasks
    kept = splitting.distinct(tasks)
    if repeats := len(tasks) - len(kept):
        progress.note(f"Left out {count(repeats, 'row')} equal to an earlier one.")
    return kept


def builtin_tasks(seed: int, progress: Progress) -> list[Task]:
    progress.note(f"No tasks were given, so this is the built-in task: {builtin.DESCRIPTION}.")
    return read_tasks(builtin.generate(seed), Reading(), Progress())


def digest(tasks: Sequence[Task]) -> str:
    return hashlib.blake2b("".join(map(content_hash, tasks)).encode(), digest_size=8).hexdigest()


def prepare(
    tasks: list[Task],
    test: list[Task] | None,
    specs: Sequence[Spec],
    settings: TrainSettings,
    progress: Progress,
) -> Material:
    train, held_out = _split(tasks, test, settings, progress)
    size = settings.validation
    if size is None:
        size = splitting.default_validation(train) if held_out else 0
    validation = splitting.sample_by_content(train, size, settings.split_seed)
    if not (train := splitting.without_overlap(train, validation)):
        raise InputError("No task is left to train on. Lower --validation.")
    chooses = f"{len(validation):,} to choose the best step, " if validation else ""
    progress.note(f"{count(len(train), 'task')} to train on, {chooses}{len(held_out):,} held out.")

    kind = kind_of_reply(train, specs, settings.checker_timeout, progress)
    labels = prompting.closed_labels(train) if kind == "exact" else []
    system = system_prompt(train, labels, settings, progress)
    train, validation, held_out = (
        prompting.with_system(part, system) for part in (train, validation, held_out)
    )
    return Material(train, validation, held_out, system, labels, kind is not None)


def system_prompt(
    tasks: Sequence[Task], labels: Sequence[str], settings: ModelSettings, progress: Progress
) -> str | None:
    """The user's, and after it the labels if nothing else lists them."""
    if not (labels and settings.list_labels):
        return settings.system
    if prompting.lists_labels(prompting.with_system(tasks, settings.system), labels):
        return settings.system
    progress.note(
        f"The answers are {len(labels)} labels that the prompts do not list, so the system "
        "prompt now lists them. --no-list-labels turns this off."
    )
    return "\n\n".join(filter(None, [settings.system, prompting.label_instruction(labels)]))


def kind_of_reply(
    tasks: Sequence[Task], specs: Sequence[Spec], timeout: float, progress: Progress
) -> str | None:
    """One of `REPLY_CHECKERS`, if the references are themselves the wanted replies.

    A user's own checker may want any form of reply, so it is asked about a few references.
    """
    names = [spec.name for spec in specs]
    if named := [name for name in names if name in BUILT_IN]:
        return next((name for name in named if name in REPLY_CHECKERS), None)
    try:
        kind = choose_checker(tasks)[0]
    except InputError:
        return None

    async def accepts_references() -> bool:
        async with build_checker(specs, timeout) as checker:
            for task in [task for task in tasks if task.answer][:3]:
                if not (await checker(task, Attempt(task.answers[0]))).correct:
                    return False
        return True

    return kind if kind in REPLY_CHECKERS and run(accepts_references(), progress) else None


def _split(
    tasks: list[Task], test: list[Task] | None, settings: TrainSettings, progress: Progress
) -> tuple[list[Task], list[Task]]:
    size = settings.holdout
    if test is None:
        size = splitting.default_holdout(tasks) if size is None else size
        held_out = splitting.sample_by_content(tasks, size, settings.split_seed)
        train = splitting.without_overlap(tasks, held_out)
    else:
        held_out = (
            test if size is None else splitting.sample_by_content(test, size, settings.split_seed)
        )
        train = splitting.without_overlap(tasks, test)
        if overlap := len(tasks) - len(train):
            progress.note(
                f"Left out {count(overlap, 'training task')} whose prompt is in --test too."
            )
    if not train:
        raise InputError(
            f"No task is left to train on: {count(len(held_out), 'held-out task')} cover all "
            f"{len(tasks):,}. Give more tasks, or lower --holdout (0 skips the evaluation)."
        )
    return train, held_out
