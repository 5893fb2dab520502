"""Columns that say whether, or how much, a row is to be learned: good or bad marks, and weights."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, product
from statistics import fmean, median
from typing import Any

from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.task import Layout, Task
from etude.core.task import column_key as key
from etude.core.text import count
from etude.tasks.cells import as_text, as_truth, is_empty
from etude.tasks.chats import last_turn
from etude.tasks.columns import CHATS, NAMES, Wanted
from etude.tasks.table import Table

MOST_GRADES = 5
_IF_GOOD = re.compile(
    r"(?:is_)?(?:good|correct|desirable|accepted|approved|valid|keep|thumbs_up|train|ok|helpful"
    r"|preferred|chosen|liked)"
    r"|label|kto_tag|feedback|thumbs?|rating|quality|verdict|passed|success|reward|score"
)
_IF_BAD = re.compile(
    r"(?:is_)?(?:bad|wrong|incorrect|undesirable|rejected|excluded?|thumbs_down|invalid|disliked"
    r"|skip|ignored?|discard(?:ed)?|do_not_(?:train|use))"
)
_IF_WORDED = re.compile(r"(?:\w+_)?(?:status|result|outcome|flag|mark|review|grade|judge?ment)")
"""Such a column is a mark only if it says `bad` or the like. Its true and false mean anything."""
_GOOD_WORDS = (
    *("good", "desirable", "correct", "accepted", "chosen", "up", "thumbs_up", "👍"),
    *("approved", "right", "pass", "passed", "like", "liked", "helpful", "ok"),
)
_BAD_WORDS = (
    *("bad", "undesirable", "incorrect", "wrong", "rejected", "down", "thumbs_down", "👎"),
    *("fail", "failed", "dislike", "disliked", "unhelpful", "no_answer"),
)
_WORDS = dict.fromkeys(_GOOD_WORDS, True) | dict.fromkeys(_BAD_WORDS, False)
_PLAINLY_BAD = ("bad", "undesirable", "incorrect", "wrong", "thumbs_down", "👎")
"""One of these makes a mark of a column that also has other words, such as `unsure`."""
_CLASSES = {"positive": True, "negative": False}
_WEIGHT = re.compile(r"(?:(?:sample|example|row|loss|instance|train|training)_)?weights?")
_MEASURES = ("height", "width", "depth", "dimensions", "unit", "weight_unit", "price", "age", "sku")


def _said(cell: Any) -> bool | None:
    text = str(cell).strip()
    if len(text) > 20 or not text.isprintable():
        return None
    return _WORDS.get(text.casefold().replace(" ", "_"), as_truth(text))


def find_marks(table: Table, names: Sequence[str], wanted: Wanted) -> tuple[str, ...]:
    """The columns that mark demonstrations as good or bad, as `label` does in TRL's layout."""
    named = set(map(key, wanted.named()))
    spelled = {key(name): name for name in names}
    demonstrations = () if wanted.has_few_replies else wanted.demonstrations
    replies = (*map(key, demonstrations), *CHATS, *chain(*NAMES["answer"][:3]))
    reply = next((spelled[name] for name in replies if name in spelled), None)
    if reply is None or (key(reply) in CHATS and not any(_replies(table, reply))):
        return ()
    return tuple(
        name
        for name in names
        if key(name) not in named and _is_mark(table, name) and not _is_answer(table, name, reply)
    )


def _is_mark(table: Table, name: str) -> bool:
    is_named = _IF_GOOD.fullmatch(key(name)) or _IF_BAD.fullmatch(key(name))
    if not (is_named or _IF_WORDED.fullmatch(key(name))):
        return False
    texts = {str(cell) for cell in table.cells(name) if not is_empty(cell)}
    words = {text.strip().casefold().replace(" ", "_") for text in texts}
    if len(words) <= MOST_GRADES and not words.isdisjoint(_PLAINLY_BAD):
        return True
    if not is_named:
        return words <= _WORDS.keys() and not words.isdisjoint(_BAD_WORDS)
    return bool(texts) and None not in map(_said, texts)


def _replies(table: Table, name: str) -> Iterator[str]:
    for cell in table.cells(name):
        try:
            last = last_turn(cell)
            yield "" if key(name) in CHATS and last is cell else as_text(last)
        except (ValueError, RecursionError):  # Reading the row reports it, with its line.
            yield ""


def _is_answer(table: Table, name: str, reply: str) -> bool:
    """Whether the column is the answer that the replies arrive at. Raises if nothing tells."""
    may_be_answer = key(name) in ("label", "verdict", "valid", "is_valid", "rating", "score")
    if not (may_be_answer or _IF_WORDED.fullmatch(key(name))):
        return False
    if _state_labels(table, name, reply):
        return True
    if key(name) != "label" or key(reply) in ("completion", *CHATS):
        return False
    pairs = list(zip(map(str, table.cells(name)), _replies(table, reply), strict=True))
    labels = {key(label) for label, _ in pairs}
    names_classes = len(pairs) >= 6 and len(set(pairs)) == len(labels) > 1
    if labels & {"true", "false", *_WORDS} and key(reply) != "solution" and not names_classes:
        return False
    raise InputError(
        f"{table.source}: {name!r} could be the answer, or could mark each {reply!r} as good or "
        f"bad. If it is the answer, give --answer-column {name}. Else rename it to 'good'."
    )


