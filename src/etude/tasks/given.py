"""Replies that come with the tasks: demonstrations, and preference pairs.

They travel in a field of their task, so the run's store keeps them with it.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from etude.core.attempt import Attempt, Group
from etude.core.messages import Message, as_dicts, with_observation
from etude.core.sampling import Finish
from etude.core.task import Task
from etude.core.thinking import without_thinking

FIELD = "etude_given"

Reply = str | dict[str, Any]
"""Text, or a chat message if it has calls, or reasoning apart from its text."""
Replies = list[Any]
"""A pair is the chosen and the rejected reply. A demonstration is the reply after any traces, which
are texts, or after the turns of an episode, which are chat messages."""


def as_message(reply: Reply) -> Message:
    return Message.of("assistant", reply) if isinstance(reply, str) else Message.from_dict(reply)


def as_reply(message: Message) -> Reply:
    return message.as_dict() if message.calls or message.reasoning else message.text


def answer_in(reply: Reply) -> str:
    """What a model's reply could be checked against. A call is no answer."""
    message = as_message(reply)
    return "" if message.calls else without_thinking(message.text).strip()


def ends_in_call(task: Task) -> bool:
    return any(as_message(given[-1]).calls for given in given_of(task))


def traces_in(given: Replies) -> list[str]:
    return [trace for trace in given[:-1] if isinstance(trace, str)]


def chat_of(task: Task, given: Replies) -> tuple[Message, ...]:
    """What leads to a demonstration's last reply. An opening observation joins the prompt."""
    turns = [Message.from_dict(turn) for turn in given[:-1] if isinstance(turn, dict)]
    if turns and turns[0].role == "user":
        return (*with_observation(task.messages, turns[0]), *turns[1:])
    return (*task.messages, *turns)


def replies_among(given: Replies) -> list[Message]:
    """All that the model is to write."""
    return [turn for turn in map(as_message, given) if turn.role == "assistant"]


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
    turns = episode.transcript
    last = max(i for i, message in enumerate(turns) if message.role == "assistant")
    return [*as_dicts(turns[:last]), attempt.reply]


def given_of(task: Task) -> list[Replies]:
    found: list[Replies] = task.fields.get(FIELD, [])
    return found


def with_given(task: Task, given: list[Replies]) -> Task:
    fields = {name: value for name, value in task.fields.items() if name != FIELD}
    return replace(task, fields=fields | ({FIELD: given} if given else {}))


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
