"""Settles what each column of a table is for, from its name and its cells."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from etude.core.errors import InputError
from etude.core.messages import Message
from etude.core.task import GROUP, Layout
from etude.core.task import column_key as key
from etude.tasks import chats, columns, context, masks, options, quality
from etude.tasks.columns import Columns, Wanted, find_columns
from etude.tasks.table import Table

OPTIONAL = ("id", "kind", "system", "gym", GROUP, *columns.ALIASES, *masks.COLUMNS)
"""Columns that are read under these names, if a file has them."""


def find_layout(table: Table, wanted: Wanted) -> tuple[Columns, Layout]:
    names = table.names()
    named = set(map(key, (*wanted.named(), *wanted.replies)))
    free = [name for name in names if key(name) not in named]
    listed = () if wanted.bare_prompts else options.option_columns(free)
    marks = quality.find_marks(table, names, wanted) if wanted.demonstrations else ()
    found = _find_columns(table, wanted, listed, marks)

    fields = tuple(found.answer_fields.values())
    used = {found.prompt, found.answer, found.reply, *found.template.values(), *fields, *marks}
    known = {*OPTIONAL, *map(key, wanted.replies), *wanted.reasoning}
    used |= {name for name in names if key(name) in known}
    used |= {name for name in names if key(name) in columns.SYSTEM and not wanted.bare_prompts}
    layout = Layout(found.prompt, found.answer, quality=marks, answer_fields=fields)
    if found.prompt and not wanted.bare_prompts:
        if listed and not options.are_options(table, listed, found.prompt, found.answer):
            listed = ()
        free = [name for name in names if name not in used and name not in listed]
        has_answers = bool(found.answer or found.reply or fields)
        around = context.find_context(table, free, found.prompt, wanted, has_answers=has_answers)
        layout = _as_trained(table, replace(layout, context=around, options=listed), wanted)
    used |= {*layout.context, *layout.options}
    return found, replace(layout, used=frozenset(filter(None, used)))


def _find_columns(
    table: Table, wanted: Wanted, listed: Sequence[str], marks: Sequence[str]
) -> Columns:
    names = table.names()
    keys = {key(name) for name in names}
    last_prompts = (
        cell for name, cell in table.rows[0].items() if key(name) == key(wanted.last_prompt)
    )
    if not (wanted.bare_prompts or any(map(chats.as_chat, last_prompts))):
        named = set(map(key, wanted.named()))
        last = context.prompt_among([name for name in names if key(name) not in named])
        wanted = replace(wanted, last_prompt=last or wanted.last_prompt)
    more_answers: Sequence[tuple[str, ...]] = ()
    if listed:
        more_answers = columns.OPTION_KEYS
    elif wanted.version > 1 and keys.isdisjoint((*columns.CHATS, *map(key, wanted.replies))):
        more_answers = columns.LABEL_LISTS
    return find_columns(
        names, wanted, table.source, taken=(*listed, *marks), more_answers=more_answers
    )


def _as_trained(table: Table, layout: Layout, wanted: Wanted) -> Layout:
    """A file with the prompt column of the run that is asked needs the run's other columns too."""
    if not wanted.trained_with or key(layout.prompt) != key(wanted.usual_prompt):
        return layout
    spelled = {key(name): name for name in table.names()}
    listed = options.option_columns(wanted.trained_with)
    needed = [name for name in wanted.trained_with if name not in listed]
    if listed and not layout.options:
        found = options.option_columns(table.names())
        layout = replace(layout, options=found)
    lacking = [name for name in needed if key(name) not in spelled]
    if lacking := lacking + ([] if layout.options else list(listed)):
        raise InputError(
            f"{table.source} has no column {lacking[0]!r}, which the run's prompts were built "
            f"with. Add it, or ask without it: --prompt-template '{{{layout.prompt}}}'."
        )
    joined = {*layout.context, *(spelled[key(name)] for name in needed)} - {layout.answer}
    return replace(layout, context=context.in_order([name for name in joined if name]))


def joined(messages: Sequence[Message], row: Mapping[str, Any], layout: Layout) -> list[Message]:
    """With the row's history before the first user message, its context in that message, and its
    options in the last."""
    messages = list(messages)
    if not (layout.context or layout.options):
        return messages
    messages = messages or [Message.of("user", "")]
    if not (asked := [place for place, message in enumerate(messages) if message.role == "user"]):
        raise ValueError("the chat has no user message")
    first, last = asked[0], asked[-1]
    turns = {name: context.earlier_turns(name, row.get(name)) for name in layout.context}
    texts = [name for name in layout.context if not turns[name]]
    text = context.with_context(messages[first].text, row, layout.prompt or "", texts)
    messages[first] = messages[first].with_text(text)
    if layout.options:
        offered, text = options.options_of(row, layout.options), messages[last].text
        if text and not offered.are_listed_in(text):
            messages[last] = messages[last].with_text(f"{text}\n{offered.listed()}")
    if text:
        messages[first:first] = chain(*turns.values())
    return messages
