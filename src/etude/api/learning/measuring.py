"""Settles how a run is measured: by the model's `answers`, by its `ranking` of held-out pairs, or
by the `likelihood` that it gives to held-out text."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Any

from etude.api.learning.settings import LearnSettings
from etude.api.preparation import settle_checker
from etude.checkers.specs import Spec
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.task import Task
from etude.tasks.given import given_of

LONGEST_EXACT = 150
"""Characters. Nobody wants a longer free reply word for word."""
UNCHECKED = {"list_labels": False}


@dataclass(frozen=True)
class Measuring:
    by: str
    specs: list[Spec]
    tasks: list[Task]
    test: list[Task] | None
    changes: dict[str, Any] = field(default_factory=dict)
    """To the settings."""
    checks_validation: bool = True
    """False if the validation tasks can be judged only by the loss on their given text."""


def settle(
    settings: LearnSettings,
    specs: list[Spec],
    tasks: list[Task],
    test: list[Task] | None,
    progress: Progress,
) -> Measuring:
    """Rows that have no answer take their given reply for one."""
    if settings.method == "text":
        return _by_likelihood(tasks, test)
    if not any(map(given_of, tasks)):
        return Measuring(
            "answers", settle_checker(specs, tasks + (test or []), progress), tasks, test
        )

    is_pairs = settings.command == "prefer"
    train_answers, test_answers = (any(t.answers for t in part) for part in (tasks, test or []))

    def answered(rows: list[Task]) -> list[Task]:
        return [
            replace(t, answers=(given_of(t)[0][is_pairs - 1],))
            if given_of(t) and not t.answers
            else t
            for t in rows
            if given_of(t) or t.answers or specs
        ]

    tasks, test = answered(tasks), test and answered(test)
    if is_pairs and not (specs or train_answers or test_answers):
        return Measuring("ranking", [Spec("exact")], tasks, test, UNCHECKED)
    changes: dict[str, Any] = UNCHECKED if shows_working(tasks) else {}
    checked, checks_validation = tasks + (test or []), True
    if test and test_answers and not train_answers:  # Only the test tasks can be checked.
        checked, checks_validation = test, False
    if not specs and _is_free_text(checked):
        progress.note("No checker fits these replies, so the held-out loss is measured instead.")
        return _by_likelihood(tasks, test)
    specs = settle_checker(specs, checked, progress)
    return Measuring("answers", specs, tasks, test, changes, checks_validation)


def _by_likelihood(tasks: list[Task], test: list[Task] | None) -> Measuring:
    return Measuring("likelihood", [Spec("exact")], tasks, test, UNCHECKED, checks_validation=False)


def shows_working(tasks: Sequence[Task]) -> bool:
    """Whether most of the given replies are much more than their task's answer."""
    longer = [
        len(replies[-1]) > min(LONGEST_EXACT, 2 * len(task.answer or "") + 20)
        or isinstance(replies[0], dict)
        for task in tasks
        for replies in given_of(task)
    ]
    return sum(longer) > len(longer) / 2


def _is_free_text(tasks: Sequence[Task]) -> bool:
    """Whether the answers are just the replies, and no built-in checker could judge others."""
    if not all(task.answer in [replies[-1] for replies in given_of(task)] for task in tasks):
        return False
    with suppress(InputError):
        names = {spec.name for spec in settle_checker([], tasks, Progress())}
        return "exact" in names and median(len(t.answer or "") for t in tasks) > LONGEST_EXACT
    return True
