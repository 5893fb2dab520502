"""Parts tasks into those to learn from, to validate on and to test on, within a budget."""

from collections.abc import Sequence
from itertools import groupby

from etude.api.frozen.settings import EvolveSettings, FrozenSettings
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.task import Task
from etude.core.text import count
from etude.core.times import require_time, time_of
from etude.tasks import splitting
from etude.tasks.splitting import content_key

MOST_VALIDATION = 50


def periods_of(tasks: Sequence[Task], size: int, column: str) -> list[list[Task]]:
    """Of `size` tasks or more, in time order. Tasks of one moment are never parted."""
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
    settings: FrozenSettings,
    cost: int,
    progress: Progress,
) -> dict[str, list[Task]]:
    """`cost` is the most calls that one test task takes, before and after. `seen` and `reserved`
    are what the run in --model learned from, and what it held out."""
    seed, column, wanted = settings.split_seed, settings.time_column, settings.holdout
    if column:
        tasks = sorted(tasks, key=lambda task: require_time(task, column))[-(settings.limit or 0) :]
    else:
        tasks = splitting.shuffled(tasks, seed)[: settings.limit]
    size = wanted if wanted is not None else len(test or ()) or splitting.default_holdout(tasks)
    if (
        wanted is None
        and settings.budget
        and (most := max(1, settings.budget // (3 * cost))) < size
    ):
        progress.note(
            f"The budget allows {count(most, 'test task')}. --holdout sets another number."
        )
        size = most

    if column:
        pool = sorted(test or tasks, key=lambda task: require_time(task, column))
        known = {(content_key(task), time_of(task, column)) for task in seen}
        held_out = (pool[:size] if test else periods_of(pool, size, column)[-1]) if size else []
        held_out = [
            task
            for task in held_out
            if known.isdisjoint((content_key(task), t) for t in (None, time_of(task, column)))
        ]
        first = min((require_time(task, column) for task in test or held_out), default=None)
        train = [task for task in tasks if first is None or require_time(task, column) < first]
    else:
        pool = splitting.without_overlap(tasks if test is None else test, seen)
        kept = splitting.overlap(pool, reserved) if test is None else []
        held_out = splitting.sample_by_content(kept or pool, size, seed)
        train = splitting.without_overlap(tasks, [*(test or held_out), *reserved])
    if size and not held_out:
        raise InputError("--model has learned from all of the tasks to test on. Give a --test.")
    if test and len(train) < len(tasks):
        why = "no earlier than a test task" if column else "whose prompt is held out too"
        progress.note(f"Left out {count(len(tasks) - len(train), 'task')} {why}.")

    validation: list[Task] = []
    if isinstance(settings, EvolveSettings) and not (column and settings.method == "rewrite"):
        learning = (settings.budget or 10**9) // (6 * cost)
        size = settings.validation or max(1, min(MOST_VALIDATION, len(train) // 3, learning))
        if column:
            validation = periods_of(train, size, column)[-1] if train else []
            train = train[: len(train) - len(validation)]
        else:
            validation = splitting.sample_by_content(
                splitting.without_overlap(train, seen) or train, size, seed
            )
            train = splitting.without_overlap(train, validation)
    if not train:
        raise InputError(
            "No task is left to learn from. Give more, or lower --holdout or --validation."
        )
    validating = f"{len(validation):,} to validate on, " if validation else ""
    progress.note(
        f"{count(len(train), 'task')} to learn from, {validating}{len(held_out):,} held out."
    )
    return {"train": train, "validation": validation, "test": held_out}
