"""Reads a command's source: tasks and, for `distill` and `prefer`, the replies to learn from."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from etude.checkers.specs import Conditions, Spec, build_checker, is_users, parse_specs, paying
from etude.config.train import (
    TEXT_METHODS,
    DistillSettings,
    LearnSettings,
    PreferSettings,
    TrainSettings,
)
from etude.core.attempt import Group
from etude.core.calls import wants_no_call
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.sampling import Completion
from etude.core.task import Task, split_kind
from etude.core.text import count
from etude.evaluation.evaluator import PHASE
from etude.jobs import dataset
from etude.runs.run import Run
from etude.store.feedback import graded_in
from etude.store.run import CALIBRATION, FEEDBACK
from etude.tasks import extras, given, quality, replies, splitting
from etude.tasks.given import Replies, given_of, with_given
from etude.tasks.loading import Reading
from etude.tasks.passages import PASSAGE, read_passages
from etude.tasks.shared_prompt import SharedPrompt
from etude.tasks.sources import Source

CHARACTERS_A_TOKEN = 5
"""More than most text has, so that a passage fills a context."""


def read(
    source: Source, settings: LearnSettings, reading: Reading, progress: Progress
) -> list[Task]:
    """From files or rows."""
    if settings.method in TEXT_METHODS:
        size = CHARACTERS_A_TOKEN * (getattr(settings, "extend_context", None) or 0) or PASSAGE
        passages = read_passages(source, reading, progress, settings.time_column, size)
        kept = splitting.distinct(passages)
        if repeats := len(passages) - len(kept):
            progress.note(f"Left out {count(repeats, 'passage')} equal to an earlier one.")
        return kept
    wanted, version = reading.wanted, reading.wanted.version
    find: Callable[[Task], Task] | None = None
    if isinstance(settings, PreferSettings):
        chosen, rejected = settings.chosen_column, settings.rejected_column
        wanted = replies.wanting_pairs(wanted, chosen, rejected)
        find = partial(replies.with_pair, chosen=chosen, rejected=rejected, version=version)
    elif isinstance(settings, DistillSettings) and settings.is_given:
        wanted = replies.wanting_demonstrations(wanted, settings.reply_column)
        find = partial(replies.with_demonstration, column=settings.reply_column, version=version)
    elif isinstance(settings, TrainSettings) and settings.reply_column:
        wanted = replies.wanting_demonstrations(wanted, settings.reply_column)
        wanted = replace(wanted, has_few_replies=True)
        find = partial(replies.with_solution, column=settings.reply_column, version=version)
    tasks = dataset.read_tasks(source, replace(reading, wanted=wanted), progress)
    if version == 1:
        return list(map(find, tasks)) if find else tasks

    extras.require_tools(tasks, has_tools=bool(settings.kind))
    if find is None and reading.usual_split != "test" and all(map(wants_no_call, tasks)):
        raise InputError(
            "The rows describe tools, and none ends in a call that a reply could be checked "
            "against. Define the tools with --tools, or learn the whole chats with etude distill."
        )
    tasks = quality.without_bad(tasks, progress)
    may_read_weights = not settings.is_given and any(
        is_users(split_kind(name)[1]) for name in reading.checkers
    )
    if reading.usual_split != "test" and not may_read_weights:
        tasks = quality.without_weightless(tasks, progress)
    if find is None:
        return tasks
    return _without_empty(list(map(find, tasks)), settings, reading, progress)


def _without_empty(
    tasks: list[Task], settings: LearnSettings, reading: Reading, progress: Progress
) -> list[Task]:
    """A row with no reply can still be held out, if it has an answer or the user a checker."""
    if reading.checkers or not any(map(given_of, tasks)):
        return tasks
    kept = [task for task in tasks if given_of(task) or task.answers]
    if empty := len(tasks) - len(kept):
        noun = _noun(settings, from_attempts=False)
        progress.note(f"Left out {count(empty, 'row')} with no {noun} to learn from.")
    return kept


def from_run(run: Run, settings: LearnSettings) -> list[Task]:
    """With its attempts at training tasks, the latest first, or with the replies that it got."""
    if settings.method in TEXT_METHODS or run.is_text:
        raise InputError(
            f"Plain text is not taken from a run such as {run.folder.path}. Give files."
        )
    tasks = run.source_tasks.own
    if not settings.is_given:
        keeps_solutions = isinstance(settings, TrainSettings) and settings.reply_column
        return tasks if keeps_solutions else [with_given(task, []) for task in tasks]
    if run.record.command == settings.command:
        if run.record.measure == "answers":
            return tasks
        return [replace(task, answers=()) for task in tasks]
    if isinstance(settings, DistillSettings):
        return with_attempts(tasks, run, partial(given.right_attempts, most=settings.keep_attempts))
    return with_attempts(tasks, run, given.best_against_worst)


def with_feedback(
    tasks: list[Task], run: Run, settings: LearnSettings, progress: Progress
) -> list[Task]:
    """With the served prompts whose answer feedback has made known. The latest word counts, also
    against a row of the file."""
    if settings.method in TEXT_METHODS or settings.command == "prefer":
        return tasks
    graded = graded_in(run.folder.path / FEEDBACK, progress)
    known = [each.task for each in graded if each.answer is not None]
    shared = SharedPrompt.of(run.source_tasks.own, None)
    known = [shared.apply(task) for task in known]  # As the run's rows are asked.
    built_in = parse_specs([name for name in run.record.checker if not is_users(name)])
    checker = build_checker(
        paying(built_in) or [Spec("exact")], Conditions(database=settings.database)
    )

    def is_usable(task: Task) -> bool:
        try:
            checker.validate(task)
        except InputError as error:
            progress.warn(f"Left out {error}")
            return False
        return task.messages[-1].role == "user"

    added = list(filter(is_usable, splitting.sample_by_content(known, len(known), 0)))
    own = run.source_tasks
    held_out = own.test + own.validation + own.reserved + run.tasks(CALIBRATION)
    if resembling := set(map(id, splitting.near_copies(added, held_out, settings.time_column))):
        added = [task for task in added if id(task) not in resembling]
        progress.note(
            f"Left out the feedback on {count(len(resembling), 'prompt')} like a held-out one."
        )
    if added:
        progress.note(f"Added {count(len(added), 'task')} from the feedback on {run.folder.path}.")
    taught = [with_given(t, [list(t.answers)] if settings.is_given else []) for t in added]
    return splitting.without_overlap(tasks, added) + taught


def require_replies(tasks: Sequence[Task], settings: LearnSettings, from_attempts: bool) -> None:
    is_pairs, noun = isinstance(settings, PreferSettings), _noun(settings, from_attempts)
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


def _noun(settings: LearnSettings, from_attempts: bool) -> str:
    if isinstance(settings, PreferSettings):
        return "pair"
    return "right attempt" if from_attempts else "demonstration"


def with_replies(
    tasks: Sequence[Task], settings: LearnSettings, from_attempts: bool, progress: Progress
) -> list[Task]:
    """Those that have something to learn from."""
    require_replies(tasks, settings, from_attempts)
    noun, kept = _noun(settings, from_attempts), list(filter(given_of, tasks))
    total, lacking = sum(len(given_of(task)) for task in kept), len(tasks) - len(kept)
    rest = f" Left out {count(lacking, 'task')} with none." if lacking else ""
    progress.note(f"{count(total, noun)} to learn from.{rest}")
    return kept


def with_attempts(
    tasks: Sequence[Task], run: Run, pick: Callable[[list[Group]], list[Replies]]
) -> list[Task]:
    """Each with the replies that `pick` takes from the run's attempts at it, the latest first."""
    phase = "train" if run.is_trained else PHASE
    groups = defaultdict(list)
    with run.folder.database() as database:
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
