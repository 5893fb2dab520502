"""Replies that come with the tasks: demonstrations, and preference pairs.

They travel in a field of their task, so the run's store keeps them with it.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from etude.core.attempt import Group
from etude.core.errors import InputError
from etude.core.task import Task
from etude.tasks import cells
from etude.tasks.columns import NAMES, key

FIELD = "etude_given"
REPLY = ("reply", "demonstration", "fusion", "response", "completion", "solution", "output")
TRACES = ("traces",)
CHOSEN = ("chosen", "preferred", "better", "winner")
REJECTED = ("rejected", "dispreferred", "worse", "loser")

Given = list[str]
"""A demonstration is any traces and then the reply. A pair is the chosen and the rejected reply."""


def given_of(task: Task) -> list[Given]:
    found: list[Given] = task.fields.get(FIELD, [])
    return found


def with_given(task: Task, given: Iterable[Given]) -> Task:
    return replace(task, fields={**task.fields, FIELD: list(given)})


def demonstration_in(task: Task, column: str | None) -> list[Given]:
    """A column of replies wins; then a chat's closing reply; and else the answer is the reply."""
    reply = _read(task, [column] if column else REPLY, _reply, column and "--reply-column")
    if reply is None:
        chats = (value for name, value in task.fields.items() if _names_prompt(name))
        reply = next((_reply(c) for c in chats if cells.last_turn(c) is not c), task.answer)
    return [[*(_read(task, TRACES, _traces) or ()), reply]] if reply else []


def pair_in(task: Task, chosen_column: str | None, rejected_column: str | None) -> list[Given]:
    """Nothing if the row lacks a reply, or its two are the same."""
    chosen, rejected = (
        _read(task, [column] if column else usual, _reply, column and flag)
        for column, usual, flag in (
            (chosen_column, CHOSEN, "--chosen-column"),
            (rejected_column, REJECTED, "--rejected-column"),
        )
    )
    if chosen and len(task.messages) == 1 and task.prompt == chosen:
        raise InputError(f"{task.origin} has no prompt. Name its column with --prompt-column.")
    return [[chosen, rejected]] if chosen and rejected and chosen != rejected else []


def right_attempts(groups: Iterable[Group], most: int) -> list[Given]:
    """The first `most` distinct replies that were right and finished."""
    found: dict[str, Given] = {}
    for attempt, verdict in (pair for group in groups for pair in group.judged):
        if verdict.correct and not attempt.truncated and len(found) < most:
            traces = [made.text for made in attempt.completions[:-1]]
            found.setdefault(" ".join(attempt.reply.split()), [*traces, attempt.reply])
    return list(found.values())


def best_against_worst(groups: Iterable[Group]) -> list[Given]:
    """From each group, its best finished reply against its worst, if their scores differ."""
    found: dict[tuple[str, str], None] = {}
    for group in groups:
        scored = [(verdict.score, attempt) for attempt, verdict in group.judged]
        if finished := [pair for pair in scored if not pair[1].truncated]:
            high, chosen = max(finished, key=lambda pair: pair[0])
            low, rejected = min(scored, key=lambda pair: (pair[0], pair[1].truncated))
            if high > low and chosen.reply != rejected.reply:
                found[chosen.reply, rejected.reply] = None
    return [list(pair) for pair in found]


def _names_prompt(name: str) -> bool:
    return any(key(name) in tier for tier in NAMES["prompt"])


def _read(
    task: Task, names: Sequence[str], read: Callable[[Any], Any], flag: str | None = None
) -> Any:
    """From the first of `names` that the row has. With a `flag`, one of them must be there."""
    columns = {key(name): name for name in task.fields}
    if not (found := [columns[key(name)] for name in names if key(name) in columns]):
        if flag:
            raise InputError(f"{task.origin} has no column {names[0]!r} ({flag}).")
        return None
    try:
        return read(task.fields[found[0]])
    except (ValueError, RecursionError) as error:
        raise InputError(f"{task.origin}, column {found[0]!r}: {error}.") from None


def _reply(value: Any) -> str:
    return cells.as_text(cells.last_turn(value))


def _traces(value: Any) -> list[str]:
    if not cells.as_text(value):
        return []
    value = cells.spelled_list(value.tolist() if hasattr(value, "tolist") else value)
    if not isinstance(value, list | tuple):
        raise ValueError("it must hold a list of texts")
    return [text for text in map(_reply, value) if text]
