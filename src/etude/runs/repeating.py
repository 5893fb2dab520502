"""The command that makes a run again."""

from typing import Any

from etude.config.commands import COMMANDS
from etude.config.secrecy import without_secrets
from etude.config.words import as_flags
from etude.core.commands import for_shell
from etude.core.user_code import IN_PYTHON
from etude.store.record import RunRecord, RunType

EMPTIED_BY_NONE = ("before", "cases", "tools")


def repeating_command(record: RunRecord) -> str | None:
    """None if it was given rows or functions in Python, which no command line can name."""
    if record.run_type is RunType.SERVED:
        return None
    settings = _given(record)
    if record.test is not None:
        settings["test"] = record.test.files or IN_PYTHON
    if record.read_for or record.given is None:
        settings["checker"] = record.checker if record.measure == "answers" else []
    sources = [record.probe] if record.probe else record.tasks.files
    words = [*sources, *as_flags(without_secrets(settings))]
    if record.has_own_rows or any(IN_PYTHON in word for word in words):
        return None
    return for_shell(["etude", record.made_by, *words])


def _given(record: RunRecord) -> dict[str, Any]:
    """Of a run that does not say what was given: all that differs from the defaults."""
    stored = record.settings | record.asked
    if record.given is not None:
        given = {name: stored[name] for name in ("model", *record.given) if name in stored}
        return given | {name: "none" for name in EMPTIED_BY_NONE if given.get(name) in ("", [])}
    fields = COMMANDS[record.made_by].model_fields
    return {
        name: value
        for name, value in stored.items()
        if name in fields and value != fields[name].default and value not in ("", [], {})
    }
