"""What a trained model must beat for its gain to be more than guessing, stopping or format."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import zip_longest

from etude.checkers.base import Checker
from etude.checkers.code.sql.checker import sql_in
from etude.core.attempt import Attempt, Check, Group
from etude.core.images import Image
from etude.core.messages import Text
from etude.core.progress import Progress
from etude.core.scale import groups_on_one_scale
from etude.core.task import Task
from etude.core.waiting import together
from etude.evaluation.audit.replies import core_answer
from etude.evaluation.coincidences import reference_query
from etude.evaluation.scores import score
from etude.evaluation.solver import Solver, judge
from etude.tasks.image_copies import asked_about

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


async def _queries_for(
    answers: Sequence[str], tasks: Sequence[Task], replies: Sequence[str], check: Check
) -> dict[str, str]:
    """Expected rows are no reply. For each of `answers`, a query that is known to give them."""
    queries: dict[str, str] = {}
    for task, reply in zip_longest(tasks, replies[: len(tasks)]):
        if task.answer and task.answer in answers and (sql := sql_in(check, task)):
            for query in filter(None, [reference_query(task), reply]):
                if task.answer not in queries and (await sql(task, Attempt(query))).correct:
                    queries[task.answer] = query
    return queries


async def constant_baseline(
    tasks: Sequence[Task],
    replies: Sequence[str],
    check: Check,
    as_reply: Callable[[Task], str] = core_answer,
) -> list[Group]:
    """One reply to all tasks: of the commonest answers and `replies`, the best by mean score.

    It is chosen on the very tasks that it is scored on, which can only flatter it. `replies`
    are in the order of the tasks.
    """
    answers = Counter(as_reply(task) for task in tasks if task.answers)
    common = [answer for answer, _ in answers.most_common(CONSTANTS_TRIED)]
    queries = await _queries_for(common, tasks, replies, check)
    common = [queries.get(answer, answer) for answer in common]
    common += [reply for reply, _ in Counter(replies).most_common(1)]
    tried = [
        await together(_judge(check, task, Attempt(reply)) for task in tasks)
        for reply in dict.fromkeys(common) or [""]
    ]
    best = max(tried, key=lambda groups: score([group.verdicts for group in groups]).mean_score)
    return groups_on_one_scale(best)


def with_other_images(tasks: Sequence[Task]) -> list[Task]:
    """Those that have images, each with the next ones that are not its own. What a model still
    gets right, it gets from the text."""
    images = list(dict.fromkeys(image for task in tasks for image in asked_about(task)))
    following = dict(zip(images, images[1:] + images[:1], strict=True))

    def swapped(task: Task) -> Task:
        own = asked_about(task)

        def other(part: Text | Image) -> Text | Image:
            for _ in own:
                part = following[part] if isinstance(part, Image) and part in own else part
            return part

        messages = (replace(m, content=tuple(map(other, m.content))) for m in task.messages)
        return replace(task, messages=tuple(messages))

    return [swapped(task) for task in tasks if 0 < len(set(asked_about(task))) < len(images)]
