"""A run that builds on another with new tasks: what becomes of the earlier ones."""

from collections.abc import Sequence
from dataclasses import dataclass

from etude.config.train import LearnSettings
from etude.core.progress import Progress
from etude.core.task import Task
from etude.core.text import count
from etude.jobs.dataset import TaskSplits
from etude.runs.run import Run
from etude.store.record import EarlierRun
from etude.store.run import FEEDBACK
from etude.tasks import splitting

MOST_TASKS = 200


@dataclass(frozen=True)
class Earlier:
    """The earlier run's held-out tasks, as it asked them, and how it judged them."""

    tasks: Sequence[Task] = ()
    record: EarlierRun | None = None


def plan_forgetting(
    parent: Run, splits: TaskSplits, settings: LearnSettings, progress: Progress
) -> Earlier:
    """Says so if some of what `parent` learned is not trained on again. Its held-out tasks then
    show how much is forgotten, unless this run holds them out as its own."""
    path, own = parent.folder.path, splits.train + splits.validation + splits.test
    left_out = splitting.without_overlap(parent.source_tasks.train, own)
    if len(left_out) <= len(parent.source_tasks.train) / 2:
        return Earlier()
    has_feedback = (path / FEEDBACK).exists()
    files = ", ".join(parent.record.source_paths) or "its tasks"
    progress.note(
        f"The {count(len(left_out), 'task')} that {path} learned from are not trained on again"
        f"{', nor is its feedback' if has_feedback else ''}. To keep them, give {files} too."
    )
    held_out = parent.tasks("test")
    tasks = splitting.without_overlap(held_out, own)
    if held_out and not tasks:
        return Earlier()
    is_plain = not (settings.is_interactive or parent.training_settings.is_interactive)
    is_built_in = parent.checker and len(parent.built_in) == len(parent.checker)
    needs_judge = any(spec.name.partition(":")[0] == "judge" for spec in parent.built_in)
    has_sql = any(spec.name == "sql" for spec in parent.built_in)
    has_other_database = has_sql and parent.training_settings.database != settings.database
    can_judge = is_built_in and not (needs_judge or has_other_database)
    if not (tasks and is_plain and can_judge) or settings.holdout == 0:
        progress.note("Forgetting is not measured. etude eval on the earlier tasks would show it.")
        return Earlier()
    tasks = splitting.shuffled(tasks, 0)[:MOST_TASKS]
    progress.note(f"Forgetting is measured on {count(len(tasks), 'task')} that it held out.")
    record = EarlierRun(
        path=str(path),
        checker=parent.checker,
        labels=parent.record.labels,
        max_tokens=parent.record.max_tokens,
        answer_format=parent.record.answer_format,
    )
    return Earlier(tasks, record)
