"""Replies that come with the tasks: demonstrations, and preference pairs.

They travel in a field of their task, so the run's store keeps them with it.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from etude.core.attempt import Attempt, Group
from etude.core.errors import InputError
from etude.core.messages import Message, as_dicts, with_addition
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

Replies = list[Any]
"""A pair is the chosen and the rejected reply. A demonstration is the reply after any traces, which
are texts, or after the turns of an episode, which are chat messages."""


def traces_in(given: Replies) -> list[str]:
    return [trace for trace in given[:-1] if isinstance(trace, str)]


def chat_of(task: Task, given: Replies) -> tuple[Message, ...]:
    """What leads to a demonstration's last reply. An opening observation joins the prompt."""
    turns = [Message.from_dict(turn) for turn in given if isinstance(turn, dict)]
    if turns and turns[0].role == "user":
        return (*with_addition(task.messages, turns[0].text), *turns[1:])
    return (*task.messages, *turns)


def replies_among(given: Replies) -> list[Message]:
    """All that the model is to write."""
    turns = (
        Message.from_dict(t) if isinstance(t, dict) else Message.of("assistant", t) for t in given
    )
    return [turn for turn in turns if turn.role == "assistant"]


def is_exemplary(attempt: Attempt) -> bool:
    """Finished, with no call that could not be read, and with no compaction, after which the
    model saw something else than the transcript."""
    if not all(made.finish is Finish.STOP for made in attempt.completions) or attempt.truncated:
        return False
    episode = attempt.episode
    calls = (call for message in episode.messages for call in message.calls) if episode else ()
    return not (episode and episode.compactions) and all(call.name for call in calls)


def as_demonstration(attempt: Attempt) -> Replies:
    if (episode := attempt.episode) is None:
        return [*(made.text for made in attempt.completions[:-1]), attempt.reply]
    last = max(i for i, message in enumerate(episode.messages) if message.role == "assistant")
    opening = [Message.of("user", episode.opening)] if episode.opening else []
    return [*as_dicts([*opening, *episode.messages[:last]]), attempt.reply]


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
    earlier = _read(task, TRACES, _traces) or []
    if turns and (working := cells.working_in(turns[:-1])):
        earlier, turns = as_dicts(working), [*turns[: -len(working) - 1], turns[-1]]
    return with_given(_asked_as(task, turns), [[*earlier, reply]] if reply else [])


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
        if verdict.correct and is_exemplary(attempt) and len(found) < most:
            said = (
                [m.in_words() for m in attempt.episode.replies]
                if attempt.episode
                else [attempt.reply]
            )
            found.setdefault(" ".join(" ".join(said).split()), as_demonstration(attempt))
    return list(found.values())


def best_against_worst(groups: Iterable[Group]) -> list[Replies]:
    """From each group, its best finished reply against its worst, if their scores differ. An
    episode gives no pair, since its last reply is not what made it better or worse."""
    found: dict[tuple[str, str], None] = {}
    for group in groups:
        scored = [
            (verdict.score, attempt) for attempt, verdict in group.judged if not attempt.episode
        ]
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
