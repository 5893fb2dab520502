"""Chooses the form that a new run's replies are held to."""

import json
from contextlib import suppress
from dataclasses import replace

from etude.checkers.choosing import choose_checker
from etude.checkers.specs import is_users, paying
from etude.config.train import PANORAMA
from etude.constraints import stored
from etude.constraints.base import AnswerFormat
from etude.constraints.calls import tools_of
from etude.constraints.inference import infer_format
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.task import Task
from etude.jobs.train.plan import TrainJob
from etude.tasks.given import given_of, with_given
from etude.tasks.splitting import without_overlap


def with_format(job: TrainJob, progress: Progress) -> TrainJob:
    """Its given replies are rewritten as the format spells them."""
    answer_format = _choose(job, progress)
    if answer_format is None:
        return job
    progress.note(f"Replies are held to {answer_format.description}. --no-constrain frees them.")
    splits = job.splits
    if job.settings.command != "prefer":
        splits = replace(
            splits,
            train=[_respelled(task, answer_format) for task in splits.train],
            validation=[_respelled(task, answer_format) for task in splits.validation],
            test=[_respelled(task, answer_format) for task in splits.test],
        )
    record = job.record.updated(answer_format=stored.to_dict(answer_format))
    return replace(job, splits=splits, record=record)


def as_taught(reply: str, task: Task, answer_format: AnswerFormat | None) -> str:
    """A reply that does not fit the format was warned of, and stays as it is."""
    if answer_format is not None:
        with suppress(ValueError):
            return answer_format.canonical(reply, task.messages, tools_of(task))
    return reply


def _choose(job: TrainJob, progress: Progress) -> AnswerFormat | None:
    settings, tasks = job.settings, job.splits.train
    if settings.method == PANORAMA:  # It writes phrases, and not the answers.
        return None
    abstains = getattr(settings, "confidence", None) is not None
    is_plain = job.record.measure == "answers" and not (settings.is_interactive or abstains)
    if settings.schema:
        if not is_plain:
            raise InputError(
                "--schema needs checked replies of one turn: no tools, environment, agent, "
                "--confidence or plain text."
            )
        return infer_format(tasks, [], progress, schema=json.loads(settings.schema))
    asks_for_working = settings.system and getattr(settings, "learn_from_reference", None) is False
    if not (settings.constrain and is_plain) or job.record.shows_working or asks_for_working:
        return None
    checkers = [spec.name for spec in paying(job.specs)]
    if all(map(is_users, checkers)) and job.splits.reference_is_reply:
        checkers = [choose_checker(tasks)[0]]
    # What the starting model has learned must stay allowed, also if these tasks lack it.
    seen = without_overlap(job.splits.seen, tasks)
    if seen and not any(map(tools_of, tasks)):
        known = {task.answer for task in seen}
        has_known_answers = sum(task.answer in known for task in tasks) > len(tasks) / 2
        has_form = has_known_answers or infer_format(tasks, checkers, Progress()) is not None
        if has_form and (wider := infer_format([*tasks, *seen], checkers, Progress())):
            return wider
    return infer_format(tasks, checkers, progress)


def _respelled(task: Task, answer_format: AnswerFormat) -> Task:
    given = [
        [*earlier, as_taught(last, task, answer_format) if isinstance(last, str) else last]
        for *earlier, last in given_of(task)
    ]
    return with_given(task, given)
