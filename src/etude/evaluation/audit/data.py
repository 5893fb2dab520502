"""Faults of the tasks themselves."""

import re
from collections.abc import Iterator, Sequence

from etude.core.task import Task
from etude.core.text import count, excerpt
from etude.evaluation.audit.finding import Finding, Severity
from etude.evaluation.audit.replies import core_answer, meaning, others
from etude.tasks.splitting import Clusters, content_key

LEAKED_SHARE = 0.02
"""Real splits share a stray task or two. More than this share of the test set is a leak."""
COPIED_SHARE = 0.1
"""The same for near copies, of which real splits have more."""
_MARKED = r"(?:(?:answer|label|solution)(?: is|\s*[:=])|####)[\s:*]*"
_NO_OPTION = r"(?!,? or\b|\s?[,/|])"


def audit_data(tasks: Sequence[Task], test: Sequence[Task]) -> Iterator[Finding]:
    by_prompt: dict[str, list[Task]] = {}
    for task in tasks:
        by_prompt.setdefault(content_key(task), []).append(task)
    repeated = [same for same in by_prompt.values() if len(same) > 1]
    if repeated:
        rows, (first, second, *_) = sum(len(same) - 1 for same in repeated), repeated[0]
        message = (
            f"{count(rows, 'row')} with the prompt of an earlier one: {second.origin} repeats "
            f"{first.origin}."
        )
        yield Finding("warning", "duplicates", message, rows, len(tasks))
    if conflicts := [pair for same in repeated if (pair := _conflict(same))]:
        first, second = conflicts[0]
        message = (
            f"{count(len(conflicts), 'prompt')} with conflicting answers, which no model can get "
            f"both right: {first.origin} has {excerpt(core_answer(first))}, and {second.origin} "
            f"has {excerpt(core_answer(second))}."
        )
        yield Finding("warning", "conflicting_labels", message, len(conflicts), len(tasks))
    yield from _leaks([task for task in tasks if task.answers])
    if shared := [task for task in test if content_key(task) in by_prompt]:
        severity: Severity = "error" if len(shared) > LEAKED_SHARE * len(test) else "warning"
        message = (
            f"{len(shared):,} of the {len(test):,} test prompts are also in the training tasks, as "
            f"{shared[0].origin}. etude train leaves those out; other trainers would not."
        )
        yield Finding(severity, "test_overlap", message, len(shared), len(test))


def audit_relations(tasks: Sequence[Task], test: Sequence[Task]) -> Iterator[Finding]:
    """Tasks whose prompts differ, and which still give each other's answers away."""
    clusters, own = Clusters(tasks, test), set(map(id, tasks))
    if pairs := [pair for pair in clusters.copies if own.issuperset(map(id, pair))]:
        rows, (first, second) = len({id(task) for pair in pairs for task in pair}), pairs[0]
        message = (
            f"{rows:,} prompts are near copies of each other, as {first.origin} and "
            f"{second.origin}. Held-out copies of training tasks would flatter a score."
        )
        yield Finding("warning", "near_copies", message, rows, len(tasks))
    prompts = set(map(content_key, tasks)) if test else set()
    others = [task for task in test if content_key(task) not in prompts]
    if related := clusters.near_copies(others, tasks):
        severity: Severity = "error" if len(related) > COPIED_SHARE * len(test) else "warning"
        message = (
            f"{len(related):,} of the {len(test):,} test tasks are near copies of training tasks, "
            f"or share a conversation or group with one, as {related[0].origin}."
        )
        yield Finding(severity, "test_near_copies", message, len(related), len(test))


def _conflict(same: Sequence[Task]) -> tuple[Task, Task] | None:
    first, *rest = [task for task in same if task.answers] or [same[0]]
    accepted = set(map(meaning, first.answers))
    return next(((first, t) for t in rest if accepted.isdisjoint(map(meaning, t.answers))), None)


def _leaks(tasks: Sequence[Task]) -> Iterator[Finding]:
    """An answer may be in a prompt by chance, or in a list of options. Other tasks' answers are
    then there about as often, so only a clear excess counts."""
    pairs = list(zip(tasks, others(tasks), strict=True))
    present = [task for task in tasks if _holds(task, core_answer(task))]
    by_chance = sum(_holds(task, core_answer(other)) for task, other in pairs if other)
    excess = len(present) > 2 * by_chance + (2 if by_chance else 0)
    given_away = [task for task in present if _holds(task, core_answer(task), marked=True)]
    if leaking := given_away or (present if excess else []):
        message = (
            f"The answer is in {count(len(leaking), 'prompt')}, such as {leaking[0].origin} "
            f"({excerpt(core_answer(leaking[0]))}). That is fine if the task is to pick it out."
        )
        yield Finding("warning", "answer_in_prompt", message, len(leaking), len(tasks))


def _holds(task: Task, answer: str, *, marked: bool = False) -> bool:
    prompt, answer = task.prompt.casefold(), answer.casefold()
    if answer not in prompt:
        return False
    before, after = (_MARKED, _NO_OPTION) if marked else (r"(?<![\w.,])", "")
    return re.search(rf"{before}{re.escape(answer)}(?!\w|[.,]\d){after}", prompt) is not None
