"""Turns the rows of files and Python objects into tasks."""

import hashlib
import string
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from etude.core.errors import InputError
from etude.core.messages import Message
from etude.core.progress import Progress
from etude.core.task import CHECKER, GROUP, MADE, Task, split_kind
from etude.core.task import column_key as key
from etude.core.text import spelled_list
from etude.tasks import cells
from etude.tasks.columns import ALIASES, LISTS, Columns, Wanted, find_columns
from etude.tasks.sources import Source, kinds_of, read_tables
from etude.tasks.table import Table, is_blank


@dataclass(frozen=True)
class Reading:
    """How to read rows."""

    wanted: Wanted = Wanted()  # noqa: RUF009
    answer_separator: str | None = None
    checkers: tuple[str, ...] = ()
    """The names of the checkers that the user chose, which settle what an answer means."""
    usual_split: str = "train"
    """Of a hub data set, where its name gives none."""

    def for_table(self, table: Table, kind: str) -> "Reading":
        """With the checkers that are named for `kind`, as in `kind=json`, or else with all."""
        named = list(map(split_kind, self.checkers))
        own = [name for of, name in named if of == kind] or [name for _, name in named]
        return replace(self, wanted=self.wanted.for_columns(table.names()), checkers=tuple(own))


@dataclass(frozen=True)
class Loaded:
    tasks: list[Task]
    replies: list[str]
    """One for each task, if the rows have replies."""


def load_prompts(
    source: Source, reading: Reading, progress: Progress
) -> tuple[Table, list[Task | None]]:
    """For rows that are to be answered. A row with no prompt gives None."""
    table, *more = read_tables(source, reading.wanted, reading.usual_split)
    if more:
        raise InputError("Give one file at a time.")
    reading = reading.for_table(table, "")
    columns = find_columns(table.names(), reading.wanted, table.source)
    reader = _RowReader(table, table.names(), columns, reading)
    shown = [columns.prompt or ""] if not columns.template else columns.template.values()
    for note in [*table.notes, f"{table.source}: prompts come from {', '.join(map(repr, shown))}."]:
        progress.note(note)
    return table, [
        None if all(is_blank(row.get(name)) for name in shown) else reader.task(number, row)
        for number, row in zip(table.numbers, table.rows, strict=True)
    ]


def load_tasks(source: Source, reading: Reading, progress: Progress) -> Loaded:
    """Every row, in order, repeats included."""
    if isinstance(source, list) and source and all(isinstance(row, Task) for row in source):
        return Loaded(_with_ids(source), [])
    tasks: list[Task] = []
    replies: list[str] = []
    tables, shared = read_tables(source, reading.wanted, reading.usual_split), reading
    for table, kind in zip(tables, kinds_of(source) or [""], strict=True):
        names, reading = table.names(), shared.for_table(table, kind)
        is_named = any(split_kind(checker)[0] == kind for checker in shared.checkers)
        columns = find_columns(names, reading.wanted, table.source)
        for note in [*table.notes, *_unused(table, names, columns, reading)]:
            progress.note(note)
        reader = _RowReader(table, names, columns, reading)
        found = [reader.task(n, row) for n, row in zip(table.numbers, table.rows, strict=True)]
        if reading.checkers in ((), ("number",)) and cells.uses_decimal_commas(
            [answer for task in found for answer in task.answers]
        ):
            progress.note(f"{table.source}: the answers are read as numbers with a decimal comma.")
            found = [
                replace(t, answers=tuple(map(cells.with_decimal_point, t.answers))) for t in found
            ]
        if any(len(task.answers) > 1 for task in found):
            progress.note(
                f"{table.source}: where a row has a list of answers, any one of them is right. "
                "If the list itself is the answer, use --checker json."
            )
        is_kind = len(tables) > 1 or is_named
        tasks += [replace(t, kind=t.kind or kind) for t in found] if is_kind else found
        if columns.reply is not None:
            replies += [
                reader.reply(n, row) for n, row in zip(table.numbers, table.rows, strict=True)
            ]
    return Loaded(_with_ids(tasks), replies)


