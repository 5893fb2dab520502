"""Answers that take the place of those in a file, which stays as it is."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from etude.core.progress import Progress
from etude.core.task import Task
from etude.core.text import count
from etude.tasks.cells import as_text
from etude.tasks.given import with_given
from etude.tasks.shared_prompt import SharedPrompt
from etude.tasks.splitting import near_copies
from etude.tasks.table import is_blank

REPLACES = "replaces"
"""A column. A correction that has it applies only to rows which still have that answer."""
Question = tuple[tuple[str, ...], ...]


def question_of(task: Task, shared: SharedPrompt) -> Question:
    """Apart from its spacing. Case, punctuation and a system prompt can change an answer."""
    return tuple((message.role, *message.key.split()) for message in shared.apply(task).messages)


def _replaced_by(correction: Task) -> str | None:
    cell = correction.fields.get(REPLACES)
    return None if is_blank(cell) else as_text(cell)


def _corrected(task: Task, corrections: Sequence[Task]) -> Task:
    """The last that applies counts. A task from feedback or from a run has no row to go by."""
    for correction in reversed(corrections):
        if task.layout is None or _replaced_by(correction) in (None, task.answer):
            if correction.answers == task.answers[: len(correction.answers)]:
                return task
            # A written solution would still lead to the old answer.
            return with_given(replace(task, answers=correction.answers), [])
    return task


def with_corrections(
    tasks: Sequence[Task],
    test: Sequence[Task] | None,
    corrections: Sequence[Task],
    progress: Progress,
) -> tuple[list[Task], list[Task] | None]:
    """A correction that replaces nothing, and whose prompt is new, is one more of `tasks`."""
    shared, every = SharedPrompt.of(tasks, None), [*tasks, *(test or ())]
    by_question = defaultdict(list)
    for correction in corrections:
        by_question[question_of(correction, shared)].append(correction)
    questions = [question_of(task, shared) for task in every]
    kept = [_corrected(t, by_question.get(q, ())) for t, q in zip(every, questions, strict=True)]

    known, kinds = set(questions), {task.kind for task in tasks}
    usual_kind = kinds.pop() if len(kinds) == 1 else ""
    new = [
        replace(shared.apply(last), id=f"correction-{last.id}", kind=last.kind or usual_kind)
        for question, (*_, last) in by_question.items()
        if question not in known and _replaced_by(last) is None
    ]
    copies = set(map(id, near_copies(new, test or ())))
    added = [task for task in new if id(task) not in copies]
    changed = sum(old is not task for old, task in zip(every, kept, strict=True))
    progress.note(
        f"The corrections change {count(changed, 'answer')}, and add {count(len(added), 'task')}."
    )
    if copies:
        progress.note(f"Left out {count(len(copies), 'correction')} like a test task.")
    return kept[: len(tasks)] + added, None if test is None else kept[len(tasks) :]
