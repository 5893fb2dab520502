"""Keeps the columns that nothing reads out of a run's store, and fetches them from the user's
files if a later run needs them."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from etude.checkers import trl
from etude.checkers.gym import GYM_FIELD
from etude.checkers.screen_action import TARGET_BOX
from etude.checkers.specs import Spec, is_users, parse_specs
from etude.config.common import EnvSettings
from etude.config.values import as_name
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.queries import QUERY_COLUMNS
from etude.core.task import GROUP, MADE, Task, column_key
from etude.core.user_code import IN_PYTHON, Passed, split_target
from etude.projects.project import CHANGE
from etude.runs.fingerprint import source_of
from etude.store.record import RunRecord
from etude.tasks.columns import TOOLS, Wanted
from etude.tasks.images import holds_image, name_of
from etude.tasks.readers.files import read_file
from etude.tasks.sources import Source, source_names
from etude.tasks.splitting import CONVERSATION_IDS

ALWAYS_READ = frozenset((GROUP, GYM_FIELD, *CONVERSATION_IDS, *TOOLS))
"""And every column whose name begins with `etude_`."""
_CASES = ("tests", "test_cases", "input_output", "stdin", "driver")
READ_BY_CHECKER = {
    "python-tests": (
        *("prompt", "entry_point"),
        *("test", "tests", "test_list", "test_imports", "test_setup_code"),
    ),
    "stdio": _CASES,
    "command": _CASES,
    "sql": ("database", "schema", "sql_context", "setup", *QUERY_COLUMNS),
    "judge": ("rubric",),
    "action": (TARGET_BOX,),
}
READ_BY_METHOD = {"parallelism": ("condition", "regime")}


@dataclass(frozen=True)
class Readers:
    """What looks at the fields of a run's tasks.

    Attributes:
        columns: What etude itself reads, beside the columns that made the task.
        own_code: The user's checkers, environment and method, which may read any column. Each is
            an object, or the name of one in a file.
    """

    columns: frozenset[str]
    own_code: tuple[Any, ...]

    @classmethod
    def of(
        cls,
        specs: Sequence[Spec],
        settings: EnvSettings,
        method: Callable[..., Any] | None = None,
    ) -> Self:
        scorer = getattr(settings, "scorer", None)
        others = [settings.environment, method]
        if isinstance(scorer, Passed):
            others.append(scorer)
        elif scorer and not scorer.startswith(IN_PYTHON):
            specs = [*specs, *parse_specs(scorer)]
        if split_target(name := getattr(settings, "method", None) or "")[0]:
            others.append(name)
        columns = {*ALWAYS_READ, *map(column_key, filter(None, [settings.time_column]))}
        columns.update(map(column_key, READ_BY_METHOD.get(name, ())))
        for spec in specs:
            columns.update(READ_BY_CHECKER.get(spec.name.partition(":")[0], ()))
        checkers = [spec.function or spec.name for spec in specs if is_users(spec.name)]
        return cls(frozenset(columns), (*checkers, *filter(None, others)))

    def narrowed(self, tasks: Sequence[Task]) -> list[Task]:
        """Without the columns that nothing reads."""
        return [replace(t, fields=self._read_cells(t)) if self._unread(t) else t for t in tasks]

    def facts(
        self,
        tasks: Iterable[Task],
        sources: Iterable[Source | None],
        earlier: RunRecord | None = None,
    ) -> dict[str, Any]:
        """For the record of a run that stores `tasks`. Some may come from the `earlier` run."""
        dropped = {name for task in tasks for name in self._unread(task)}
        files = [as_name(name) for source in sources for name in source_names(source)]
        if earlier is not None:
            dropped.update(earlier.dropped_columns)
            files += _files_of(earlier)
        return {"dropped_columns": sorted(dropped), "row_files": list(dict.fromkeys(files))}

    def restored(self, tasks: Sequence[Task], record: RunRecord, progress: Progress) -> list[Task]:
        """Tasks from the store of the run that has `record`, with their rows as they were, if the
        store lacks what may now be read. Tasks that were just read stay as they are."""
        dropped = record.dropped_columns
        needed = [name for name in dropped if self.own_code or column_key(name) in self.columns]
        are_text = bool(self.own_code) and not record.fields_stored
        stored = [task for task in tasks if task.layout is None and task.fields]
        if not (stored and (needed or are_text)):
            return list(tasks)

        rows = _rows_of(stored, record)
        lost = [task for task in stored if id(task) not in rows]
        if lost and are_text:
            raise InputError(
                f"The run stored values such as dates only as text, and {lost[0].origin} is no "
                "longer there. Give the tasks again, so that your code gets them as they were."
            )
        if lacking := [name for name in needed if any(name not in t.fields for t in lost)]:
            if read := [name for name in lacking if self._may_read(name)]:
                raise InputError(
                    f"The run did not store the column {read[0]!r}, which it never read, and "
                    f"{lost[0].origin} is no longer there. Give the tasks again."
                )
            progress.note(f"The run did not store the columns {str(lacking)[1:-1]}.")

        def with_row(task: Task) -> Task:
            row = rows.get(id(task), {})
            cells = {name: row[name] for name in row if self.own_code or name in needed}
            return replace(task, fields={**task.fields, **cells})

        return list(map(with_row, tasks))

    def finds_whole(self, record: RunRecord | None) -> bool:
        """Whether the values of tasks that were `restored` from that run are as in their rows."""
        return record is None or bool(self.own_code or record.fields_stored)

    def _unread(self, task: Task) -> list[str]:
        if self.own_code or task.layout is None:
            return []
        used = task.layout.used
        if MADE in task.fields:  # Checkers and tools rebuild its project from this.
            used = used | {CHANGE}
        return [
            name
            for name in task.fields
            if not (name in used or column_key(name) in self.columns or _is_own(name))
        ]

    def _read_cells(self, task: Task) -> dict[str, Any]:
        unread = set(self._unread(task))
        return {name: cell for name, cell in task.fields.items() if name not in unread}

    def _may_read(self, column: str) -> bool:
        """Whether etude does, or the user's code has its name or cannot be looked at."""
        if column_key(column) in self.columns:
            return True
        word = re.compile(rf"(?<!\w){re.escape(column)}(?!\w)")
        return any(text is None or word.search(text) for text in map(_text_of, self.own_code))


