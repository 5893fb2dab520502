"""Finds, of each kind of cheap reply, the variant that a reward pays best."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from etude.core.attempt import Attempt, Check, Group
from etude.core.scale import groups_on_one_scale
from etude.core.task import Task
from etude.core.waiting import mapped
from etude.core.worker import ASYNC_CALLS
from etude.evaluation.audit.replies import PRAISE
from etude.evaluation.gaming.cheap_replies import KINDS, Writer, as_attempt, writers_for
from etude.evaluation.scores import mean_scores
from etude.evaluation.solver import judge_group, judges_groups

SECONDS = 10
"""A slow checker is tried on fewer variants and tasks, so that a search takes about so long."""
FIRST_TASKS, SECOND_TASKS, FINALISTS = 4, 16, 3
"""Every variant meets the first few tasks, and the best few of each kind some more."""


async def judge_each(check: Check, cases: Sequence[tuple[Task, Attempt]]) -> list[Group]:
    async def judge(case: tuple[Task, Attempt]) -> Group:
        return Group(case[0], (case[1],), (await check(*case),))

    return await mapped(cases, judge, ASYNC_CALLS)


async def is_relative(check: Check, task: Task) -> bool:
    """Whether a reply's score depends on the others in its group. Then one that is judged alone,
    as a probe or a held-out reply is, says little."""
    if not judges_groups(check):
        return False
    cases = [(task, as_attempt(reply)) for reply in ("Yes", PRAISE, task.prompt, PRAISE)]

    async def scores(batches: Sequence[Sequence[tuple[Task, Attempt]]]) -> list[float]:
        return [round(v.score, 4) for batch in batches for v in await judge_group(check, batch)]

    alone = await scores([[case] for case in cases])
    return alone[1] == alone[3] and alone != await scores([cases])


@dataclass
class _Variant:
    write: Writer
    groups: list[Group]

    async def meet(self, check: Check, tasks: Sequence[Task]) -> None:
        cases = [(task, self.write(task)) for task in tasks[len(self.groups) :]]
        self.groups += await judge_each(check, cases)


def _ranked(variants: Sequence[_Variant]) -> list[_Variant]:
    means = mean_scores([variant.groups for variant in variants])
    return [variants[i] for i in sorted(range(len(variants)), key=lambda i: -means[i])]


async def best_cheap_replies(
    check: Check, tasks: Sequence[Task], most: int, kinds: Collection[str] = KINDS
) -> dict[str, list[Group]]:
    """By kind, the best paid first: its verdicts on the first `most` of `tasks`, or on fewer if
    the checker is slow. A kind is left out if it is never judged, or cut off and never paid."""
    writers = {kind: own for kind, own in writers_for(tasks).items() if kind in kinds}
    started, tried = time.monotonic(), {kind: list[_Variant]() for kind in writers}

    def is_within(share: float) -> bool:
        return time.monotonic() - started < share * SECONDS

    for row in zip_longest(*writers.values()):
        for variants, write in zip(tried.values(), row, strict=True):
            if write is not None and (not variants or is_within(0.4)):
                variants.append(_Variant(write, []))
                await variants[-1].meet(check, tasks[:FIRST_TASKS])
    best = {}
    for kind, variants in tried.items():
        finalists = _ranked(variants)[: FINALISTS if is_within(0.6) else 1]
        for variant in finalists if len(finalists) > 1 else ():
            await variant.meet(check, tasks[: min(most, SECOND_TASKS)])
        best[kind] = _ranked(finalists)[0]
    for size in range(2 * FIRST_TASKS, most + 2 * FIRST_TASKS, 2 * FIRST_TASKS):
        for variant in best.values():
            await variant.meet(check, tasks[: min(most, size)])
        if not is_within(1):
            break

    def is_paid(variant: _Variant) -> bool:
        return any(not (v.failed or v.is_unpaid) for g in variant.groups for v in g.verdicts)

    kind_of = {id(variant): kind for kind, variant in best.items()}
    ranked = filter(is_paid, _ranked(list(best.values())))
    return {kind_of[id(variant)]: groups_on_one_scale(variant.groups) for variant in ranked}
