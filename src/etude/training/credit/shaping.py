"""Rewards for length, added to the checker's score."""

from collections.abc import Callable
from dataclasses import replace

from etude.core.attempt import Group, Outcome


def shaped(group: Group, bonus: Callable[[int], float]) -> Group:
    """With `bonus(tokens)` added to each score. Of several turns the longest counts, since the
    limit is for each. A reply that was cut off can lose by its length, but not gain."""
    verdicts = []
    for attempt, verdict in zip(group.attempts, group.verdicts, strict=True):
        added = bonus(max((len(made.ids) for made in attempt.completions), default=0))
        if verdict.outcome is Outcome.TRUNCATED:
            added = min(0.0, added)
        verdicts.append(replace(verdict, score=verdict.score + added))
    return replace(group, verdicts=tuple(verdicts))


def overlong_penalty(length: int, limit: int, buffer: float) -> float:
    """Falls from 0 to -1 over the last `buffer` tokens before the limit."""
    return min(0.0, (limit - buffer - length) / buffer) if buffer else 0.0


def length_reward(length: int, bounds: tuple[int, int, int, int]) -> float:
    """1 between the inner bounds, 0 beyond the outer ones, and a straight line between."""
    least, low, high, most = bounds
    if length < low:
        return max(0, length - least) / max(1, low - least)
    if length > high:
        return max(0, most - length) / max(1, most - high)
    return 1.0
