"""A run, as the commands that read it, answer with it or learn from it see it."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from os import PathLike
from typing import Self, TypeVar

from etude.checkers.specs import Spec, is_users, parse_specs
from etude.config.base import Settings, validate
from etude.config.train import SETTINGS, TEXT_METHODS, LearnSettings
from etude.constraints import stored
from etude.constraints.text_formats import Labels
from etude.core.attempt import Group
from etude.core.commands import for_shell
from etude.core.errors import InputError
from etude.core.task import Task
from etude.evaluation.evaluator import PHASE
from etude.store.activity import VANISHED, Activity
from etude.store.exported import ExportFolder
from etude.store.record import ResultSummary, RunRecord, RunType
from etude.store.run import RESULT, STRATEGIES, RunFolder
from etude.store.search_folder import SearchFolder
from etude.tasks.prompting import without_system

S = TypeVar("S", bound=Settings)
NOT_PROBES = frozenset(RunType) - {RunType.PROBE}
NOUNS = {
    RunType.TRAIN: "a training run",
    RunType.EVAL: "an evaluation",
    RunType.REMEMBER: "a run of etude remember",
    RunType.EVOLVE: "a run of etude evolve",
    RunType.PROBE: "a probe",
    RunType.SERVED: "the feedback of a server",
}


class Status(Enum):
    RUNNING = "running"
    STOPPED = "stopped"
    FINISHED = "finished"
    """It has a result. That stays so while it goes further."""
    FAILED = "failed"
    """Only `progress_status` tells this from stopped."""


@dataclass(frozen=True)
class SourceTasks:
    """A run's tasks without its system prompt, for a new run to learn from.

    Attributes:
        seen: What the runs before it were trained on.
        reserved: What they held out.
    """

    train: list[Task]
    validation: list[Task]
    test: list[Task]
    seen: list[Task]
    reserved: list[Task]

    @property
    def own(self) -> list[Task]:
        return self.train + self.validation + self.test


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    record: RunRecord

    @classmethod
    def at(cls, folder: RunFolder) -> Self:
        """The one in that very folder. For a path that the user gave, see `open_run`."""
        return cls(folder, folder.record())

    @property
    def status(self) -> Status:
        if self.result is not None:
            return Status.FINISHED
        return Status.RUNNING if self.folder.is_locked() else Status.STOPPED

    @property
    def progress_status(self) -> Status:
        """What it is doing now, or how its last process ended, even if it had finished before."""
        activity = Activity.of(self.folder)
        if activity is not None:
            is_running = activity.process is not None or self.folder.is_locked()
            if is_running:
                return Status.RUNNING
            if Activity.of(self.folder) is not None:  # Or it has ended well just now.
                return Status.FAILED
        if (self.folder.path / RESULT).exists():
            return Status.FINISHED
        return Status.RUNNING if self.folder.is_locked() else Status.STOPPED

    @property
    def failure(self) -> str:
        """For the status `FAILED`."""
        activity = Activity.of(self.folder)
        return activity.error if activity and activity.error else VANISHED

    @property
    def result(self) -> ResultSummary | None:
        """Read anew each time. None until the run has finished."""
        return self.folder.summary()

    @property
    def resume_words(self) -> list[str]:
        """Between `etude` and the run's folder."""
        probe = [] if self.record.probe is None else [self.record.probe]
        return [self.record.made_by, *probe, "--resume", "--out"]

    @property
    def resume_command(self) -> str:
        return for_shell(["etude", *self.resume_words, str(self.folder.path)])

    @property
    def is_trained(self) -> bool:
        return self.record.run_type is RunType.TRAIN

    @property
    def needs_float32(self) -> bool:
        """Whether it was trained in that, so that bfloat16 would round what it learned away."""
        return self.is_trained and self.record.plan.get("dtype") == "float32"

    @property
    def is_export(self) -> bool:
        """Whether it is only a model and its way of answering, with no tasks and no attempts."""
        return isinstance(self.folder, ExportFolder)

    @property
    def is_text(self) -> bool:
        """Whether it learned plain text, and so has no tasks, labels or length of reply."""
        return self.record.method in TEXT_METHODS

    @property
    def is_team(self) -> bool:
        """Whether its result is several agents and a router, and not one model."""
        return (self.folder.model / "agent-1").is_dir()

    @property
    def checker(self) -> list[str]:
        """None if it was measured by something other than checked answers."""
        return list(self.record.checker) if self.record.measure == "answers" else []

    @property
    def labels(self) -> list[str]:
        """Those of its own tasks, and any more that its starting model had learned."""
        if self.record.labels and self.record.answer_format is not None:
            answer_format = stored.from_dict(self.record.answer_format)
            if isinstance(answer_format, Labels):
                return list(answer_format.labels)
        return self.record.labels

    @property
    def built_in(self) -> list[Spec]:
        """The checkers that need none of the user's files, which may be gone by now."""
        return parse_specs([name for name in self.checker if not is_users(name)])

    def settings(self, cls: type[S]) -> S:
        """`cls` is that of the command which made it. See `runs.approval` before acting on them."""
        return validate(cls, self.record.settings)

    @cached_property
    def training_settings(self) -> LearnSettings:
        return self.settings(SETTINGS[self.record.made_by])

    @property
    def examples(self) -> tuple[tuple[str, str], ...]:
        """Those that evolve chose."""
        if self.record.run_type is not RunType.EVOLVE:
            return ()
        found = (self.folder.result() or {}).get("examples", ())
        return tuple((question, reply) for question, reply in found)

    def tasks(self, *splits: str) -> list[Task]:
        with self.folder.database() as database:
            return [task for split in splits for task in database.tasks(split)]

    @cached_property
    def source_tasks(self) -> SourceTasks:
        """An evaluation's all count as training tasks."""

        def bare(split: str) -> list[Task]:
            return without_system(self.tasks(split), self.record.system)

        if not self.record.has_learned:
            return SourceTasks(train=bare("test"), validation=[], test=[], seen=[], reserved=[])
        return SourceTasks(
            train=bare("train"),
            validation=bare("validation"),
            test=bare("test"),
            seen=bare("seen"),
            reserved=bare("reserved"),
        )

    def seen(self) -> list[Task]:
        """What it learned from, or the run whose model it asks."""
        splits = ("train", "validation", "seen")
        tasks = self.tasks(*splits)
        if not self.is_trained and (asked := run_in_model(self.record.model)) is not None:
            tasks += asked.tasks(*splits)
        return tasks

    def held_out(self) -> list[Group]:
        """The attempts that it was last measured by."""
        phase = "after" if self.is_trained else PHASE
        with self.folder.database() as database:
            steps = database.counts(phase)
            return database.groups(phase, max(steps)) if steps and self.checker else []


