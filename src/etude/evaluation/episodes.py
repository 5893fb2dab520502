"""How a model went about its episodes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from etude.core.attempt import Group


@dataclass(frozen=True)
class Conduct:
    """
    Attributes:
        turns: The mean number of replies in an attempt.
        calls: The mean number of tool calls.
        failed_call_share: Of all the calls.
        endings: How many attempts were `done`, `broken`, or ended by each limit.
    """

    turns: float
    calls: float
    failed_call_share: float
    endings: dict[str, int]


def conduct_of(groups: Sequence[Group]) -> Conduct | None:
    if not (episodes := [a.episode for group in groups for a in group.attempts if a.episode]):
        return None
    calls = sum(episode.calls for episode in episodes)
    return Conduct(
        fmean(len(episode.replies) for episode in episodes),
        calls / len(episodes),
        sum(episode.failed_calls for episode in episodes) / max(1, calls),
        dict(Counter(episode.ending.value for episode in episodes)),
    )
