"""What a trained model must beat for its gain to be more than guessing, stopping or format."""

from collections import Counter
from collections.abc import Callable, Sequence

from etude.checkers.base import Checker
from etude.core.attempt import Attempt, Check, Group
from etude.core.progress import Progress
from etude.core.scale import groups_on_one_scale
from etude.core.task import Task
from etude.core.waiting import together
from etude.evaluation.audit.replies import core_answer
from etude.evaluation.scores import score
from etude.evaluation.solver import Solver, judge

CONSTANTS_TRIED = 5


def ample_tokens(max_tokens: int) -> int:
    return max(128, 2 * max_tokens)


async def _judge(check: Check, task: Task, attempt: Attempt) -> Group:
    return Group(task, (attempt,), (await judge(check, task, attempt),))


def _merit(group: Group) -> tuple[bool, float]:
    return not group.verdicts[0].failed, group.verdicts[0].score


async def lenient_baseline(
    before: Sequence[Group], ample: Solver | None, checker: Checker, progress: Progress
) -> list[Group]:
    """The greedy replies of `before`, graded leniently. Those that were cut off are made again
    by `ample`, and the better of the two counts."""
    groups = await together(_judge(checker.lenient, g.task, g.attempts[0]) for g in before)
    cut = [g.task for g in groups if g.attempts[0].truncated and not g.verdicts[0].correct]
    if not (cut and ample):
        return groups
    progress.begin("Giving cut-off replies more tokens", len(cut))
    longer = {g.task.id: g for g in await ample.solve(cut, on_attempt=progress.advance)}
    return [max(group, longer.get(group.task.id, group), key=_merit) for group in groups]


async def constant_baseline(
    tasks: Sequence[Task],
    replies: Sequence[str],
    check: Check,
    as_reply: Callable[[Task], str] = core_answer,
) -> list[Group]:
    """One reply to all tasks: of the commonest answers and `replies`, the best by mean score.

    It is chosen on the very tasks that it is scored on, which can only flatter it.
    """
    answers = Counter(as_reply(task) for task in tasks if task.answers)
    common = [*answers.most_common(CONSTANTS_TRIED), *Counter(replies).most_common(1)]
    tried = [
        await together(_judge(check, task, Attempt(reply)) for task in tasks)
        for reply in dict(common) or [""]
    ]
    best = max(tried, key=lambda groups: score([group.verdicts for group in groups]).mean_score)
    return groups_on_one_scale(best)
