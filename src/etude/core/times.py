"""When a task takes place. Nothing from then on may be seen while it is attempted."""

import re
from datetime import UTC, datetime

from etude.core.errors import InputError
from etude.core.task import Task, column_key
from etude.core.text import excerpt


def time_of(task: Task | None, column: str | None) -> datetime | None:
    """In UTC, with no zone. None if the task states no time, as a served one does not."""
    if task is None or column is None:
        return None
    cells = (value for name, value in task.fields.items() if column_key(name) == column_key(column))
    if (cell := next(cells, None)) is None or not (text := str(cell).strip()):
        return None
    spelled = text[:10].replace("/", "-") + text[10:]
    if match := re.fullmatch(r"(\d{4})(?:-(\d\d))?", spelled):  # A year or a month: its start.
        spelled = f"{match[1]}-{match[2] or '01'}-01"
    try:
        time = datetime.fromisoformat(spelled)
    except ValueError:
        raise InputError(
            f"{task.origin}: {excerpt(text)} is no date like 2024-03-01 or 2024-03-01 09:30. In "
            "other spellings, day and month can be confused."
        ) from None
    return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time


def require_time(task: Task, column: str) -> datetime:
    if (time := time_of(task, column)) is None:
        raise InputError(f"{task.origin} has no time in the column {column!r}.")
    return time


def now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)
