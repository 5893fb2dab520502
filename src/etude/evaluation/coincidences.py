"""Finds the tasks on which a query may give the right rows by coincidence."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

from etude.checkers.code.base import cell
from etude.checkers.code.sql.checker import Sql, query_in, sql_in
from etude.checkers.code.sql.rows import expected_rows
from etude.core.attempt import Attempt, Check, Group
from etude.core.queries import QUERY_COLUMNS, is_query
from etude.core.task import Task
from etude.core.text import count, excerpt
from etude.tasks.given import answer_in, given_of

UNRELATED_QUESTIONS = 3
"""A result that so many questions share, with no telling word in common, is easy to hit."""
COMMON_SHARE = 0.1
"""A word tells nothing if more than this share of the questions have it."""


@dataclass(frozen=True)
class Doubts:
    """The ids of the tasks that may be right by coincidence, and a warning if there are any."""

    ids: frozenset[str] = frozenset()
    warning: str = ""


def reference_query(task: Task) -> str | None:
    """Its answer, its query column or its written solution: the first that is a query."""
    solutions = (answer_in(replies[-1]) for replies in given_of(task) if len(replies) == 1)
    cells = (cell(task, name) for name in QUERY_COLUMNS)
    # A column named `query` may be the question, and that may begin with "Select".
    written = (text for text in cells if str(text).strip() not in task.prompt)
    texts = chain(task.answers, written, solutions)
    return next((query_in(text) for text in texts if is_query(text)), None)


def weak_results(tasks: Sequence[Task]) -> dict[str, str]:
    """By id, why a wrong query could easily give a task's expected rows."""
    words = {task.id: set(re.findall(r"\w+", task.prompt.casefold())) for task in tasks}
    uses = Counter(chain.from_iterable(words.values()))
    common = {word for word in uses if uses[word] > max(2, COMMON_SHARE * len(tasks))}
    by_result = defaultdict(list)
    for task in tasks:
        if task.answer and not is_query(task.answer):
            by_result[frozenset(Counter(expected_rows(task.answer)).items())].append(task)

    reasons: dict[str, str] = {}
    for result, sharing in by_result.items():
        values = {value for row, _ in result for value in row}
        unrelated, used = 0, set[str]()
        for task in sharing:
            telling = words[task.id] - common
            if telling and used.isdisjoint(telling):
                unrelated += 1
                used |= telling
        if not result:
            reason = "is empty"
        elif values <= {None, 0, 1}:
            reason = "holds only 0, 1 or NULL"
        elif unrelated >= UNRELATED_QUESTIONS:
            reason = f"is also that of {count(len(sharing) - 1, 'other question')}"
        else:
            continue
        reasons |= dict.fromkeys((task.id for task in sharing), reason)
    return reasons


async def doubts_about(groups: Sequence[Group], checker: Check) -> Doubts:
    """Of the tasks that have a right attempt. `checker` must be open. No score changes, and with
    any checker but `sql` there are none."""
    checked = [(group, sql) for group in groups if (sql := sql_in(checker, group.task))]
    weak = weak_results([group.task for group, _ in checked])
    right = 0
    differing: list[tuple[Task, str]] = []
    unproven: list[Task] = []
    # The copies of one database are then made once.
    for group, sql in sorted(checked, key=lambda pair: str(cell(pair[0].task, "database"))):
        task = group.task
        queries = dict.fromkeys(v.extracted for v in group.verdicts if v.correct and v.extracted)
        right += bool(queries)
        for query in queries:
            agrees = await _agrees(sql, query, task)
            if agrees is False:
                differing.append((task, query))
                break
            if agrees is None and task.id in weak:
                unproven.append(task)
                break

    ids = frozenset(task.id for task in [*unproven, *(task for task, _ in differing)])
    if not ids:
        return Doubts()
    sentences = [f"{len(ids):,} of the {right:,} right queries may be right by coincidence."]
    if differing:
        task, query = differing[0]
        sentences.append(
            f"{len(differing):,} gave other rows than the reference query on a changed copy of the "
            f"database, as {excerpt(query, 160)} for {excerpt(task.prompt)}."
        )
    if unproven:
        sentences.append(
            f"{len(unproven):,} had only a result to match that is easy to hit: that of "
            f"{excerpt(unproven[0].prompt)} {weak[unproven[0].id]}."
        )
    return Doubts(ids, " ".join(sentences))


async def _agrees(sql: Sql, query: str, task: Task) -> bool | None:
    """With any of the task's reference queries. None if there is none to compare with."""
    references = [query_in(answer) for answer in task.answers if is_query(answer)]
    # A query beside the expected rows counts only if it gives them.
    beside = None if references else reference_query(task)
    if beside and (await sql(task, Attempt(beside))).correct:
        references = [beside]
    if query in references:
        return True
    found = []
    with suppress(ValueError, OSError):  # The database or the sandbox is gone by now.
        found = [await sql.agrees_on_variants(query, other, task) for other in references]
    return None if all(each is None for each in found) else any(found)
