"""What a new run takes over from an earlier one, whose model or whose attempts it starts from."""

from dataclasses import dataclass, replace
from typing import Any

from etude.checkers.choosing import choose_checker
from etude.checkers.specs import Spec, specs_for
from etude.config.train import LearnSettings, TrainSettings
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.task import Task
from etude.runs.approval import approve_checkers
from etude.runs.inherit import forced_budget
from etude.runs.prompts import shared_prompt
from etude.runs.run import NOT_PROBES, Run, open_run, open_trained_run, run_at
from etude.store.run import RunFolder
from etude.store.search_folder import search_under_way
from etude.tasks.partition import Past
from etude.tasks.prompting import label_instruction
from etude.tasks.sources import Source, source_names
from etude.tasks.splitting import keys_of, overlap, without_overlap


@dataclass(frozen=True)
class Lineage:
    """The earlier runs that a new one builds on. They may be the same run."""

    parent: Run | None
    """It trained the starting model."""
    source: Run | None
    """It gives the tasks."""

    @property
    def nearest(self) -> Run | None:
        """The one whose settings and checkers are handed on."""
        return self.source or self.parent


@dataclass(frozen=True)
class Inheritance:
    """The last three are as in `RunRecord`."""

    settings: LearnSettings
    specs: list[Spec]
    past: Past
    follows: bool = False
    shows_working: bool = False
    least_tokens: int = 0


def run_among(source: Source | None) -> Run | None:
    """The run that was given in place of files, if any."""
    names = source_names(source)
    folders = [folder for folder in map(RunFolder, names) if folder.exists]
    if not folders:
        return None
    if len(names) > 1:
        raise InputError(f"{folders[0].path} is a run. Give one run, and no files beside it.")
    return open_run(folders[0].path, expect=NOT_PROBES, needs="tasks to learn from")


def parent_of(model: str) -> Run | None:
    if not run_at(model):
        return None
    parent = open_trained_run(model, needs_weights=True)
    if search := search_under_way(parent.folder):
        raise InputError(
            f"{parent.folder.path} is a trial of {search}, which has not finished and may yet "
            "delete its model. Copy the trial's folder elsewhere, and train from the copy."
        )
    return parent


def with_shared_turns(
    parent: Run | None, tasks: list[Task], test: list[Task] | None, progress: Progress
) -> tuple[list[Task], list[Task] | None]:
    """Bare questions get the messages that all of the parent's rows began with."""
    is_bare = all(len(task.messages) == 1 for task in tasks + (test or []))
    if parent is None or not is_bare:
        return tasks, test
    shared = replace(shared_prompt(parent, None), tools=())
    asked = list(map(shared.apply, tasks))
    if asked != tasks:
        progress.note(
            f"Each prompt follows the messages that the rows of {parent.folder.path} began with. "
            "--system replaces those."
        )
    return asked, test and list(map(shared.apply, test))


def inherit(
    lineage: Lineage,
    tasks: list[Task],
    settings: LearnSettings,
    specs: list[Spec],
    progress: Progress,
) -> Inheritance:
    """The more of `tasks` the earlier run had, the more of its choices still apply."""
    parent, earlier = lineage.parent, lineage.nearest
    if earlier is None:
        return Inheritance(settings, specs, Past())
    known = {task.kind for task in overlap(tasks, earlier.source_tasks.own)}
    novel = [task for task in tasks if task.kind not in known]
    shows_working = parent is not None and parent.record.shows_working
    limit = 0
    was_taught = parent is not None and parent.record.made_by != "train" and not parent.is_text
    if known or shows_working or (was_taught and parent is earlier):
        limit = earlier.record.max_tokens or 0

    changes: dict[str, Any] = {}
    if isinstance(settings, TrainSettings):
        has_room = (
            settings.thinking_budget <= forced_budget(earlier)
            or settings.tokens_for_budget <= limit
        )
        if settings.max_tokens is None and not novel and has_room:
            changes["max_tokens"] = max(limit, settings.min_tokens)
        elif settings.max_tokens is not None and settings.max_tokens < limit:
            progress.warn(
                f"--max-tokens is below the {limit:,} of {earlier.folder.path}. Replies that are "
                "cut off score nothing, which can undo what was learned there."
            )
    if novel and settings.system and (labels := earlier.record.labels):
        changes["system"] = settings.system.removesuffix(label_instruction(labels)).strip() or None
    # An environment that the earlier run did not have judges for itself.
    is_new_environment = settings.environment not in (None, earlier.record.environment)
    if known and not specs and not is_new_environment and earlier.record.measure == "answers":
        stored = approve_checkers(earlier.folder, [], earlier.record.checker)
        specs = _checkers(stored, known, novel, has_database=bool(settings.database))
        shown = ", ".join(map(str, specs))
        progress.note(f"Checker: {shown}, after {earlier.folder.path}. --checker sets another.")
    past = _past(parent, earlier, tasks, known, settings.time_column)
    if past.test and not settings.time_column:
        progress.note(f"The held-out tasks of {earlier.folder.path} stay held out.")
    return Inheritance(
        settings=settings.model_copy(update=changes),
        specs=specs,
        past=past,
        follows=parent is not None and bool(known) and not novel,
        shows_working=shows_working,
        least_tokens=limit,
    )


def _checkers(
    earlier: list[Spec], known: set[str], novel: list[Task], *, has_database: bool
) -> list[Spec]:
    """The earlier run's for the kinds that it had, and for a new kind what fits its answers."""
    if not novel:
        return earlier
    kinds = {kind: [t for t in novel if t.kind == kind] for kind in {task.kind for task in novel}}
    is_sql = earlier == [Spec("sql")] and has_database  # Expected rows would look like JSON.
    new = [
        Spec("sql" if is_sql else choose_checker(kinds[kind])[0], kind=kind)
        for kind in sorted(kinds)
    ]
    if all(earlier == [Spec(spec.name)] for spec in new):
        return earlier
    kept = [replace(spec, kind=kind) for kind in sorted(known) for spec in specs_for(earlier, kind)]
    return kept + new


def _past(
    parent: Run | None,
    earlier: Run,
    tasks: list[Task],
    known: set[str],
    time_column: str | None,
) -> Past:
    taught: list[Task] = []
    validated: list[Task] = []
    held_out: list[Task] = []
    if parent is not None:
        taught = parent.source_tasks.train + parent.source_tasks.seen
        validated = parent.source_tasks.validation
        held_out = parent.source_tasks.test + parent.source_tasks.reserved
    held_out += earlier.source_tasks.test + earlier.source_tasks.reserved
    seen = keys_of(taught + validated, time_column)
    reserved = keys_of(held_out, time_column)
    if not known:  # The tasks may still be those of a more distant ancestor.
        return Past(seen, taught, reserved, [], without_overlap(overlap(tasks, reserved), seen))

    def kept(part: list[Task], unless: list[Task]) -> list[Task]:
        """A file's rows have a kind only once other files stand beside it."""
        return [replace(t, kind=t.kind or min(known)) for t in without_overlap(part, unless)]

    validation = kept(earlier.source_tasks.validation, unless=taught)
    test = kept(earlier.source_tasks.test, unless=seen)
    return Past(seen, taught, reserved, validation, test)