def _unused(table: Table, names: list[str], columns: Columns, reading: Reading) -> list[str]:
    used = {columns.prompt, columns.answer, *columns.template.values()}
    unused = [
        n
        for n in names
        if n not in used
        and key(n) not in ("id", "kind", "system", "gym", GROUP, *ALIASES)
        and key(n) not in map(key, reading.wanted.replies)
    ]
    if not unused or CHECKER in names or reading.wanted.needs_reply:
        return []
    answers = f" and answers from {columns.answer!r}" if columns.answer else ""
    return [
        f"{table.source}: prompts come from {columns.prompt or 'the template'!r}{answers}. "
        f"The model does not see {', '.join(map(repr, unused[:10]))}. "
        "--prompt-template can add columns to the prompt."
    ]


class _RowReader:
    def __init__(self, table: Table, names: list[str], columns: Columns, reading: Reading) -> None:
        self._table, self._columns, self._reading = table, columns, reading
        used = {columns.prompt, columns.answer, columns.reply}
        self._extra = {key(name): name for name in names if name not in used}
        self._aliases = [self._extra[name] for name in ALIASES if name in self._extra]
        self._template = list(string.Formatter().parse(reading.wanted.prompt_template or ""))
        self._is_list_column = key(columns.answer) in LISTS

    def task(self, number: int, row: dict[str, Any]) -> Task:
        origin = self._table.origin(number)
        if isinstance(row.get(MADE), str):  # It is named from the file's own folder.
            row = row | {MADE: str((Path(self._table.source).parent / row[MADE]).absolute())}
        try:
            messages, answers = self._messages(row), self._answers(row)
            if messages and messages[-1].role == "assistant":
                last = messages.pop().text
                del messages[len(messages) - len(cells.working_in(messages)) :]
                answers = answers or cells.as_answers(last, several=False)
            if not (messages and messages[-1].text) and not self._reading.wanted.needs_reply:
                raise ValueError(
                    "the prompt is empty. If this is a row of units or notes, remove it"
                )
            if (system := self._cell(row, "system")) and not any(
                m.role == "system" for m in messages
            ):
                messages.insert(0, Message.of("system", system))
            identity, kind = self._cell(row, "id"), self._cell(row, "kind")
        except (ValueError, RecursionError) as error:
            raise InputError(f"{origin}: {error}.") from None
        return Task(identity, tuple(messages), tuple(dict.fromkeys(answers)), row, kind, origin)

    def reply(self, number: int, row: dict[str, Any]) -> str:
        assert self._columns.reply is not None
        try:
            return cells.as_text(cells.last_turn(row[self._columns.reply]))
        except KeyError:
            raise InputError(f"{self._table.origin(number)} has no reply.") from None
        except ValueError as error:
            raise InputError(f"{self._table.origin(number)}: {error}.") from None

    def _cell(self, row: dict[str, Any], name: str) -> str:
        return cells.as_text(row.get(self._extra[name])) if name in self._extra else ""

    def _messages(self, row: dict[str, Any]) -> list[Message]:
        if not self._template:
            return cells.as_messages(row.get(self._columns.prompt or ""))
        text = ""
        for literal, field, _, _ in self._template:
            text += literal
            if field is not None:
                if (column := self._columns.template[field]) not in row:
                    raise ValueError(f"it has no {column!r}, which the prompt template needs")
                text += cells.as_text(row[column])
        return [Message.of("user", text.strip())]

    def _answers(self, row: dict[str, Any]) -> list[str]:
        value = cells.last_turn(row.get(self._columns.answer or ""))
        checkers = self._reading.checkers
        if self._is_list_column:
            value, several = spelled_list(value), True
        elif not isinstance(value, list | tuple) or "json" in checkers:
            several = False
        else:  # With no checker named, a list of texts is accepted answers; any other is JSON.
            several = bool(checkers) or all(isinstance(item, str) for item in value)
        answers = cells.as_answers(value, several=several, separator=self._reading.answer_separator)
        for column in self._aliases:
            answers += cells.as_answers(spelled_list(row.get(column)), several=True)
        return answers


def content_hash(task: Task) -> str:
    content = repr(
        ([(m.role, m.in_words() if m.calls else m.text) for m in task.messages], task.answers)
    )
    return hashlib.blake2b(content.encode(), digest_size=8).hexdigest()


def _with_ids(tasks: Sequence[Task]) -> list[Task]:
    """Keeps the given ids only if every row has one of its own."""
    if len({task.id for task in tasks} - {""}) == len(tasks):
        return list(tasks)
    return [Task(content_hash(t), t.messages, t.answers, t.fields, t.kind, t.origin) for t in tasks]
