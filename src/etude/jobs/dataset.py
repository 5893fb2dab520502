"""From the user's rows to the tasks of a run. All of it happens before a model is loaded."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from etude.checkers.abstaining import stating
from etude.checkers.choosing import choose_by_kind, choose_checker
from etude.checkers.code.sql.database import given_database
from etude.checkers.specs import (
    Conditions,
    Spec,
    build_checker,
    is_users,
    paying,
)
from etude.config.common import CheckSettings, EnvSettings, ModelSettings
from etude.config.train import CLOSE_THINKING, TEXT_METHODS, LearnSettings, TrainSettings
from etude.core.attempt import Attempt, Outcome
from etude.core.blocking import run
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.queries import is_query
from etude.core.task import Task
from etude.core.text import count
from etude.core.times import require_time
from etude.jobs import schemas
from etude.policy.judge import checker_conditions
from etude.tasks import builtin, prompting, splitting
from etude.tasks.given import given_of, with_given
from etude.tasks.loading import Reading, content_hash, load_tasks
from etude.tasks.partition import Partition, Past, Size
from etude.tasks.sources import Source

REPLY_CHECKERS = ("exact", "set", "choice", "json", "regions", "action")
MOST_LISTED, USES_TO_LEARN = 30, 10
SPLITS = ("train", "validation", "test", "seen", "reserved", "earlier")


@dataclass(frozen=True)
class TaskSplits:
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
    """The tasks that earlier runs were trained on, and those that they held out."""
    earlier: Sequence[Task] = ()
    """Some of the latter as they were asked, to measure forgetting."""
    relations: Mapping[str, Any] = field(default_factory=dict)
    """For the run's record: how the test tasks are related to what is learned from."""


def resolve_checkers(
    specs: list[Spec], tasks: Sequence[Task], progress: Progress, database: str | None = None
) -> list[Spec]:
    """The given checkers, or `sql` for a `database`, or one chosen from the answers. Raises if a
    row cannot be checked."""
    if database:
        specs = specs or [Spec("sql")]
        if any(spec.name == "sql" for spec in specs):
            given_database(database)
            progress.note(f"The sql checker runs each reply on {database}. --checker sets another.")
        else:
            progress.note("--database is not used, since the checker is not sql.")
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
    checker = build_checker(specs, Conditions(database=database))
    for task in tasks:
        checker.validate(task)
    return specs


def for_environment(specs: list[Spec], settings: EnvSettings) -> list[Spec]:
    """An environment, a database and a graph each imply a checker, unless one is named."""
    if not settings.environment and any(spec.name == "reward" for spec in specs):
        raise InputError("The reward checker needs an --environment. Or name another --checker.")
    if settings.environment and not specs:
        return [Spec("reward")]
    if isinstance(settings, CheckSettings) and settings.database and not specs:
        return [Spec("sql")]
    if settings.has_graph and not specs:
        return [Spec("entities")]
    return specs


def require_times(tasks: Sequence[Task], settings: EnvSettings) -> None:
    """A task with no time would be taken for one of today, which sees everything."""
    if settings.time_column:
        for task in tasks:
            require_time(task, settings.time_column)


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
    *,
    checks_validation: bool = True,
) -> TaskSplits:
    """Without `checks_validation`, the validation tasks are judged by their loss alone."""
    require_times(tasks + (test or []), settings)
    tasks = [_without_rows_as_reply(task, specs) for task in tasks]
    # A loss needs the solutions. And those from a run's store, which has no layouts, are its
    # right attempts: to spare them would hold out only the tasks that it failed.
    spares_solutions = checks_validation and any(task.layout for task in tasks)
    parts = _split(tasks, test, settings, past, progress, spares_solutions=spares_solutions)
    train, validation, held_out = parts.train, parts.validation, parts.test
    splits = TaskSplits(
        train=train,
        validation=validation,
        test=held_out,
        system=settings.system,
        labels=[],
        reference_is_reply=False,
        seen=past.seen,
        reserved=past.reserved,
        relations=parts.facts(),
    )
    if settings.method in TEXT_METHODS:  # Its system prompt is only handed on.
        return splits
    checker = build_checker(specs, checker_conditions(settings))
    checked = validation + held_out if checks_validation else held_out
    for task in checked:
        checker.validate(task)  # They may have come from an earlier run.
    kind = kind_of_reply(train, specs, checker_conditions(settings), progress)
    labels = labels_for(train, kind, specs)
    if _learns_labels_unlisted(labels, train, settings):
        progress.note(
            f"The {len(labels)} labels are learned from the answers, and not listed in every "
            "prompt. --list-labels lists them."
        )
        system = settings.system
    else:
        system = system_prompt(train, labels, settings, progress)
    system = schemas.in_system_prompt(system, train, specs, settings.database, progress)
    if isinstance(settings, TrainSettings) and settings.confidence is not None:
        system = stating(system, settings.confidence)

    def as_asked(part: list[Task]) -> list[Task]:
        part = schemas.in_rows(part, system, specs, settings.database)
        return prompting.with_system(part, system)

    return replace(
        splits,
        train=as_asked(train),
        validation=as_asked(validation),
        test=as_asked(held_out),
        system=system,
        labels=labels,
        reference_is_reply=kind is not None,
    )


