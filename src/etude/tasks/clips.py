"""Reads the clips of a stream: a file of `make memory`, or any rows with a text."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from pydantic import TypeAdapter, ValidationError

from etude.core.clips import FORMAT, VERSION, Clip
from etude.core.errors import InputError
from etude.core.paths import as_path
from etude.core.progress import Progress
from etude.core.task import Task, column_key
from etude.core.times import require_time
from etude.tasks.columns import Wanted
from etude.tasks.loading import Reading, load_tasks
from etude.tasks.readers.files import read_file

TIMES = ("time", "timestamp", "datetime", "date")
TEXT = Wanted(usual_prompt="text", needs_answer=False, shows_tools=False)
_CLIP = TypeAdapter(Clip)


def time_column_in(names: Iterable[str]) -> str | None:
    keys = set(map(column_key, names))
    return next((name for name in TIMES if name in keys), None)


def read_clips(file: str, *, needs_times: bool) -> list[Clip]:
    """In order of time, if they have any."""
    table = read_file(as_path(file), TEXT)
    if FORMAT in table.names():
        rows = zip(table.numbers, table.rows, strict=True)
        clips = [_noted(row, table.origin(number)) for number, row in rows]
    else:
        column = time_column_in(table.names())
        tasks = load_tasks(file, Reading(TEXT), Progress()).tasks
        clips = [_plain(task, column) for task in tasks]
    if not clips:
        raise InputError(f"{file} holds no clips.")
    timed = sum(clip.time is not None for clip in clips)
    if timed < len(clips) and (timed or needs_times):
        raise InputError(f"Each clip of {file} needs a date, in a column named time.")
    return sorted(clips, key=lambda clip: clip.time or datetime.min)


def _plain(task: Task, time_column: str | None) -> Clip:
    if task.images:
        raise InputError(f"{task.origin} has an image. Describe those with etude make memory.")
    return Clip(require_time(task, time_column) if time_column else None, task.prompt)


def _noted(row: dict[str, Any], origin: str) -> Clip:
    if row.get(FORMAT) != VERSION:
        raise InputError(f"{origin} is not in version {VERSION} of its format. Upgrade etude.")
    time = (
        require_time(Task("", (), fields=row, origin=origin), "time") if row.get("time") else None
    )
    try:
        return _CLIP.validate_python(row | {"time": time})
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{origin}: {fault['loc'][0]}: {fault['msg'].lower()}.") from None
