"""What a run put before each of its questions, read from its stored tasks."""

from dataclasses import replace
from typing import Any

from etude.core.errors import InputError
from etude.core.messages import Message, as_dicts
from etude.runs.run import Run
from etude.store.exported import FILE, ExportFolder, StoredPrompt
from etude.tasks.shared_prompt import Chat, SharedPrompt

SAMPLE = 1000
"""If the first so many tasks share nothing, the rest are not read."""


def shared_prompt(run: Run, system: str | None) -> SharedPrompt:
    """`system` is the one to ask with now, which is the run's unless the user gave another."""
    recorded = run.record.system
    if run.is_text:
        return SharedPrompt(system)
    if isinstance(run.folder, ExportFolder):
        return replace(_of_export(run.folder), system=system)
    with run.folder.database() as database:
        split = "train" if database.tasks("train", limit=1) else "test"
        found = SharedPrompt.of(database.tasks(split, limit=SAMPLE), recorded)
        if found.start or found.start_by_kind or found.tools:
            found = SharedPrompt.of(database.tasks(split), recorded)
    return replace(found, system=system)


def as_stored(prompt: SharedPrompt) -> StoredPrompt:
    return StoredPrompt(
        start=as_dicts(prompt.start),
        start_by_kind={kind: as_dicts(chat) for kind, chat in prompt.start_by_kind.items()},
        tools=list(prompt.tools),
    )


def _of_export(folder: ExportFolder) -> SharedPrompt:
    def chat(turns: list[dict[str, Any]]) -> Chat:
        return tuple(map(Message.from_dict, turns))

    stored = folder.content().prompt
    try:
        by_kind = {kind: chat(turns) for kind, turns in stored.start_by_kind.items()}
        return SharedPrompt(None, chat(stored.start), by_kind, stored.tools)
    except (LookupError, TypeError, ValueError):
        raise InputError(f"{folder.path / FILE} is damaged: its prompt is not valid.") from None