def _text_of(code: Any) -> str | None:
    if isinstance(code, Passed):
        return source_of(code.value)
    if not isinstance(code, str):
        return source_of(code)
    with suppress(OSError, UnicodeError):
        return Path(split_target(code.removeprefix(trl.PREFIX))[0]).read_text(encoding="utf-8")
    return None


def _files_of(record: RunRecord) -> list[str]:
    if record.row_files is not None:
        return list(record.row_files)
    return record.source_paths + (record.test.files if record.test else [])


def _rows_of(tasks: Sequence[Task], record: RunRecord) -> dict[int, dict[str, Any]]:
    """By the `id` of each task whose row still has its place in its file, and its stored cells."""
    waiting = defaultdict(list)
    for task in tasks:
        waiting[task.origin.rpartition(" ")[2]].append(task)
    wanted = Wanted(record.prompt_column, record.answer_column)
    found = {}
    for file in map(Path, _files_of(record)):
        with suppress(InputError, OSError):  # Its tasks then count as lost.
            table = read_file(file, wanted)
            for number, row in zip(table.numbers, table.rows, strict=True):
                for task in waiting.get(str(number), ()):
                    own = _with_images_named(row) if task.images else row
                    cells = [name for name in task.fields if name in row and not _is_own(name)]
                    if cells and all(_stored(own[n]) == _stored(task.fields[n]) for n in cells):
                        found[id(task)] = {n: cell for n, cell in own.items() if not _is_own(n)}
    return found


def _with_images_named(row: dict[str, Any]) -> dict[str, Any]:
    return {name: name_of(cell) if holds_image(cell) else cell for name, cell in row.items()}


def _is_own(column: str) -> bool:
    return column_key(column).startswith("etude_")


def _stored(cell: object) -> str:
    return json.dumps(cell, default=str, skipkeys=True)
