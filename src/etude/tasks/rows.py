"""From one row of a table to a task."""

import string
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from etude.core import calls
from etude.core.errors import InputError
from etude.core.images import Image
from etude.core.messages import Message, images_in
from etude.core.task import MADE, Task
from etude.core.task import column_key as key
from etude.core.text import spelled_list
from etude.core.thinking import without_thinking
from etude.tasks import call_rows, cells, chats, context, images, masks, options, region_answers
from etude.tasks.answer_objects import ObjectReader
from etude.tasks.columns import ALIASES, CLASS_NAMES, LISTS, SYSTEM, Wanted
from etude.tasks.foreign_rows import in_own_columns
from etude.tasks.layout import find_layout, joined
from etude.tasks.lists import NO_LABELS, Lists, meaning_of_lists
from etude.tasks.readers.raw import plain_line_ends
from etude.tasks.sql_answers import reference_columns, sql_answers, with_sql_columns
from etude.tasks.table import Table, is_blank

Row = dict[str, Any]


class RowReader:
    """
    Attributes:
        shown: The columns that prompts are built from.
        unused: The columns that only a checker may read.
        scheme: How answers name an option, if they are turned into letters.
        tools: The columns with a row's tools, if its answer is a call.
    """

    def __init__(
        self, table: Table, wanted: Wanted, *, checkers: tuple[str, ...], separator: str | None
    ) -> None:
        if wanted.version == 1:
            table = replace(table, shown={}, unsaved={})
        if table.has_returns:
            table = replace(table, rows=list(map(_with_plain_line_ends, table.rows)))
        table, wanted = in_own_columns(table, wanted)
        image_columns, wanted = images.with_images(table, wanted)
        self._images = images.ImageReader(table, opens=wanted.opens_images)
        table = replace(table, hidden=table.hidden.union(image_columns))
        names = table.names()
        if wanted.bare_prompts:
            wanted = wanted.for_columns(names)
        self._sql_columns = []
        if "sql" in checkers:
            wanted = with_sql_columns(table, wanted)
            self._sql_columns = reference_columns(table, wanted)
        self.table, self.wanted, self.checkers = table, wanted, checkers
        columns, layout = find_layout(table, wanted)
        self.tools: tuple[str, ...] = ()
        if wanted.shows_tools and wanted.version > 2:
            self.tools = call_rows.tool_columns(table, columns, checkers)
            is_guessed = not wanted.answer_column and key(columns.answer) in CLASS_NAMES
            if is_guessed and not self.tools:
                bare = replace(columns, answer=None)
                if tools := call_rows.tool_columns(table, bare, checkers):
                    self.tools, columns, layout = tools, bare, replace(layout, answer=None)
        if self.tools:
            beside = [name for name in names if key(name) in call_rows.OPTIONS]
            layout = replace(layout, used=layout.used.union(self.tools, beside))
        self._objects = ObjectReader(table, columns.answer_fields)
        self._lists = Lists.UNSETTLED
        if columns.answer and wanted.version > 1 and not self.tools:
            self._lists = meaning_of_lists(table, layout, checkers)
        layout = replace(
            layout,
            answer_is_set=self._lists is Lists.SETS,
            images=image_columns,
            used=layout.used.union(image_columns),
        )
        self.columns, self.layout = columns, layout
        for name, number in table.unsaved.items():
            if name in layout.used and key(name) != "id":
                raise table.unsaved_formula(number)

        asked = [columns.prompt] if columns.prompt else list(columns.template.values())
        self.shown = [*image_columns, *layout.context, *asked, *layout.options]
        self.unused = [name for name in names if name not in layout.used]
        self.scheme: str | None = None
        if layout.options and layout.answer and (not checkers or "choice" in checkers):
            self.scheme = options.answer_scheme(table, layout.options, layout.answer)

        roles = {columns.prompt, columns.answer, columns.reply, *layout.answer_fields}
        self._extra = {key(name): name for name in names if name not in roles}
        for name in () if wanted.bare_prompts else SYSTEM:
            if name in self._extra and self._extra[name] not in asked:
                self._extra.setdefault("system", self._extra[name])
        self._aliases = [self._extra[name] for name in ALIASES if name in self._extra]
        self._asked, self._separator = asked, separator
        self._template = list(string.Formatter().parse(wanted.prompt_template or ""))
        self._to_text = cells.as_text if wanted.bare_prompts else cells.as_indented
        # A checker gets every other field as it is stored, so that a number stays a number.
        self._answering = [name for name in layout.used if name not in self.shown]
        if "sql" in checkers:  # A query gives the stored number, and not the one that is shown.
            self._answering = [name for name in self._answering if name != columns.answer]

    @property
    def builds_prompts(self) -> bool:
        """Whether it is etude that chooses the prompt's columns, and not a template."""
        return not (self._template or self.wanted.bare_prompts)

    def rows(self) -> Iterator[tuple[int, Row]]:
        return zip(self.table.numbers, self.table.rows, strict=True)

    def has_prompt(self, number: int, row: Row) -> bool:
        if self.layout.images:
            return not all(cells.is_empty(row.get(name)) for name in self.layout.images)
        beside = self.layout.context if context.may_be_blank(self.layout.prompt) else ()
        return not all(is_blank(row.get(name)) for name in (*self._asked, *beside))

    def task(self, number: int, row: Row) -> Task:
        origin = self.table.origin(number)
        if isinstance(row.get(MADE), str):  # It is named from the file's own folder.
            row = row | {MADE: str((Path(self.table.source).parent / row[MADE]).absolute())}
        fields = self.table.as_shown(number, row, self._answering)
        row = (
            fields if self.wanted.bare_prompts else self.table.as_shown(number, fields, self.shown)
        )
        try:
            if self.tools and self.table.pads_objects:
                padded = filter(self.table.pads, self.layout.used)
                unpadded = {n: cells.as_json(row.get(n), drops_nulls=True) for n in padded}
                row, fields = row | unpadded, fields | unpadded
            unplaced = self._images_of(row)
            messages, answers = self._messages(row, unplaced), self._answers(row)
            context_turns = self._context_turns(row, messages)
            may_end_in_results = self.tools and self.wanted.needs_answer and messages
            if (context_turns or may_end_in_results) and not answers:
                messages = masks.until_last_learned(messages, context_turns)
            if self.tools:
                messages = list(calls.in_plain_turns(messages))
            if messages and messages[-1].role == "assistant":
                is_answer = masks.count_replies(messages) - 1 not in context_turns
                last = messages.pop()
                del messages[len(messages) - len(chats.working_in(messages)) :]
                if is_answer and not answers:
                    answers = self._closing_answer(last)
            if in_prompt := [t for t in context_turns if t < masks.count_replies(messages)]:
                fields = fields | {masks.FIELD: in_prompt}
            messages = joined(messages, row, self.layout)
            if unplaced:
                messages = images.shown_first(messages, unplaced)
            if self.wanted.opens_images and images_in(messages):
                fields = self._without_image_data(fields)
            if not (messages and messages[-1].key) and not self.wanted.needs_reply:
                raise ValueError(
                    "the prompt is empty. If this is a row of units or notes, remove it"
                )
            if (system := self._cell(row, "system")) and not any(
                m.role == "system" for m in messages
            ):
                messages.insert(0, Message.of("system", system))
            if self.tools:
                tools = call_rows.tools_of(row, self.tools)
                call_rows.require_described(answers, tools)
                messages = list(calls.with_tools(messages, tools))
                fields = fields | {calls.FIELD: tools}
            identity, kind = self._cell(row, "id"), self._cell(row, "kind")
        except (ValueError, RecursionError) as error:
            raise InputError(f"{origin}: {error}.") from None
        return Task(
            identity,
            tuple(messages),
            answers=tuple(dict.fromkeys(answers)),
            fields=fields,
            kind=kind,
            origin=origin,
            layout=self.layout,
        )

    def reply(self, number: int, row: Row) -> str:
        assert self.columns.reply is not None
        row = self.table.as_shown(number, row, [self.columns.reply])
        try:
            cell = row[self.columns.reply]
            if self.tools and (made := call_rows.calls_as_given(cell)):
                return made
            return cells.as_indented(chats.last_turn(cell))
        except KeyError:
            raise InputError(f"{self.table.origin(number)} has no reply.") from None
        except ValueError as error:
            raise InputError(f"{self.table.origin(number)}: {error}.") from None

    def _cell(self, row: Row, name: str) -> str:
        return cells.as_text(row.get(self._extra[name])) if name in self._extra else ""

    def _whole_prompt(self) -> str | None:
        """The column that holds it, if one does. A template of one column may name a chat."""
        is_one_field = len(self._template) == 1 and not self._template[0][0]
        if self._template and (self.wanted.bare_prompts or not is_one_field):
            return None
        return self._asked[0]

    def _without_image_data(self, fields: Row) -> Row:
        """The store keeps each image once."""
        kept = {n: self._images.with_digests(fields[n]) for n in self.layout.used if n in fields}
        return fields | kept | {n: images.name_of(fields.get(n)) for n in self.layout.images}

    def _images_of(self, row: Row) -> list[Image]:
        found = [i for name in self.layout.images for i in self._images.images(row.get(name))]
        if self.layout.images and self.wanted.opens_images and not found:
            raise ValueError(f"it has no image in {self.layout.images[0]!r}")
        return found

    def _messages(self, row: Row, unplaced: list[Image]) -> list[Message]:
        """A chat's parts that only stand for an image take theirs out of `unplaced`."""

        def image_of(source: Any) -> Image | None:
            if self.wanted.image_column and not self.layout.images:  # It is `none`.
                return None
            if source is not None:
                return self._images.image(source)
            if not unplaced:
                raise ValueError("its messages have more image parts than it has images")
            return unplaced.pop(0)

        if not (self._asked or self._template):  # Replies may be graded without their prompts.
            return []
        if (column := self._whole_prompt()) is not None:
            chat = chats.as_messages(row.get(column), self._to_text, image_of)
            return chats.with_question(chat) if self.wanted.version > 3 else chat
        text = ""
        for literal, field, _, _ in self._template:
            text += literal
            if field is not None:
                if (column := self.columns.template[field]) not in row:
                    raise ValueError(f"it has no {column!r}, which the prompt template needs")
                text += self._to_text(row[column])
        if self.wanted.bare_prompts:
            return [Message.of("user", text.strip())]
        return [Message.of("user", text.lstrip("\n").rstrip())]

    def _context_turns(self, row: Row, messages: Sequence[Message]) -> list[int]:
        if self.wanted.version == 1 or self.wanted.needs_reply or len(messages) < 2:
            return []
        return masks.context_turns(row[self._asked[0]], row)

    def _closing_answer(self, reply: Message) -> list[str]:
        if self.wanted.version == 1:
            return cells.as_answers(reply.text, several=False)
        return [] if reply.calls else cells.as_answers(without_thinking(reply.text), several=False)

    def _answers(self, row: Row) -> list[str]:
        if self.layout.answer_fields:
            return self._objects.answers(row)
        if self.tools:
            answer = call_rows.as_answer(row.get(self.columns.answer or ""))
            return cells.as_answers(without_thinking(answer), several=False)
        if "sql" in self.checkers and self.columns.answer:
            return sql_answers(row, [self.columns.answer, *self._sql_columns], self._separator)
        if self._has_regions:
            cell = row.get(self.columns.answer or "")
            return region_answers.as_answers(cell, keeps_masks=self.wanted.keeps_masks)
        value = cells.as_plain(chats.last_turn(row.get(self.columns.answer or "")))
        is_padded = self.wanted.version > 3 and self.table.pads(self.columns.answer or "")
        if is_padded and isinstance(value, dict | list):
            value = cells.as_json(value, drops_nulls=True)
        if self._lists in (Lists.SETS, Lists.SINGLE):
            return self._label_set(row, value)
        if self._lists is Lists.SEQUENCES:
            return cells.as_answers(spelled_list(value), several=False)
        if key(self.columns.answer) in LISTS:
            value, several = spelled_list(value), True
        elif self.scheme and (items := self._several_options(row, value)):
            return self._label_set(row, items)
        elif not isinstance(value, list | tuple) or "json" in self.checkers:
            several = False
        else:  # With no checker named, a list of texts is accepted answers; any other is JSON.
            several = bool(self.checkers) or all(isinstance(item, str) for item in value)
        answers = cells.as_answers(value, several=several, separator=self._separator)
        for column in self._aliases:
            answers += cells.as_answers(spelled_list(row.get(column)), several=True)
        return self._as_letters(row, answers)

    @cached_property
    def _has_regions(self) -> bool:
        is_named = {name.partition(":")[0] for name in self.checkers} == {"regions"}
        if not is_named and (self.checkers or not self.layout.images):
            return False
        column = self.table.cells(self.columns.answer or "")
        return any(map(region_answers.has_regions, column))

    def _several_options(self, row: Row, value: Any) -> list[Any] | None:
        """A list beside options names all the right ones, unless it is the text of one."""
        items = cells.as_list(value)
        if items and cells.as_text(value) not in options.options_of(row, self.layout.options).texts:
            return items
        return None

    def _label_set(self, row: Row, value: Any) -> list[str]:
        """One answer that names all the labels."""
        items = cells.as_list(value)
        labels = cells.as_answers(value if items is None else items, several=True)
        if not labels:
            return [] if items is None else [NO_LABELS]
        labels = self._as_letters(row, labels)
        return [("; " if any("," in label for label in labels) else ", ").join(labels)]

    def _as_letters(self, row: Row, answers: list[str]) -> list[str]:
        if self.scheme is None:
            return answers
        offered = options.options_of(row, self.layout.options)
        return [offered.as_answer(answer, self.scheme) for answer in answers]


def _with_plain_line_ends(row: Row) -> Row:
    return {name: cell and plain_line_ends(cell) for name, cell in row.items()}
