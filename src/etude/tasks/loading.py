"""Turns the rows of files and Python objects into tasks."""

import hashlib
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

from etude.core.calls import wants_no_call
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.task import CHECKER, Task, split_kind
from etude.core.task import column_key as key
from etude.core.text import count, excerpt
from etude.tasks import cells, extras, images, quality
from etude.tasks.answer_objects import likely_fields
from etude.tasks.columns import Wanted
from etude.tasks.rows import RowReader
from etude.tasks.sources import Source, kinds_of, read_tables
from etude.tasks.table import Table


@dataclass(frozen=True)
class Reading:
    """How to read rows."""

    wanted: Wanted = Wanted()  # noqa: RUF009
    answer_separator: str | None = None
    checkers: tuple[str, ...] = ()
    """The names of the checkers that the user chose, which settle what an answer means."""
    usual_split: str = "train"
    """Of a folder, or of a hub data set whose name gives none."""

    def reader(self, table: Table, kind: str) -> RowReader:
        """With the checkers that are named for `kind`, as in `kind=json`, or else with all."""
        named = list(map(split_kind, self.checkers))
        own = [name for of, name in named if of == kind] or [name for _, name in named]
        try:
            return RowReader(
                table, self.wanted, checkers=tuple(own), separator=self.answer_separator
            )
        except UnicodeError:
            raise InputError(
                f"{table.source} holds half a surrogate pair, which is no text."
            ) from None
        except RecursionError:
            raise InputError(f"{table.source} is nested too deeply.") from None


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
    reader = reading.reader(table, "")
    if reader.builds_prompts:
        extras.require_no_media(reader.table, reader.layout, reader.unused, reader.wanted)
    for note in [
        *reader.table.notes,
        f"{table.source}: prompts come from {_listed(reader.shown)}.",
    ]:
        progress.note(note)
    return table, [reader.task(*row) if reader.has_prompt(*row) else None for row in reader.rows()]


def load_tasks(source: Source, reading: Reading, progress: Progress) -> Loaded:
    """Every row, in order, repeats included."""
    if isinstance(source, list) and source and all(isinstance(row, Task) for row in source):
        return Loaded(_with_ids(source), [])
    tasks: list[Task] = []
    replies: list[str] = []
    tables = read_tables(source, reading.wanted, reading.usual_split)
    for table, kind in zip(tables, kinds_of(source) or [""], strict=True):
        reader = reading.reader(table, kind)
        for note in [*reader.table.notes, *_on_columns(reader)]:
            progress.note(note)
        found = [reader.task(*row) for row in reader.rows()]
        _require_meaning_kept(reader, found)
        for note in _on_structure(reader, found):
            progress.note(note)
        if reader.checkers in ((), ("number",)) and cells.uses_decimal_commas(
            [answer for task in found for answer in task.answers]
        ):
            progress.note(f"{table.source}: the answers are read as numbers with a decimal comma.")
            found = [
                replace(t, answers=tuple(map(cells.with_decimal_point, t.answers))) for t in found
            ]
        if any(len(task.answers) > 1 for task in found):
            progress.note(
                f"{table.source}: a row's several answers are alternatives. If all of them are "
                "wanted, give --checker set, or --checker json for a list in order."
            )
        is_named = any(split_kind(checker)[0] == kind for checker in reading.checkers)
        is_kind = len(tables) > 1 or is_named
        tasks += [replace(t, kind=t.kind or kind) for t in found] if is_kind else found
        if reader.columns.reply is not None:
            replies += [reader.reply(*row) for row in reader.rows()]
    return Loaded(_with_ids(tasks), replies)


def _require_meaning_kept(reader: RowReader, tasks: Sequence[Task]) -> None:
    """No model is shown the rows whose replies are graded, or have been."""
    wanted, table, unused = reader.wanted, reader.table, reader.unused
    if not reader.builds_prompts or wanted.needs_reply or "outcome" in map(key, unused):
        return
    extras.require_no_media(table, reader.layout, unused, wanted)
    if not wanted.replies:
        extras.require_whole_prompts(table, tasks, unused)
    if not (wanted.replies or wanted.answer_column) and wanted.needs_answer:
        quality.require_no_marks(table, reader.layout, unused)


def _on_columns(reader: RowReader) -> list[str]:
    """A note on what is read and what is not, unless that is plain."""
    layout, unused = reader.layout, reader.unused
    if CHECKER in unused or reader.wanted.needs_reply:
        unused = []
    if not (unused or layout.context or layout.options or layout.images):
        return []
    note = f"{reader.table.source}: prompts come from {_listed(reader.shown)}"
    answers = [layout.answer] if layout.answer else layout.answer_fields
    if answers:
        note += f" and answers from {_listed(answers)}"
    if reader.scheme in ("from 0", "from 1"):
        note += f", which counts the options {reader.scheme}"
    if unused:
        note += f". The model does not see {_listed(unused)}"
    more = []
    if answers and layout.prompt and "." not in answers[0]:  # Beside a path, objects are no sign.
        more = likely_fields(reader.table, layout.prompt, unused)[:10]
    if more:
        flags = " ".join(f"--answer-column {shlex.quote(name)}" for name in (*answers, *more))
        return [f"{note}. To make {_listed(more)} part of the answer, give {flags}."]
    if layout.images and not layout.prompt and reader.wanted.prompt_template != images.QUESTION:
        return [f"{note}."]
    return [f"{note}. --prompt-template builds the prompt in another way."]


def _on_structure(reader: RowReader, tasks: Sequence[Task]) -> list[str]:
    """A note on answers that etude has put together."""
    source, answers = reader.table.source, [task.answer for task in tasks if task.answer]
    if reader.layout.answer_fields and answers:
        return [f"{source}: each answer is an object, such as {excerpt(answers[0], 200)}."]
    if not reader.tools:
        return []
    note = f"{source}: the model is shown each row's tools, and calls them in JSON."
    if in_words := sum(map(wants_no_call, tasks)):
        note += f" On {count(in_words, 'row')} with an answer in words, it must make no call."
    return [note]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:10]))


def content_hash(task: Task) -> str:
    content = repr(
        ([(m.role, m.in_words() if m.calls else m.key) for m in task.messages], task.answers)
    )
    return hashlib.blake2b(content.encode(), digest_size=8).hexdigest()


def _with_ids(tasks: Sequence[Task]) -> list[Task]:
    """Keeps the given ids only if every row has one of its own."""
    if len({task.id for task in tasks} - {""}) == len(tasks):
        return list(tasks)
    return [replace(task, id=content_hash(task)) for task in tasks]
