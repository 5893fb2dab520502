"""Attempts as chat transcripts and as preference pairs, in TRL's conversational layouts."""

from collections.abc import Iterable, Iterator
from typing import Any

from etude.core.attempt import Group
from etude.core.messages import as_dicts


def _turn(reply: str) -> list[dict[str, str]]:
    return [{"role": "assistant", "content": reply}]


def chat_rows(groups: Iterable[Group]) -> Iterator[dict[str, Any]]:
    """Each distinct reply that was right and finished."""
    seen = set()
    for group in groups:
        for attempt, verdict in zip(group.attempts, group.verdicts, strict=True):
            key = (group.task.id, attempt.reply)
            if verdict.correct and not attempt.truncated and key not in seen:
                seen.add(key)
                yield {"messages": as_dicts(group.task.messages) + _turn(attempt.reply)}


def pair_rows(groups: Iterable[Group]) -> Iterator[dict[str, Any]]:
    """From each group, its best finished reply against its worst, if their scores differ."""
    seen = set()
    for group in groups:
        pairs = zip(group.attempts, group.verdicts, strict=True)
        scored = [(verdict.score, attempt) for attempt, verdict in pairs if not verdict.failed]
        if not (finished := [pair for pair in scored if not pair[1].truncated]):
            continue
        high, chosen = max(finished, key=lambda pair: pair[0])
        low, rejected = min(scored, key=lambda pair: (pair[0], pair[1].truncated))
        key = (group.task.id, chosen.reply, rejected.reply)
        if high > low and chosen.reply != rejected.reply and key not in seen:
            seen.add(key)
            yield {
                "prompt": as_dicts(group.task.messages),
                "chosen": _turn(chosen.reply),
                "rejected": _turn(rejected.reply),
            }