def run_at(path: str | PathLike[str]) -> RunFolder | None:
    """The run that `path` is, or whose model it is. Of several strategies, the chosen one, and of
    a search the last. An exported model counts as one."""
    folder = RunFolder(path)
    if not folder.exists and (exported := ExportFolder(path)).exists:
        return exported
    if (search := SearchFolder(path)).exists:
        if not search.final.exists:
            raise InputError(f"{path} holds a search that has made no last run here.")
        return search.final
    if (folder.path / STRATEGIES).is_file():
        chosen = folder.read_file(STRATEGIES).get("chosen")
        if chosen not in [entry.name for entry in folder.path.iterdir()]:
            raise InputError(f"{folder.path / STRATEGIES} has chosen none of the runs beside it.")
        folder = RunFolder(folder.path / chosen)
    if not folder.exists and folder.path.name == "model":
        folder = RunFolder(folder.path.parent)
    return folder if folder.exists else None


def open_run(
    path: str | PathLike[str], *, expect: Collection[RunType] = (), needs: str = ""
) -> Run:
    """The run that `run_at` finds, finished or not.

    Args:
        path: As the user gave it.
        expect: The types that will do. By default any.
        needs: What the other types lack, for the error: "tasks to learn from".
    """
    run = _open(path, expect, needs)
    require_no_export(run)
    return run


def require_no_export(run: Run) -> None:
    if run.is_export:
        path = for_shell([str(run.folder.path)])
        raise InputError(
            f"{run.folder.path} is an exported model, and this needs a run. To make one of it: "
            f"etude eval TASKS --model {path}"
        )


def _open(path: str | PathLike[str], expect: Collection[RunType] = (), needs: str = "") -> Run:
    run = Run.at(run_at(path) or RunFolder(path))
    if expect and run.record.run_type not in expect:
        found = f"{run.folder.path} holds {NOUNS[run.record.run_type]}"
        if needs:
            raise InputError(f"{found}, and no {needs}.")
        wanted = " or ".join(noun for run_type, noun in NOUNS.items() if run_type in expect)
        raise InputError(f"{found}, and this needs {wanted}.")
    return run


def open_answering_run(path: str | PathLike[str]) -> Run:
    """A finished run as a way of answering: a model, and all that it is asked with."""
    run = _open(path, expect=NOT_PROBES, needs="way of answering")
    if run.record.has_learned:
        _require_finished(run)
    return run


def run_in_model(model: str) -> Run | None:
    """The way of answering that a `--model` names, if it names a run."""
    return open_answering_run(model) if model and run_at(model) else None


def trained_run_in(model: str) -> Run | None:
    """For a command that uses only the weights of a `--model`, and not its way of answering."""
    run = run_in_model(model)
    if run is not None and not run.is_trained:
        raise InputError(f"{model} has no weights of its own. Name its model.")
    return run


def open_trained_run(path: str | PathLike[str], *, needs_weights: bool = False) -> Run:
    """A finished training run. `needs_weights` refuses one whose result is not one model."""
    run = _open(path)
    if not run.is_trained:
        raise InputError(f"{run.folder.path} holds no trained model, and this needs one.")
    _require_finished(run)
    if needs_weights and run.is_team:
        raise InputError(
            f"{run.folder.path} holds several agents and a router, not one model. eval and predict "
            f"answer with them, and each agent's adapter is in {run.folder.model}."
        )
    return run


def _require_finished(run: Run) -> None:
    status = run.status
    if status is Status.FINISHED and (not run.is_trained or run.folder.model.is_dir()):
        return
    if status is Status.FINISHED:
        raise InputError(
            f"The model of {run.folder.path} is gone. A search keeps only its best trials' models."
        )
    lack = ", so it has no model yet" if run.is_trained else ""
    advice = f"Finish it with: {run.resume_command}"
    if status is Status.RUNNING:
        advice = "Another process is running it."
    raise InputError(f"{run.folder.path} has not finished{lack}. {advice}")
