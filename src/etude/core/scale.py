"""What a checker's plain numbers mean, which only its other numbers can tell.

1 is full marks from a checker that scores 0 to 1, and the worst from one that scores 1 to 5. 0 is
a miss from a reward, and full marks from a penalty.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from etude.core.attempt import Group, Outcome, Part, Role, Verdict


@dataclass
class Scale:
    """What is known of one checker's scores."""

    exceeds_one: bool = False
    rewards: bool = False
    penalises: bool = False

    def see(self, score: float) -> None:
        self.exceeds_one |= round(score, 6) > 1
        self.rewards |= score > 0
        self.penalises |= score < 0

    def outcome(self, score: float, *, is_part: bool) -> Outcome:
        if score >= 1:
            return Outcome.SCORED if self.exceeds_one else Outcome.RIGHT
        if is_part and score == 0 and self.penalises and not self.rewards:
            return Outcome.RIGHT
        return Outcome.WRONG


def are_several(parts: Sequence[Part]) -> bool:
    """Whether more than one has a say in the score."""
    return sum(part.role is not Role.WATCHED for part in parts) > 1


def deciding_part(parts: Sequence[Part]) -> int:
    """The first that is not met, or else the first on an unknown scale, or else the first."""
    rank = {Outcome.SCORED: 1, Outcome.RIGHT: 2}
    return min(range(len(parts)), key=lambda place: rank.get(parts[place].outcome, 0))


def reason_for(part: Part) -> str:
    if part.outcome is Outcome.RIGHT:
        return ""
    if part.outcome is Outcome.SCORED:
        return f"{part.name} scores on a scale whose top is not known"
    return f"not met: {part.name}"


def on_one_scale(verdicts: Sequence[Verdict], kinds: Sequence[str]) -> list[Verdict]:
    """Reads each provisional score by all that its checker gave here, so that the order of judging
    does not matter. `kinds` are those of the tasks, since each kind may have its own checker."""
    scales: dict[tuple[str, str], Scale] = defaultdict(Scale)
    for verdict, kind in zip(verdicts, kinds, strict=True):
        for part in verdict.parts:
            scale = scales[kind, part.name]
            scale.see(part.score)
            scale.exceeds_one |= part.outcome is Outcome.SCORED
            scale.penalises |= part.score == 0 and part.outcome is Outcome.RIGHT

    def reread(verdict: Verdict, kind: str) -> Verdict:
        parts = list(verdict.parts)
        for place, part in enumerate(parts):
            if part.is_provisional:
                outcome = scales[kind, part.name].outcome(part.score, is_part=are_several(parts))
                if outcome is Outcome.WRONG and part.outcome is Outcome.TRUNCATED:
                    continue
                parts[place] = part._replace(outcome=outcome)
        if tuple(parts) == verdict.parts:
            return verdict
        deciding = parts[deciding_part(parts)]
        return replace(
            verdict, outcome=deciding.outcome, reason=reason_for(deciding), parts=tuple(parts)
        )

    return list(map(reread, verdicts, kinds))


def groups_on_one_scale(groups: Sequence[Group]) -> list[Group]:
    verdicts = [verdict for group in groups for verdict in group.verdicts]
    if not any(part.is_provisional for verdict in verdicts for part in verdict.parts):
        return list(groups)
    kinds = [group.task.kind for group in groups for _ in group.verdicts]
    reread = iter(on_one_scale(verdicts, kinds))
    return [replace(g, verdicts=tuple(next(reread) for _ in g.verdicts)) for g in groups]
