"""Reads the answers of the `sql` checker: expected rows, reference queries, or a mix of both."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

from etude.core.queries import QUERY_COLUMNS, ROW_COLUMNS, is_query
from etude.core.task import column_key as key
from etude.tasks import cells, chats
from etude.tasks.columns import CLASS_NAMES, NAMES, Wanted
from etude.tasks.table import Table


def with_sql_columns(table: Table, wanted: Wanted) -> Wanted:
    """Beside a `question`, a `query` is no prompt. And where no usual name has the answers, the
    rows or the queries do."""
    spelled = {key(name): name for name in table.names()}
    prompts = spelled.keys() & set(chain(*NAMES["prompt"][:3]))
    is_open = not (wanted.prompt_column or wanted.prompt_template or wanted.usual_prompt)
    if is_open and prompts == {"question", "query"}:
        wanted = replace(wanted, prompt_column=spelled["question"])
    has_usual_name = not spelled.keys().isdisjoint(set(chain(*NAMES["answer"])) - set(CLASS_NAMES))
    if wanted.answer_column or has_usual_name or not wanted.needs_answer:
        return wanted
    found = reference_columns(table, wanted)
    return replace(wanted, answer_column=found[0]) if found else wanted


def reference_columns(table: Table, wanted: Wanted) -> list[str]:
    """Those that may say what is right for a row, the expected rows first."""
    others = [wanted.prompt_column, wanted.reply_column, *wanted.replies, *wanted.template_fields()]
    taken = set(map(key, others))
    spelled = {key(name): name for name in table.names() if key(name) not in taken}
    rows = [spelled[name] for name in ROW_COLUMNS if name in spelled]
    queries = [spelled[name] for name in QUERY_COLUMNS if name in spelled]
    return rows + [name for name in queries if any(map(is_query, table.cells(name)))]


def sql_answers(row: Mapping[str, Any], columns: list[str], separator: str | None) -> list[str]:
    """From the first of `columns` that is filled. A list of rows is one answer, in JSON, and only
    a list of queries holds alternatives."""
    for column in columns:
        value = cells.as_plain(chats.last_turn(row.get(column)))
        items = cells.as_list(cells.with_commas(value))
        if items and all(map(is_query, items)):
            return cells.as_answers(items, several=True)
        if items is not None:
            return cells.as_answers(list(map(cells.as_plain, items)), several=False)
        if isinstance(value, bool):  # SQLite has 1 and 0 for them.
            value = int(value)
        if answers := cells.as_answers(value, several=False, separator=separator):
            return answers
    return []
