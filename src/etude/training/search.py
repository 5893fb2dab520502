"""Best-first search for a right reply, where the greedy one is wrong.

A trained model is so sure of itself that most of its samples are the same reply. So each further
attempt leaves an earlier one at the likeliest token not yet tried, and goes on greedily. No reply
is made twice, and what two replies share is computed once.
"""

import heapq
import math
import random
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from etude.core.attempt import Attempt, Group, Verdict
from etude.core.sampling import Completion, Request, Sampler, Usage, derive_seed
from etude.core.scale import groups_on_one_scale
from etude.core.task import Task
from etude.core.waiting import together
from etude.evaluation.solver import judge
from etude.training.seams import Draw

ALTERNATIVES = 4
"""The likeliest tokens that are kept at each place of a reply."""
GROWTH = 3
"""Each round tries this many times as many branches as the one before."""
SPARE_TOKENS = 16
"""A branch may be twice as long as the greedy reply, and so much more. The rest are loops."""
RETRY_TEMPERATURE = 2.0
"""A task that was searched in vain has its branches drawn, or it would get the same ones again."""


@dataclass(frozen=True, order=True)
class Branch:
    """The start of a reply. `cost` is minus its log-probability."""

    cost: float
    ids: tuple[int, ...]


def branches_of(parent: Branch, made: Completion) -> list[Branch]:
    """Every way to leave `made`, which went on from `parent`, by one token."""
    found, cost = [], parent.cost
    for place, token in enumerate(made.tokens, len(parent.ids)):
        for other, (_, logprob) in zip(token.top_ids, token.top, strict=True):
            if other != made.ids[place]:
                found.append(Branch(cost - logprob, (*made.ids[:place], other)))
        cost -= token.logprob
    return found


@dataclass
class _Search:
    """For one task."""

    task: Task
    stream: random.Random | None
    """Draws the order of the branches. Without it, the likeliest comes first."""
    frontier: list[tuple[float, Branch]] = field(default_factory=lambda: [(0, Branch(0, ()))])
    attempts: list[Attempt] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)

    def take(self, count: int) -> list[Branch]:
        return [heapq.heappop(self.frontier)[1] for _ in range(min(count, len(self.frontier)))]

    def add(self, branch: Branch, attempt: Attempt, verdict: Verdict) -> None:
        (made,) = attempt.completions
        for other in branches_of(branch, made):
            rank = other.cost
            if self.stream is not None:  # With Gumbel noise, sorting samples without replacement.
                rank = rank / RETRY_TEMPERATURE + math.log(self.stream.expovariate(1) or 1e-300)
            heapq.heappush(self.frontier, (rank, other))
        self.attempts.append(replace(attempt, completions=(made.without_tokens(),)))
        self.verdicts.append(verdict)


@dataclass(frozen=True)
class _BranchSampler:
    """Answers a request with the greedy reply that begins with `ids`."""

    sampler: Sampler
    ids: tuple[int, ...]
    greedy: Completion | None

    async def sample(self, request: Request) -> list[Completion]:
        max_tokens = request.sampling.max_tokens
        if self.greedy is not None:
            max_tokens = min(
                max_tokens, max(len(self.ids), 2 * len(self.greedy.ids) + SPARE_TOKENS)
            )
        sampling = replace(request.sampling, max_tokens=max_tokens, temperature=0)
        request = replace(request, sampling=sampling, prefill=self.ids, logprobs=ALTERNATIVES)
        (made,) = await self.sampler.sample(request)
        return [replace(made, usage=Usage(made.usage.prompt, len(made.ids) - len(self.ids)))]


async def search(
    draw: Draw, is_solved: Callable[[Task], bool], failed: Collection[str] = ()
) -> list[Group]:
    """Each task's greedy attempt comes first. A task gets more, up to `draw.samples`, while none is
    right and it was not solved before. `failed` has the ids of those that were searched in vain.
    The rounds are in step, so that a seeded run repeats."""

    async def attempt(each: _Search, branch: Branch) -> tuple[Attempt, Verdict]:
        greedy = each.attempts[0].completions[0] if each.attempts else None
        sampler = _BranchSampler(draw.solver.sampler, branch.ids, greedy)
        made = await replace(draw.solver, sampler=sampler).attempt(each.task, draw.seed, 0, 0)
        return made, await judge(draw.solver.check, each.task, made)

    searches = [
        _Search(task, random.Random(derive_seed(draw.seed, task.id)) if task.id in failed else None)
        for task in dict.fromkeys(draw.tasks)
    ]
    going_on: Sequence[_Search] = searches
    width, left = 1, draw.samples
    while going_on and left:
        # A last round that would be narrower than this one is not worth its own passes.
        width = left if left < 2 * width else width
        branches = [(each, branch) for each in going_on for branch in each.take(width)]
        results = await together(attempt(each, branch) for each, branch in branches)
        for (each, branch), result in zip(branches, results, strict=True):
            each.add(branch, *result)
        going_on = [
            each
            for each in going_on
            if not is_solved(each.task) and not any(verdict.correct for verdict in each.verdicts)
        ]
        left -= width
        width = min(left, GROWTH * width)
    groups = [Group(each.task, tuple(each.attempts), tuple(each.verdicts)) for each in searches]
    return groups_on_one_scale(groups)
