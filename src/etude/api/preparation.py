"""From the user's rows to the tasks of a run. All of it happens before a model is loaded."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from etude.api.learning.settings import LearnSettings, TrainSettings
from etude.api.running import run
from etude.api.settings import ModelSettings, WorldSettings
from etude.checkers.abstaining import stating
from etude.checkers.choosing import choose_by_kind, choose_checker
from etude.checkers.specs import (
    Conditions,
    Spec,
    build_checker,
    is_users,
)
from etude.core.attempt import Attempt
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.task import Task
from etude.core.text import count
from etude.core.times import require_time
from etude.tasks import builtin, prompting, splitting
from etude.tasks.given import given_of
from etude.tasks.loading import Reading, content_hash, load_tasks
from etude.tasks.sources import Source

REPLY_CHECKERS = ("exact", "choice", "json")
SPLITS = ("train", "validation", "test", "seen", "reserved")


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
    seen: Sequence[Task] = ()
    reserved: Sequence[Task] = ()
    """The prompts that earlier runs were trained on, and those that they held out."""


@dataclass(frozen=True)
class Past:
    """What earlier runs have settled about the split."""

    seen: Sequence[Task] = ()
    """Trained on, or used to choose a step. These are never held out."""
    taught: Sequence[Task] = ()
    """Trained on. These are never validation tasks either."""
    reserved: Sequence[Task] = ()
    """Held out. These are never trained on."""
    validation: Sequence[Task] = ()
    test: Sequence[Task] = ()
    """The split to keep, if the tasks are those of an earlier run."""


def settle_checker(specs: list[Spec], tasks: Sequence[Task], progress: Progress) -> list[Spec]:
    """The given checkers, or one chosen from the answers. Raises if a row cannot be checked."""
    if unknown := {spec.kind for spec in specs} - {"", *(task.kind for task in tasks)}:
        progress.warn(f"There is a checker for the kind {min(unknown)!r}, but no such task.")
    if not specs and (by_kind := choose_by_kind(tasks)):
        specs = [Spec(name, kind=kind) for kind, (name, _) in by_kind.items()]
        shown = ", ".join(map(str, specs[:10]))
        progress.note(f"Checkers, from the answers of each kind: {shown}. --checker sets others.")
    if not specs:
        name, noun = choose_checker(tasks)
        progress.note(f"Checker: {name}, because the answers are {noun}. --checker sets another.")
        specs = [Spec(name)]
    checker = build_checker(specs)
    for task in tasks:
        checker.validate(task)
    return specs


def for_world(specs: list[Spec], settings: WorldSettings) -> list[Spec]:
    """An environment judges for itself, unless a checker is named."""
    if not settings.environment and any(spec.name == "reward" for spec in specs):
        raise InputError("The reward checker needs an --environment. Or name another --checker.")
    return specs or [Spec("reward")] * bool(settings.environment)


def require_times(tasks: Sequence[Task], settings: WorldSettings) -> None:
    """A task with no time would be taken for one of today, which sees everything."""
    for task in tasks if settings.time_column else ():
        require_time(task, str(settings.time_column))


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
    content = "".join(content_hash(task) + "".join(map(repr, given_of(task))) for task in tasks)
    return hashlib.blake2b(content.encode(), digest_size=8).hexdigest()


def prepare(
    tasks: list[Task],
    test: list[Task] | None,
    specs: Sequence[Spec],
    settings: LearnSettings,
    past: Past,
    progress: Progress,
) -> Material:
    require_times(tasks + (test or []), settings)
    train, validation, held_out = _split(tasks, test, settings, past, progress)
    if settings.method == "text":  # Its system prompt is only handed on.
        return Material(train, [], held_out, settings.system, [], False, past.seen, past.reserved)
    checker = build_checker(specs)
    for task in validation + held_out:  # They may have come from an earlier run.
        checker.validate(task)
    kind = kind_of_reply(train, specs, settings.conditions(), progress)
    labels = labels_for(train, kind, specs)
    system = system_prompt(train, labels, settings, progress)
    if isinstance(settings, TrainSettings) and settings.confidence is not None:
        system = stating(system, settings.confidence)
    train, validation, held_out = (
        prompting.with_system(part, system) for part in (train, validation, held_out)
    )
    return Material(
        train, validation, held_out, system, labels, kind is not None, past.seen, past.reserved
    )


def labels_for(tasks: Sequence[Task], kind: str | None, specs: Sequence[Spec]) -> list[str]:
    """None where kinds have their own checkers, since one system prompt serves them all."""
    is_mixed = any(spec.kind for spec in specs)
    return prompting.closed_labels(tasks) if kind == "exact" and not is_mixed else []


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
    tasks: Sequence[Task], specs: Sequence[Spec], conditions: Conditions, progress: Progress
) -> str | None:
    """One of `REPLY_CHECKERS`, if the references are themselves the wanted replies.

    A user's own checker may want any form of reply, so it is asked about a few references.
    """
    names = [spec.name for spec in specs]
    if named := [name for name in names if not is_users(name)]:
        return next((name for name in named if name in REPLY_CHECKERS), None)
    try:
        kind = choose_checker(tasks)[0]
    except InputError:
        return None

    async def accepts_references() -> bool:
        async with build_checker(specs, conditions) as checker:
            for task in [task for task in tasks if task.answer][:3]:
                if not (await checker(task, Attempt(task.answers[0]))).correct:
                    return False
        return True

    return kind if kind in REPLY_CHECKERS and run(accepts_references(), progress) else None


def _split(
    tasks: list[Task],
    test: list[Task] | None,
    settings: LearnSettings,
    past: Past,
    progress: Progress,
) -> tuple[list[Task], list[Task], list[Task]]:
    """The tasks to train on, to validate on and to hold out."""
    holdout, seed = settings.holdout, settings.split_seed

    def pick(
        kept: Sequence[Task], pool: Sequence[Task], size: int | None, usual: int
    ) -> list[Task]:
        own = splitting.sample_by_content(splitting.overlap(tasks, kept), len(kept), seed)
        if kept := own if len(own) == len(kept) else kept:
            return splitting.sample_by_content(kept, len(kept) if size is None else size, seed)
        return splitting.sample_by_content(pool, usual if size is None else size, seed)

    unseen = splitting.without_overlap(tasks if test is None else test, past.seen)
    if test is None:
        held_out = pick(past.test, unseen, holdout, splitting.default_holdout(unseen))
        kinds, fresh = {t.kind for t in held_out}, splitting.without_overlap(unseen, past.reserved)
        if past.test and holdout is None and (novel := [t for t in fresh if t.kind not in kinds]):
            held_out += splitting.sample_by_content(novel, splitting.default_holdout(novel), seed)
    else:
        held_out = unseen if holdout is None else splitting.sample_by_content(unseen, holdout, seed)
        if seen := len(test) - len(unseen):
            progress.note(f"Left out {count(seen, 'test task')} that --model was trained on.")
        if overlap := len(splitting.overlap(tasks, test)):
            progress.note(
                f"Left out {count(overlap, 'training task')} of a prompt or group in --test."
            )
    if not held_out and holdout != 0:
        progress.warn(
            "No task can be held out, since --model was trained on them all. Give a --test."
        )
    if not (train := splitting.without_overlap(tasks, [*(test or held_out), *past.reserved])):
        raise InputError(
            f"No task is left to train on: {count(len(held_out), 'held-out task')} cover all "
            f"{len(tasks):,}. Give more tasks, or lower --holdout (0 skips the evaluation)."
        )

    untaught = splitting.without_overlap(train, past.taught)
    usual = splitting.default_validation(untaught) if held_out else 0
    kept = splitting.without_overlap(past.validation, test or ()) if held_out else []
    validating = pick(kept, untaught, settings.validation, usual)
    if not (train := splitting.without_overlap(train, validating)):
        raise InputError("No task is left to train on. Lower --validation.")
    chooses = f"{len(validating):,} to choose the best step, " if validating else ""
    progress.note(f"{count(len(train), 'task')} to train on, {chooses}{len(held_out):,} held out.")
    return train, validating, held_out
