"""What a strategy's second thoughts did. It needs the references, so it is no part of answering."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any

from etude.core.attempt import Attempt, Check, Group

WORDS = {True: "right", False: "wrong"}


def flips_in(rounds: Sequence[Sequence[bool]]) -> list[Counter[str]]:
    """For each round after the first, how many agents went from what to what."""
    return [
        Counter(f"{WORDS[old]}_to_{WORDS[new]}" for old, new in zip(*pair, strict=True))
        for pair in pairwise(rounds)
    ]


def harm_and_repair(flips: Counter[str]) -> dict[str, float | None]:
    """The shares of the right that went wrong, and of the wrong that went right."""

    def share(old: str, new: str) -> float | None:
        changed = flips[f"{old}_to_{new}"]
        total = changed + flips[f"{old}_to_{old}"]
        return changed / total if total else None

    return {"harm": share("right", "wrong"), "repair": share("wrong", "right")}


async def workings_of(groups: Sequence[Group], check: Check) -> dict[str, Any]:
    """The means of the strategy's own notes; how it did against a plain vote; and any flips."""
    numbers: dict[str, list[float]] = defaultdict(list)
    against: Counter[str] = Counter()
    by_round: dict[int, Counter[str]] = defaultdict(Counter)
    for group in groups:
        for attempt, verdict in group.judged:
            notes = attempt.notes
            replies = {reply for replies in notes.get("rounds", ()) for reply in replies}
            replies |= {notes["first_vote"]} if "first_vote" in notes else set()
            right = {reply: (await check(group.task, Attempt(reply))).correct for reply in replies}
            for name, value in notes.items():
                numbers[name] += [value] if isinstance(value, int | float) else []
            if "first_vote" in notes:
                against["rescued"] += verdict.correct > right[notes["first_vote"]]
                against["spoiled"] += verdict.correct < right[notes["first_vote"]]
            rounds = [[right[reply] for reply in replies] for replies in notes.get("rounds", ())]
            for place, flips in enumerate(flips_in(rounds)):
                by_round[place] += flips
    found: dict[str, Any] = {name: fmean(values) for name, values in numbers.items() if values}
    if by_round:
        total = sum(by_round.values(), Counter())
        found |= {name: total[name] for name in ("right_to_wrong", "wrong_to_right")}
        found |= harm_and_repair(total) | {"rounds": [dict(flips) for flips in by_round.values()]}
    return found | against
