"""Chooses how a run is measured: by the model's `answers`, by its `ranking` of held-out pairs, or
by the `likelihood` that it gives to held-out text."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Any

from etude.checkers.specs import Spec, is_users
from etude.config.train import TEXT_METHODS, LearnSettings
from etude.core.calls import is_call_task, wants_no_call
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.task import Task
from etude.core.thinking import without_thinking
from etude.jobs.dataset import resolve_checkers
from etude.tasks.given import Reply, answer_in, as_message, ends_in_call, given_of, traces_in

LONGEST_EXACT = 150
"""Characters. Nobody wants a longer free reply word for word."""
UNCHECKED = {"list_labels": False}


@dataclass(frozen=True)
class Metric:
    measure: str
    specs: list[Spec]
    tasks: list[Task]
    test: list[Task] | None
    changes: dict[str, Any] = field(default_factory=dict)
    """To the settings."""
    checks_validation: bool = True
    """False if the validation tasks can be judged only by the loss on their given text."""


def choose(
    settings: LearnSettings,
    specs: list[Spec],
    tasks: list[Task],
    test: list[Task] | None,
    progress: Progress,
) -> Metric:
    """Rows that have no answer take their given reply for one."""
    if settings.method in TEXT_METHODS:
        return _by_likelihood(tasks, test)
    if not any(map(given_of, tasks)):
        specs = resolve_checkers(specs, tasks + (test or []), progress, settings.database)
        return Metric("answers", specs, tasks, test)

    is_pairs, needs_checker = settings.command == "prefer", settings.command == "train"
    train_answers = any(task.answers for task in tasks)
    test_answers = any(task.answers for task in test or [])
    has_open_calls = any(ends_in_call(t) and not t.answers for t in tasks + (test or []))

    def answered(rows: list[Task]) -> list[Task]:
        kept = []
        for task in rows:
            if given_of(task) and not task.answers:
                replies = given_of(task)[0]
                reply = replies[0] if is_pairs else replies[-1]
                kept.append(replace(task, answers=(_as_answer(reply),)))
            elif task.answers or specs:
                kept.append(task)
        return kept

    tasks = answered(tasks)
    if test:
        test = answered(test)
    if is_pairs and not (specs or train_answers or test_answers):
        return Metric("ranking", [Spec("exact")], tasks, test, UNCHECKED)
    changes: dict[str, Any] = UNCHECKED if shows_working(tasks) else {}
    checked, checks_validation = tasks + (test or []), True
    if test and test_answers and not train_answers:  # Only the test tasks can be checked.
        checked, checks_validation = test, False
    if needs_checker:
        specs = resolve_checkers(specs, tasks + (test or []), progress, settings.database)
        return Metric("answers", specs, tasks, test, changes)
    if has_open_calls and checks_validation and not any(is_users(spec.name) for spec in specs):
        progress.note("Some demonstrations end in a call, so the held-out loss is measured.")
        return _by_likelihood(tasks, test)
    if not specs and all(map(wants_no_call, checked)):
        progress.note("No demonstration ends in a call, so the held-out loss is measured.")
        return _by_likelihood(tasks, test)
    if not specs and _is_free_text(checked):
        progress.note("No checker fits these replies, so the held-out loss is measured instead.")
        return _by_likelihood(tasks, test)
    specs = resolve_checkers(specs, checked, progress, settings.database)
    return Metric("answers", specs, tasks, test, changes, checks_validation)


def _as_answer(reply: Reply) -> str:
    return answer_in(reply) or as_message(reply).in_words()


def _by_likelihood(tasks: list[Task], test: list[Task] | None) -> Metric:
    return Metric("likelihood", [Spec("exact")], tasks, test, UNCHECKED, checks_validation=False)


def shows_working(tasks: Sequence[Task]) -> bool:
    """Whether most of the given replies are much more than their task's answer, or have a line
    more, or follow traces that have more words."""

    def is_longer(task: Task, reply: str) -> bool:
        if reply == task.answer and (reply.startswith(("{", "[")) or is_call_task(task)):
            return False
        is_prose = bool(task.answer) and not reply.lstrip().startswith(("{", "[", "```"))
        lines = without_thinking(reply).strip().count("\n")
        if is_prose and lines > str(task.answer).count("\n"):
            return True
        return len(reply) > min(LONGEST_EXACT, 2 * len(task.answer or "") + 20)

    def reasons(task: Task, trace: str) -> bool:
        is_json = trace.lstrip().startswith(("{", "["))
        return not is_json and len(trace.split()) > len((task.answer or "").split()) + 1

    longer = [
        isinstance(replies[0], dict)
        or isinstance(replies[-1], dict)
        or is_longer(task, replies[-1])
        or any(reasons(task, trace) for trace in traces_in(replies))
        for task in tasks
        for replies in given_of(task)
    ]
    return sum(longer) > len(longer) / 2


def _is_free_text(tasks: Sequence[Task]) -> bool:
    """Whether the answers are just the replies, and no built-in checker could judge others."""
    if not all(task.answer in [_as_answer(r[-1]) for r in given_of(task)] for task in tasks):
        return False
    with suppress(InputError):
        names = {spec.name for spec in resolve_checkers([], tasks, Progress())}
        return "exact" in names and median(len(t.answer or "") for t in tasks) > LONGEST_EXACT
    return True
