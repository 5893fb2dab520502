"""Replies that come with the tasks: demonstrations, and preference pairs.

They travel in a field of their task, so the run's store keeps them with it.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from etude.core.attempt import Group
from etude.core.errors import InputError
from etude.core.messages import Message
from etude.core.sampling import Finish
from etude.core.task import Task
from etude.core.task import column_key as key
from etude.core.text import spelled_list
from etude.tasks import cells
from etude.tasks.columns import NAMES

FIELD = "etude_given"
REPLY = ("reply", "demonstration", "fusion", "response", "completion", "solution", "output")
TRACES = ("traces",)
CHOSEN = ("chosen", "preferred", "better", "winner")
REJECTED = ("rejected", "dispreferred", "worse", "loser")

Replies = list[str]
"""A demonstration is any traces and then the reply. A pair is the chosen and the rejected reply."""


def given_of(task: Task) -> list[Replies]:
    found: list[Replies] = task.fields.get(FIELD, [])
    return found


def with_given(task: Task, given: list[Replies]) -> Task:
    fields = {name: value for name, value in task.fields.items() if name != FIELD}
    return replace(task, fields=fields | ({FIELD: given} if given else {}))


def with_demonstration(task: Task, column: str | None) -> Task:
    """A column of replies wins; then a chat's closing reply; and else the answer is the reply."""
    turns = _read(task, [column] if column else REPLY, _turns, column and "--reply-column")
    if turns is None:
        chats = (value for name, value in task.fields.items() if _names_prompt(name))
        turns = next((_turns(chat) for chat in chats if cells.last_turn(chat) is not chat), None)
    reply = turns[-1].text if turns else task.answer
    traces = _read(task, TRACES, _traces) or []
    return with_given(_asked_as(task, turns), [[*traces, reply]] if reply else [])


def with_pair(task: Task, chosen_column: str | None, rejected_column: str | None) -> Task:
    """It has none if the row lacks a reply, or its two are the same."""
    better, worse = (
        _read(task, [column] if column else usual, _turns, column and flag)
        for column, usual, flag in (
            (chosen_column, CHOSEN, "--chosen-column"),
            (rejected_column, REJECTED, "--rejected-column"),
        )
    )
    if not (better and worse):
        return with_given(task, [])
    chosen, rejected = better[-1].text, worse[-1].text
    if len(better) == len(task.messages) == 1 and task.prompt == chosen:
        raise InputError(f"{task.origin} has no prompt. Name its column with --prompt-column.")
    if len(better) > 1 and task.answers == (chosen,):  # The chat was read as prompt and answer.
        task = replace(task, answers=())
    is_pair = chosen and rejected and chosen != rejected
    return with_given(_asked_as(task, better), [[chosen, rejected]] if is_pair else [])


def right_attempts(groups: Iterable[Group], most: int) -> list[Replies]:
    """The first `most` distinct replies that were right and finished."""
    found: dict[str, Replies] = {}
    for attempt, verdict in (pair for group in groups for pair in group.judged):
        is_whole = all(made.finish is Finish.STOP for made in attempt.completions)
        if verdict.correct and is_whole and len(found) < most:
            traces = [made.text for made in attempt.completions[:-1]]
            found.setdefault(" ".join(attempt.reply.split()), [*traces, attempt.reply])
    return list(found.values())


def best_against_worst(groups: Iterable[Group]) -> list[Replies]:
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


def _asked_as(task: Task, turns: Sequence[Message] | None) -> Task:
    """A reply that ends a whole chat answers that chat, whatever a prompt column says."""
    if not turns or not any(turn.role == "user" for turn in turns):
        return task
    system = [m for m in task.messages[:1] if m.role == "system" != turns[0].role]
    return replace(task, messages=(*system, *turns[:-1]))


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


def _turns(value: Any) -> list[Message]:
    """The reply, after any chat that leads to it."""
    is_chat = cells.last_turn(value) is not value
    return cells.as_messages(value) if is_chat else [Message.of("assistant", cells.as_text(value))]


def _reply(value: Any) -> str:
    return cells.as_text(cells.last_turn(value))


def _traces(value: Any) -> list[str]:
    if not cells.as_text(value):
        return []
    value = spelled_list(value.tolist() if hasattr(value, "tolist") else value)
    if not isinstance(value, list | tuple):
        raise ValueError("it must hold a list of texts")
    return [text for text in map(_reply, value) if text]