def _state_labels(table: Table, name: str, reply: str) -> bool:
    """Whether, for each value of the label, most replies say it first or last."""
    stated: dict[bool | None, list[bool]] = defaultdict(list)
    for cell, text in zip(table.cells(name), _replies(table, reply), strict=True):
        if _said(cell) is None:
            continue
        words = re.findall(r"\w+", f"{text[:200]} {text[200:][-200:]}".casefold())
        words = [*words[:1], *(word for word in words if len(word) > 1), *words[-1:]]
        meanings = (_CLASSES.get(word, _said(word)) for word in words)
        said = [meaning for meaning in meanings if meaning is not None]
        stated[_said(cell)].append(_said(cell) in said[:1] + said[-1:])
    return all(fmean(rows) > 0.7 for rows in stated.values())


def require_no_marks(table: Table, layout: Layout, unused: Sequence[str]) -> None:
    """For a command that learns no given replies. It would take TRL's `label` for the prompt's
    answer, or a bad reply for the reference."""
    if key(layout.answer) == "label":
        marks = [layout.answer or ""]
        replies = [n for n in (*unused, layout.prompt or "") if key(n) in ("completion", *CHATS)]
    else:
        marks = list(unused)
        source = layout.answer or layout.prompt or ""
        replies = [source] if key(source) in ("completion", "response", *CHATS) else []
    for reply, name in product(replies, marks):
        if not (_is_mark(table, name) and any(_replies(table, reply))):
            continue
        is_misread = name == layout.answer or any(_is_bad(name, c) for c in table.cells(name))
        if is_misread and not _state_labels(table, name, reply):
            raise InputError(
                f"{table.source}: {name!r} seems to mark the replies in {reply!r} as good or bad. "
                "etude distill learns the good ones. For this command, name the right answers "
                "with --answer-column."
            )


def _is_bad(name: str, cell: Any) -> bool:
    yes_means_bad = bool(_IF_BAD.fullmatch(key(name))) and key(str(cell)) not in _WORDS
    return not is_empty(cell) and _said(cell) == yes_means_bad


def without_bad(tasks: Sequence[Task], progress: Progress) -> list[Task]:
    return _without(tasks, [_marked_bad(task) for task in tasks], "marked as bad", progress)


def _marked_bad(task: Task) -> str | None:
    """The column that says so, if any does."""
    marks = task.layout.quality if task.layout else ()
    return next((name for name in marks if _is_bad(name, task.fields.get(name))), None)


def without_weightless(tasks: Sequence[Task], progress: Progress) -> list[Task]:
    """Without the rows of weight 0. Raises unless the others have one weight."""
    weights = list(map(_weight, tasks))
    if _are_measurements(tasks, weights):
        return list(tasks)
    usual = next((weight for name, weight in weights if name and weight > 0), 1.0)
    for task, (name, weight) in zip(tasks, weights, strict=True):
        if name and weight not in (0, usual):
            raise InputError(
                f"{task.origin}: {name!r} is {weight:g}, but etude learns all rows alike. It knows "
                "only 0, which leaves a row out, and one weight for the rest. Remove the column, "
                "or rename it if it is no weight for training."
            )
    columns = [name if weight == 0 else None for name, weight in weights]
    return _without(tasks, columns, "with weight 0", progress)


def _are_measurements(tasks: Sequence[Task], weights: Sequence[tuple[str | None, float]]) -> bool:
    """Whether a plain `weight` is that of a parcel or a person. Weights for training lie around 1,
    or are small whole numbers."""
    if {key(name) for name, _ in weights if name} != {"weight"}:
        return False
    values = [weight for name, weight in weights if name]
    if max(values) > 1 and any(key(name) in _MEASURES for name in tasks[0].fields):
        return True
    are_counts = all(value.is_integer() and value <= 10 for value in values)
    return len(set(values)) > MOST_GRADES and median(values) > 2 and not are_counts


def _without(
    tasks: Sequence[Task], columns: Sequence[str | None], reason: str, progress: Progress
) -> list[Task]:
    """`columns` has, for each task, the one that rules it out, or None."""
    kept = [task for task, column in zip(tasks, columns, strict=True) if column is None]
    for column, rows in Counter(filter(None, columns)).items():
        if not kept:
            raise InputError(f"No row is left to learn from, but those {reason} in {column!r}.")
        progress.note(f"Left out {count(rows, 'row')} {reason} in {column!r}.")
    return kept


def _weight(task: Task) -> tuple[str | None, float]:
    used = task.layout.used if task.layout else task.fields
    for name, cell in task.fields.items():
        if name not in used and _WEIGHT.fullmatch(key(name)):
            try:
                weight = float(str(cell).replace(",", "."))
            except ValueError:  # Such as "3 kg", or a blank.
                continue
            if math.isfinite(weight):
                return name, weight
    return None, 1.0
