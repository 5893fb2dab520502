"""Answers that take the place of those in a file, which stays as it is."""

from collections.abc import Sequence
from dataclasses import replace

from etude.core.progress import Progress
from etude.core.task import Task
from etude.core.text import count
from etude.tasks.given import with_given
from etude.tasks.shared_prompt import SharedPrompt


def question_of(task: Task) -> str:
    """Apart from its spacing and system prompt. Case and punctuation can change an answer."""
    return " ".join(" ".join(m.text for m in task.messages if m.role != "system").split())


def with_corrections(
    tasks: Sequence[Task],
    test: Sequence[Task] | None,
    corrections: Sequence[Task],
    progress: Progress,
) -> tuple[list[Task], list[Task] | None]:
    """A correction whose prompt neither part has is one more of `tasks`. Of two for one prompt,
    the later counts."""
    shared = SharedPrompt.of(tasks, None)
    latest = {question_of(asked): asked for asked in map(shared.apply, corrections)}
    met: set[str] = set()
    changed = 0

    def corrected(task: Task) -> Task:
        nonlocal changed
        key = question_of(shared.apply(task))
        met.add(key)
        if key not in latest or latest[key].answers == task.answers:
            return task
        changed += 1
        # A written solution would still lead to the old answer.
        return with_given(replace(task, answers=latest[key].answers), [])

    kept = list(map(corrected, tasks))
    kept_test = None if test is None else list(map(corrected, test))
    kinds = {task.kind for task in tasks}
    usual_kind = kinds.pop() if len(kinds) == 1 else ""
    added = [
        replace(task, id=f"correction-{task.id}", kind=task.kind or usual_kind)
        for key, task in latest.items()
        if key not in met
    ]
    progress.note(
        f"The corrections change {count(changed, 'answer')}, and add {count(len(added), 'task')}."
    )
    return kept + added, kept_test
