"""What a run put before each of its questions, read from its stored tasks."""

from dataclasses import replace

from etude.runs.run import Run
from etude.tasks.shared_prompt import SharedPrompt

SAMPLE = 1000
"""If the first so many tasks share nothing, the rest are not read."""


def shared_prompt(run: Run, system: str | None) -> SharedPrompt:
    """`system` is the one to ask with now, which is the run's unless the user gave another."""
    recorded = run.record.system
    if run.is_text:
        return SharedPrompt(system)
    with run.folder.database() as database:
        split = "train" if database.tasks("train", limit=1) else "test"
        found = SharedPrompt.of(database.tasks(split, limit=SAMPLE), recorded)
        if found.start or found.start_by_kind or found.tools:
            found = SharedPrompt.of(database.tasks(split), recorded)
    return replace(found, system=system)
