"""What a new run takes over from an earlier one, whose model or whose attempts it starts from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from etude.api.preparation import Past
from etude.api.trained import Trained, run_at
from etude.checkers.abstaining import stating
from etude.core.errors import InputError
from etude.core.task import Task
from etude.store.run import RunFolder
from etude.tasks import splitting
from etude.tasks.prompting import without_system
from etude.tasks.sources import Source, source_names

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
    """The prompts that its own ancestors were trained on."""

    @classmethod
    def of(cls, folder: RunFolder) -> "Earlier":
        record = folder.read()
        splits = ("train", "validation", "test", "seen") if record["kind"] == "train" else ("test",)
        with folder.database() as database:
            parts = [without_system(database.tasks(split), record["system"]) for split in splits]
        return cls(folder, record, *parts)

    @property
    def tasks(self) -> list[Task]:
        """None if it learned plain text."""
        is_text = self.record["settings"].get("method") == "text"
        return [] if is_text else self.train + self.validation + self.test

    def shares_tasks(self, tasks: Sequence[Task]) -> bool:
        return len(splitting.without_overlap(tasks, self.tasks)) < len(tasks)

    def settings_for(self, source: Source | None) -> dict[str, Any]:
        """Its way of asking and, for the same files, of reading them."""
        same = source is None or source_names(source) == self.record["tasks"]["files"]
        names = ("chat_template_kwargs", "list_labels", *(COLUMNS if same else ()))
        taken = {name: self.record["settings"][name] for name in names}
        return taken | {"system": stating(self.record["system"], None)}


def run_among(source: Source | None) -> Earlier | None:
    names = source_names(source)
    if not (runs := [folder for folder in map(RunFolder, names) if folder.exists]):
        return None
    if len(names) > 1:
        raise InputError(f"{runs[0].path} is a run. Give one run, and no files beside it.")
    return Earlier.of(runs[0])


def parent_of(model: str) -> Earlier | None:
    return Earlier.of(Trained.open(model, needs_weights=True).folder) if run_at(model) else None


def past_of(parent: Earlier | None, lead: Earlier | None) -> Past:
    """`parent` trained the starting model, and `lead` is the run whose split is kept."""
    taught = [*parent.train, *parent.seen] if parent and parent.tasks else []
    seen = splitting.keys_of([*parent.seen, *taught, *parent.validation] if parent else [])
    return Past(
        seen=seen,
        taught=taught,
        reserved=[task for run in (parent, lead) if run and run.tasks for task in run.test],
        validation=splitting.without_overlap(lead.validation, taught) if lead else [],
        test=splitting.without_overlap(lead.test, seen) if lead else [],
    )
