"""How texts are measured: by a checker's scores, or by a judge's rulings between pairs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from etude.checkers.pairwise import PairwiseJudge, Rulings, share_of_first
from etude.core.attempt import Attempt, Group, Outcome, Verdict
from etude.core.sampling import derive_seed
from etude.core.scale import groups_on_one_scale
from etude.core.task import Task
from etude.core.thinking import without_thinking
from etude.core.waiting import mapped
from etude.evaluation.scores import mean_scores
from etude.experience.bench import Bench
from etude.experience.few_shot import question_in
from etude.stats.bradley_terry import log_strengths

Sides = tuple[list[Group], list[Group]]


class Checked:
    """Each text attempts each task once, however often it is measured."""

    rulings: Sequence[Rulings] = ()

    def __init__(self, bench: Bench, as_system: Callable[[str], str | None]) -> None:
        self._bench, self._as_system = bench, as_system
        self._made: dict[tuple[str, int], Group] = {}

    def cost(self, texts: Sequence[str | None], tasks: Sequence[Task]) -> int:
        """The most calls for `attempts`. None stands for a text that is yet to be written."""
        return self._bench.cost * sum(
            (text, id(t)) not in self._made for text in texts for t in tasks
        )

    def duel_cost(self, texts: Sequence[str | None], tasks: Sequence[Task]) -> int:
        return self.cost(texts, tasks)

    def rank_cost(self, texts: Sequence[str | None], tasks: Sequence[Task]) -> int:
        return self.cost(texts, tasks)

    async def attempts(self, text: str, tasks: Sequence[Task], label: str = "") -> list[Group]:
        missing = [task for task in tasks if (text, id(task)) not in self._made]
        groups = await self._bench.attempts(missing, self._as_system(text), label)
        groups = groups_on_one_scale(groups)
        self._made |= {(text, id(t)): group for t, group in zip(missing, groups, strict=True)}
        return [self._made[text, id(task)] for task in tasks]

    async def duel(self, old: str, new: str, tasks: Sequence[Task]) -> Sides:
        return await self.attempts(old, tasks), await self.attempts(new, tasks)

    async def rank(self, texts: Sequence[str], tasks: Sequence[Task]) -> list[float]:
        return mean_scores([await self.attempts(text, tasks) for text in texts])


class Judged(Checked):
    """In a ranking, each pair of texts meets on one of the tasks."""

    def __init__(
        self,
        bench: Bench,
        as_system: Callable[[str], str | None],
        pairwise_judge: PairwiseJudge,
        *,
        score_truncated: bool = False,
    ) -> None:
        super().__init__(bench, as_system)
        self._pairwise_judge, self._score_truncated = pairwise_judge, score_truncated
        self._ruled: dict[tuple[str, str, str], Rulings] = {}

    @property
    def rulings(self) -> Sequence[Rulings]:  # type: ignore[override]
        return list(self._ruled.values())

    def duel_cost(self, texts: Sequence[str | None], tasks: Sequence[Task]) -> int:
        return self.cost(texts, tasks) + 2 * len(tasks) * self._bench.samples

    def rank_cost(self, texts: Sequence[str | None], tasks: Sequence[Task]) -> int:
        """Those that were ranked before have met."""
        old = sum(text is not None and not self.cost([text], tasks) for text in texts)
        return self.cost(texts, tasks) + len(texts) * (len(texts) - 1) - old * (old - 1)

    async def duel(self, old: str, new: str, tasks: Sequence[Task]) -> Sides:
        """An attempt scores its share of the rulings, and is right if it wins both."""

        async def meet(pair: tuple[Group, ...]) -> tuple[Group, Group]:
            one, other = pair
            shares = [
                None if a.failed or b.failed else await self._share(one.task, x, y)
                for x, y, a, b in zip(
                    one.attempts, other.attempts, one.verdicts, other.verdicts, strict=True
                )
            ]
            return (
                replace(one, verdicts=tuple(map(_verdict, shares))),
                replace(other, verdicts=tuple(_verdict(s if s is None else 1 - s) for s in shares)),
            )

        pairs = list(zip(*await super().duel(old, new, tasks), strict=True))
        met = await mapped(pairs, meet, self._bench.concurrency)
        return [one for one, _ in met], [other for _, other in met]

    async def rank(self, texts: Sequence[str], tasks: Sequence[Task]) -> list[float]:
        made = [await self.attempts(text, tasks) for text in texts]
        wins = np.zeros((len(texts), len(texts)))

        async def meet(pair: tuple[int, int]) -> None:
            i, j = sorted(pair, key=texts.__getitem__)
            place = derive_seed(texts[i], texts[j]) % len(tasks)
            share = await self._share(tasks[place], *(made[k][place].attempts[0] for k in (i, j)))
            if share is not None:
                wins[i, j], wins[j, i] = 2 * share, 2 * (1 - share)

        await mapped(list(combinations(range(len(texts)), 2)), meet, self._bench.concurrency)
        return [float(strength) for strength in log_strengths(wins)]

    async def _share(self, task: Task, *attempts: Attempt) -> float | None:
        """A reply that did not end is shown as none. None if the judge could not be asked."""
        replies = (a.reply if self._score_truncated or not a.truncated else "" for a in attempts)
        one, other = (without_thinking(reply).strip() for reply in replies)
        if one == other or not (one and other):
            return (1 + bool(one) - bool(other)) / 2
        if (key := (question_in(task.messages), one, other)) not in self._ruled:
            self._ruled[key] = await self._pairwise_judge(*key)
        return (
            None
            if frozenset(key) in self._pairwise_judge.unjudged
            else share_of_first(self._ruled[key])
        )


def _verdict(share: float | None) -> Verdict:
    if share is None:
        return Verdict.failure("one side has no reply, or the judge failed")
    why = {1: "preferred both ways round", 0: "the other was preferred"}.get(share, "undecided")  # type: ignore[call-overload]
    return Verdict(share, Outcome.RIGHT if share == 1 else Outcome.WRONG, reason=why)