def with_labels_listed(
    splits: TaskSplits, settings: TrainSettings, progress: Progress
) -> TaskSplits:
    """For a model that turns out not to be taught the answers, so that it cannot learn the labels
    from them."""
    is_unlisted = splits.system == settings.system
    if not (is_unlisted and _learns_labels_unlisted(splits.labels, splits.train, settings)):
        return splits
    system = system_prompt(splits.train, splits.labels, settings, progress)

    def as_asked(part: list[Task]) -> list[Task]:
        return prompting.with_system(prompting.without_system(part, splits.system), system)

    return replace(
        splits,
        train=as_asked(splits.train),
        validation=as_asked(splits.validation),
        test=as_asked(splits.test),
        system=system,
    )


def _learns_labels_unlisted(
    labels: Sequence[str], train: Sequence[Task], settings: LearnSettings
) -> bool:
    """A long list would take a third of each supervised step, and the constraint does its work."""
    given = settings.model_fields_set
    if isinstance(settings, TrainSettings):
        is_supervised = settings.leaves_plan_open and settings.learn_from_reference is not False
        is_supervised = is_supervised and settings.supervised_steps != 0
    else:
        is_supervised = settings.command == "distill" and settings.method != CLOSE_THINKING
    is_long = len(labels) > MOST_LISTED and len(train) >= USES_TO_LEARN * len(labels)
    is_constrained = settings.constrain and not settings.is_interactive
    return is_long and is_supervised and is_constrained and "list_labels" not in given


def _without_rows_as_reply(task: Task, specs: Sequence[Spec]) -> Task:
    """A row with no demonstration is given its answer for one, but expected rows are no reply."""
    is_answer = given_of(task) == [[task.answer]] and not is_query(task.answer)
    return with_given(task, []) if is_answer and schemas.uses_sql(specs, task.kind) else task


def labels_for(tasks: Sequence[Task], kind: str | None, specs: Sequence[Spec]) -> list[str]:
    """None where kinds have their own checkers, since one system prompt serves them all."""
    is_mixed = any(spec.kind for spec in specs)
    return prompting.closed_labels(tasks) if kind == "exact" and not is_mixed else []


def system_prompt(
    tasks: Sequence[Task], labels: Sequence[str], settings: ModelSettings, progress: Progress
) -> str | None:
    """The user's, and after it the labels if nothing else lists them."""
    if not settings.list_labels or (isinstance(settings, EnvSettings) and settings.has_graph):
        return settings.system
    if not labels:
        instruction = prompting.set_instruction(tasks)
        if instruction is None or instruction in (settings.system or ""):
            return settings.system
        progress.note(
            "The answers are sets of labels that the prompts do not list, so the system prompt "
            "now lists them. --no-list-labels turns this off."
        )
        return "\n\n".join(filter(None, [settings.system, instruction]))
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
    names = [spec.name for spec in paying(specs)]
    if named := [name for name in names if not is_users(name)]:
        kinds = (name.partition(":")[0] for name in named)
        return next((kind for kind in kinds if kind in REPLY_CHECKERS), None)
    try:
        kind = choose_checker(tasks)[0]
    except InputError:
        return None

    async def accepts_references() -> bool:
        async with build_checker(specs, conditions) as checker:
            for task in [task for task in tasks if task.answer][:3]:
                verdict = await checker(task, Attempt(task.answers[0]))
                if verdict.outcome not in (Outcome.RIGHT, Outcome.SCORED):
                    return False
        return True

    return kind if kind in REPLY_CHECKERS and run(accepts_references(), progress) else None


def _split(
    tasks: list[Task],
    test: list[Task] | None,
    settings: LearnSettings,
    past: Past,
    progress: Progress,
    *,
    spares_solutions: bool,
) -> Partition:
    parts = Partition(
        tasks,
        test,
        past,
        seed=settings.split_seed,
        time_column=settings.time_column,
        progress=progress,
        spares_solutions=spares_solutions,
    )
    parts.hold_out(settings.holdout)
    if not parts.test and settings.holdout != 0:
        progress.warn(
            "No task can be held out, since --model was trained on them all. Give a --test."
        )
    usual = 0 if settings.holdout == 0 else splitting.default_validation(parts.train)
    parts.validate_on(Size.of(settings.validation, usual, splitting.MAX_VALIDATION))
    chooses = f"{len(parts.validation):,} to choose the best step, " if parts.validation else ""
    progress.note(
        f"{count(len(parts.train), 'task')} to train on, {chooses}{len(parts.test):,} held out."
    )
    return parts
