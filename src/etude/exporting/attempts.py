"""Attempts as chat transcripts and as preference pairs, in TRL's conversational layouts."""

from collections.abc import Iterable, Iterator
from typing import Any

from etude.core.attempt import Group
from etude.core.messages import as_dicts
from etude.tasks.given import as_demonstration, best_against_worst, chat_of, is_exemplary


def _turn(reply: str) -> list[dict[str, str]]:
    return [{"role": "assistant", "content": reply}]


def chat_rows(groups: Iterable[Group]) -> Iterator[dict[str, Any]]:
    """Each distinct reply that was right and finished."""
    seen = set()
    for group in groups:
        for attempt, verdict in zip(group.attempts, group.verdicts, strict=True):
            if verdict.correct and is_exemplary(attempt):
                chat = chat_of(group.task, as_demonstration(attempt))
                key = (group.task.id, *(message.in_words() for message in chat), attempt.reply)
                if key not in seen:
                    seen.add(key)
                    yield {"messages": as_dicts(chat) + _turn(attempt.reply)}


def pair_rows(groups: Iterable[Group]) -> Iterator[dict[str, Any]]:
    """From each group, its best finished reply against its worst, if their scores differ."""
    seen = set()
    for group in groups:
        for chosen, rejected in best_against_worst([group]):
            if (key := (group.task.id, chosen, rejected)) not in seen:
                seen.add(key)
                prompt = as_dicts(group.task.messages)
                yield {"prompt": prompt, "chosen": _turn(chosen), "rejected": _turn(rejected)}
