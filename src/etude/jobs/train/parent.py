"""What a new run takes over from an earlier one, whose model or whose attempts it starts from."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from etude.checkers.abstaining import stating
from etude.checkers.choosing import choose_checker
from etude.checkers.specs import Spec, specs_for
from etude.config.train import LearnSettings, TrainSettings
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.task import Task
from etude.jobs.dataset import SPLITS
from etude.runs.approval import approve_checkers
from etude.runs.trained import Trained, run_at
from etude.store.run import RunFolder
from etude.tasks.partition import Past
from etude.tasks.prompting import label_instruction, without_system
from etude.tasks.sources import Source, source_names
from etude.tasks.splitting import keys_of, overlap, without_overlap

ASKING = ("chat_template_kwargs", "list_labels")
COLUMNS = ("prompt_column", "answer_column", "prompt_template", "answer_separator")


@dataclass(frozen=True)
class Earlier:
    """A run's tasks, without its system prompt. An evaluation's all count as training tasks."""

    folder: RunFolder
    record: dict[str, Any]
    train: list[Task]
    validation: list[Task] = field(default_factory=list)
    test: list[Task] = field(default_factory=list)
    seen: list[Task] = field(default_factory=list)
    reserved: list[Task] = field(default_factory=list)

    @classmethod
    def of(cls, folder: RunFolder) -> "Earlier":
        record = folder.read()
        if "probe" in record:
            raise InputError(f"{folder.path} holds a probe, and no tasks to learn from.")
        splits = SPLITS if record["kind"] == "train" or "command" in record else ("test",)
        with folder.database() as database:
            parts = [without_system(database.tasks(split), record["system"]) for split in splits]
        return cls(folder, record, *parts)

    @property
    def tasks(self) -> list[Task]:
        return self.train + self.validation + self.test

    @property
    def paths(self) -> list[str]:
        """Of the files that its tasks came from, at any remove."""
        return list(self.record.get("paths", self.record["tasks"]["files"]))

    def settings_for(self, paths: Sequence[str]) -> dict[str, Any]:
        """Its way of asking and, for the same files, of reading them."""
        is_same = paths == self.paths or set(paths) & set(self.paths)
        taken = {name: self.record["settings"][name] for name in ASKING + COLUMNS * bool(is_same)}
        return taken | {"system": stating(self.record["system"], None)}


@dataclass(frozen=True)
class Inheritance:
    settings: LearnSettings
    specs: list[Spec]
    past: Past
    record: dict[str, Any]
    """`follows`: the starting model has learned these tasks. `shows_working`: it was taught
    replies that are more than the answer. `least_tokens`: a floor for the default --max-tokens."""


def run_among(source: Source | None) -> Earlier | None:
    names = source_names(source)
    if not (runs := [folder for folder in map(RunFolder, names) if folder.exists]):
        return None
    if len(names) > 1:
        raise InputError(f"{runs[0].path} is a run. Give one run, and no files beside it.")
    return Earlier.of(runs[0])


def parent_of(model: str) -> Earlier | None:
    return Earlier.of(Trained.open(model, needs_weights=True).folder) if run_at(model) else None


def inherit(
    parent: Earlier | None,
    run: Earlier | None,
    tasks: list[Task],
    settings: LearnSettings,
    specs: list[Spec],
    progress: Progress,
) -> Inheritance:
    """`parent` trained the starting model, and `run` is the source of the tasks."""
    if (earlier := run or parent) is None:
        return Inheritance(settings, specs, Past(), {"follows": False, "least_tokens": 0})
    known = {task.kind for task in overlap(tasks, earlier.tasks)}
    novel = [task for task in tasks if task.kind not in known]
    shows_working = bool(parent and parent.record.get("shows_working"))
    limit = earlier.record["settings"]["max_tokens"] if known or shows_working else 0

    changes: dict[str, Any] = {}
    if isinstance(settings, TrainSettings):
        if settings.max_tokens is None and not novel:
            changes["max_tokens"] = max(limit, settings.min_tokens)
        elif (settings.max_tokens or limit) < limit:
            progress.warn(
                f"--max-tokens is below the {limit:,} of {earlier.folder.path}. Replies that are "
                "cut off score nothing, which can undo what was learned there."
            )
    if novel and settings.system and (labels := earlier.record["labels"]):
        changes["system"] = settings.system.removesuffix(label_instruction(labels)).strip() or None
    if known and not specs and earlier.record.get("measure", "answers") == "answers":
        stored = approve_checkers(earlier.folder, [], earlier.record["checker"])
        specs = _checkers(stored, known, novel)
        shown = ", ".join(map(str, specs))
        progress.note(f"Checker: {shown}, after {earlier.folder.path}. --checker sets another.")
    record = {
        "follows": bool(parent and known),
        "shows_working": shows_working,
        "least_tokens": limit,
    }
    past = _past(parent, earlier, tasks, known, settings.time_column)
    if past.test and not settings.time_column:
        progress.note(f"The held-out tasks of {earlier.folder.path} stay held out.")
    return Inheritance(settings.model_copy(update=changes), specs, past, record)


def _checkers(earlier: list[Spec], known: set[str], novel: list[Task]) -> list[Spec]:
    """The earlier run's for the kinds that it had, and for a new kind what fits its answers."""
    if not novel:
        return earlier
    kept = [replace(spec, kind=kind) for kind in sorted(known) for spec in specs_for(earlier, kind)]
    kinds = {kind: [t for t in novel if t.kind == kind] for kind in {task.kind for task in novel}}
    return kept + [Spec(choose_checker(kinds[kind])[0], kind=kind) for kind in sorted(kinds)]


def _past(
    parent: Earlier | None,
    earlier: Earlier,
    tasks: list[Task],
    known: set[str],
    time_column: str | None,
) -> Past:
    taught = [*parent.train, *parent.seen] if parent else []
    seen = keys_of([*taught, *parent.validation] if parent else [], time_column)
    held_out = [task for run in (parent, earlier) if run for task in run.test + run.reserved]
    reserved = keys_of(held_out, time_column)
    if not known:  # The tasks may still be those of a more distant ancestor.
        return Past(seen, taught, reserved, [], without_overlap(overlap(tasks, reserved), seen))

    def kept(part: list[Task], unless: list[Task]) -> list[Task]:
        """A file's rows have a kind only once other files stand beside it."""
        return [replace(t, kind=t.kind or min(known)) for t in without_overlap(part, unless)]

    return Past(seen, taught, reserved, kept(earlier.validation, taught), kept(earlier.test, seen))
