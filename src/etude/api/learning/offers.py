"""Reads a command's source: tasks and, for `distill` and `prefer`, the replies to learn from."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from etude.api import preparation
from etude.api.eval import eval
from etude.api.learning.ancestry import Earlier
from etude.api.learning.settings import DistillSettings, LearnSettings, PreferSettings
from etude.checkers.specs import Spec
from etude.core.attempt import Group
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.sampling import Completion
from etude.core.task import Task
from etude.core.text import count
from etude.evaluation.evaluator import PHASE
from etude.store.run import RunFolder
from etude.tasks import given, splitting
from etude.tasks.given import Given, given_of, with_given
from etude.tasks.loading import Reading
from etude.tasks.passages import read_passages
from etude.tasks.sources import Source

FOR_TEACHER = (
    "samples",
    "max_tokens",
    "temperature",
    "seed",
    "checker_timeout",
    "base_url",
    "api_key_env",
    "device",
    "dtype",
    "memory",
)


def read(
    source: Source, settings: LearnSettings, reading: Reading, progress: Progress
) -> list[Task]:
    """From files or rows."""
    find: Callable[[Task], list[Given]]
    if settings.method == "text":
        return splitting.distinct(read_passages(source, reading, progress))
    if isinstance(settings, PreferSettings):
        named = settings.chosen_column, settings.rejected_column
        used = (*given.CHOSEN, *given.REJECTED, *filter(None, named))
        wanted = replace(
            reading.wanted, last_prompt=settings.chosen_column or "chosen", replies=used
        )
        find = lambda task: given.pair_in(task, *named)  # noqa: E731
    elif isinstance(settings, DistillSettings) and not settings.has_teacher:
        column = settings.reply_column
        used = (*given.REPLY, *given.TRACES, *filter(None, [column]))
        wanted = replace(reading.wanted, replies=used)
        find = lambda task: given.demonstration_in(task, column)  # noqa: E731
    else:
        return preparation.read_tasks(source, reading, progress)
    tasks = preparation.read_tasks(source, replace(reading, wanted=wanted), progress)
    return [with_given(task, find(task)) for task in tasks]


def from_run(run: Earlier, settings: LearnSettings) -> list[Task]:
    """Only attempts at its training tasks are taken, the latest first."""
    if not run.tasks:
        raise InputError(f"{run.folder.path} learned plain text, so it has no tasks. Give some.")
    if isinstance(settings, PreferSettings):
        return _with_attempts(run.tasks, run.folder, given.best_against_worst)
    if isinstance(settings, DistillSettings) and not settings.has_teacher:
        return _with_attempts(
            run.tasks, run.folder, lambda g: given.right_attempts(g, settings.keep)
        )
    return run.tasks


def from_teacher(
    tasks: Sequence[Task],
    specs: Sequence[Spec],
    settings: DistillSettings,
    folder: RunFolder,
    progress: Progress,
) -> list[Task]:
    """The teacher's attempts are an evaluation beside the run, which goes on if it was stopped."""
    out = folder.path.absolute().with_name(f"{folder.path.absolute().name}-teacher")
    progress.note(f"The teacher attempts the {count(len(tasks), 'training task')}, in {out.name}.")
    options = settings.model_dump(include=set(FOR_TEACHER))
    options |= {"model": settings.teacher, "system": "", "list_labels": False}
    eval(list(tasks), checker=specs, out=out, progress=progress, **options)
    return _with_attempts(tasks, RunFolder(out), lambda g: given.right_attempts(g, settings.keep))


def require_replies(tasks: Sequence[Task], settings: LearnSettings, from_attempts: bool) -> str:
    """Raises if no task has any, and says what they are."""
    is_pairs = isinstance(settings, PreferSettings)
    noun = "pair" if is_pairs else "right attempt" if from_attempts else "demonstration"
    if not any(map(given_of, tasks)):
        advice = {
            (True, True): "That takes attempts at one task that scored differently.",
            (True, False): "A row needs two different replies, in columns named chosen and "
            "rejected, or in --chosen-column and --rejected-column.",
            (False, True): "Try a stronger --teacher, more --samples or a higher --max-tokens.",
            (False, False): "Name the replies with --reply-column, have a --teacher write them, or "
            "learn the rows as plain text with --method text.",
        }
        raise InputError(f"There is no {noun} to learn from. {advice[is_pairs, from_attempts]}")
    return noun


def with_replies(
    tasks: Sequence[Task], settings: LearnSettings, from_attempts: bool, progress: Progress
) -> list[Task]:
    """Those that have something to learn from."""
    noun, kept = require_replies(tasks, settings, from_attempts), list(filter(given_of, tasks))
    total, lacking = sum(len(given_of(task)) for task in kept), len(tasks) - len(kept)
    rest = f" Left out {count(lacking, 'task')} with none." if lacking else ""
    progress.note(f"{count(total, noun)} to learn from.{rest}")
    return kept


def _with_attempts(
    tasks: Sequence[Task], folder: RunFolder, pick: Callable[[list[Group]], list[Given]]
) -> list[Task]:
    phase = "train" if folder.read()["kind"] == "train" else PHASE
    groups = defaultdict(list)
    with folder.database() as database:
        for step in reversed(database.counts(phase)):
            for group in database.groups(phase, step):
                # Their ids and log-probabilities would take most of the memory, and are not used.
                groups[splitting.content_key(group.task), group.task.id].append(_as_text(group))
    return [with_given(t, pick(groups[splitting.content_key(t), t.id])) for t in tasks]


def _as_text(group: Group) -> Group:
    attempts = (
        replace(a, completions=tuple(Completion(c.text, c.finish) for c in a.completions))
        for a in group.attempts
    )
    return replace(group, attempts=tuple(attempts))
