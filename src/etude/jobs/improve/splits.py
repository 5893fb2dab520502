"""Splits tasks into those to learn from, to validate on and to test on, within a budget."""

from collections.abc import Sequence
from itertools import groupby

from etude.config.improve import EvolveSettings, ImproveSettings
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.task import Task
from etude.core.text import count
from etude.core.times import require_time
from etude.tasks import splitting
from etude.tasks.partition import Partition, Past, Size

MOST_VALIDATION = 50


def periods_of(tasks: Sequence[Task], size: int, column: str) -> list[list[Task]]:
    """Of `size` tasks or more, in time order. Tasks of one moment are never split."""
    periods: list[list[Task]] = [[]]
    for _, moment in groupby(reversed(tasks), key=lambda task: require_time(task, column)):
        if len(periods[-1]) >= size:
            periods.append([])
        periods[-1] += moment
    return [period[::-1] for period in reversed(periods) if period]


def split(
    tasks: list[Task],
    test: list[Task] | None,
    seen: Sequence[Task],
    reserved: Sequence[Task],
    settings: ImproveSettings,
    cost: int,
    progress: Progress,
) -> Partition:
    """`cost` is the most calls that one test task takes, before and after. `seen` and `reserved`
    are what the run in --model learned from, and what it held out."""
    column, rows = settings.time_column, len(tasks)
    if column:
        tasks = sorted(tasks, key=lambda task: require_time(task, column))
        if settings.limit:
            tasks = tasks[-settings.limit :]
    else:
        tasks = splitting.shuffled(tasks, settings.split_seed)[: settings.limit]
    if len(tasks) < rows:
        progress.note(f"Left out {count(rows - len(tasks), 'task')} beyond --limit.")
    most = _affordable(len(test or ()) or splitting.default_holdout(tasks), settings, cost)
    if most is not None:
        progress.note(
            f"The budget allows {count(most, 'test task')}. --holdout sets another number."
        )

    kept = splitting.without_overlap(splitting.overlap(tasks, reserved), seen)
    past = Past(seen=seen, taught=seen, reserved=reserved, test=kept)
    parts = Partition(
        tasks, test, past, seed=settings.split_seed, time_column=column, progress=progress
    )
    parts.hold_out(settings.holdout, most=most)
    if settings.holdout != 0 and not parts.test:
        raise InputError("--model has learned from all of the tasks to test on. Give a --test.")
    if isinstance(settings, EvolveSettings) and not (column and settings.method == "rewrite"):
        most = MOST_VALIDATION
        if settings.budget:
            most = max(1, min(most, settings.budget // (6 * cost)))
        usual = max(1, min(most, len(parts.train) // 3))
        parts.validate_on(Size.of(settings.validation or None, usual, most))
        if not parts.validation:
            raise InputError("No task is left to learn from. Give more, or lower --holdout.")
    validating = f"{len(parts.validation):,} to validate on, " if parts.validation else ""
    progress.note(
        f"{count(len(parts.train), 'task')} to learn from, {validating}"
        f"{len(parts.test):,} held out."
    )
    return parts


def _affordable(usual: int, settings: ImproveSettings, cost: int) -> int | None:
    """The test tasks that a third of the budget pays for, if those are fewer than usual."""
    if settings.holdout is not None or not settings.budget:
        return None
    most = max(1, settings.budget // (3 * cost))
    return most if most < usual else None
