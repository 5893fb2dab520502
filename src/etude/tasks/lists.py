"""What a list in the answer column means: all of its items, all in order, or any one."""

import re
from collections import Counter
from enum import Enum, auto

from etude.core.errors import InputError
from etude.core.task import Layout
from etude.core.task import column_key as key
from etude.tasks.cells import as_list
from etude.tasks.columns import LISTS
from etude.tasks.table import Table

NO_LABELS = "none"
"""The answer of a row whose set is empty."""
_LABELS = re.compile(
    r"(?:\w+_)?(?:(?:label|tag|intent|topic|genre|emotion|keyword|sentiment)s?|class(?:es)?"
    r"|categor(?:y|ies)|entities)(?:_names?)?"
)


class Lists(Enum):
    SETS = auto()
    SEQUENCES = auto()
    """Such as a tag for each word."""
    SINGLE = auto()
    """Each list holds one label."""
    UNSETTLED = auto()
    """Texts are accepted answers, and any other list is one value in JSON."""


def meaning_of_lists(table: Table, layout: Layout, checkers: tuple[str, ...]) -> Lists:
    """Raises where lists look like sets of labels, and neither a name nor a checker says so."""
    answer = layout.answer or ""
    lists = [items for cell in table.cells(answer) if (items := as_list(cell)) is not None]
    is_flat = all(isinstance(item, str | int) for items in lists for item in items)
    if not lists or not is_flat or "json" in checkers:
        return Lists.UNSETTLED
    if {"set", "entities", "hits"} & set(checkers):
        return Lists.SETS
    if _LABELS.fullmatch(key(answer)):
        if sum(len(set(items)) < len(items) for items in lists) > len(lists) / 10:
            return Lists.SEQUENCES
        return Lists.SETS if any(len(items) != 1 for items in lists) else Lists.SINGLE
    is_open = not (checkers or layout.options or key(answer) in LISTS)
    if is_open and _recombine([items for items in lists if all(isinstance(i, str) for i in items)]):
        raise InputError(
            f"{table.source}: the lists in {answer!r} look like sets of labels. If a reply must "
            "name them all, give --checker set. If any one is right, give --checker exact."
        )
    return Lists.UNSETTLED


def _recombine(lists: list[list[str]]) -> bool:
    """Whether a few texts recur in different company. The spellings of one answer stay together."""
    uses = Counter(item for items in lists for item in items)
    sets = {frozenset(items) for items in lists if len(items) > 1}
    company = Counter(item for items in sets for item in items)
    mixing = sum(times > 1 for times in company.values())
    return uses.total() >= 3 * len(uses) and mixing > len(uses) / 2
