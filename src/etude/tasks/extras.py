"""Columns that change a row's meaning and that etude cannot use. They are refused by name."""

import re
from collections import defaultdict
from collections.abc import Sequence
from statistics import median

from etude.core.calls import is_call_task
from etude.core.errors import InputError
from etude.core.task import Layout, Task
from etude.core.task import column_key as key
from etude.tasks.call_rows import tool_names
from etude.tasks.columns import NAMES, TOOLS, Wanted
from etude.tasks.images import may_be_media
from etude.tasks.table import Table

_MEDIA = re.compile(r"(?:image|img|audio|video)s?(?:_\d)?")
_LINK_TO_MEDIA = re.compile(r"(?:image|img|audio|video)_(?:path|file|filename|name|url)s?")
_ABOUT_THE_ANSWER = re.compile(
    "expla|reason|rationale|solution|thought|think|note|comment|remark|feedback|answer|repl"
    "|response|completion|output|rubric|test|source|author|name|address|date|time|etude"
)
_MAY_STATE_THE_ANSWER = re.compile(
    "justif|step|work|proof|calc|equation|formula|hint|support|decomp|label|alias|quote|code|sql"
    "|program|query|predict|reference$|target|gold|truth|expected|chosen|rejected|trace|analys"
)


def require_no_media(table: Table, layout: Layout, unused: Sequence[str], wanted: Wanted) -> None:
    """Beside a text to be labelled, a link to some is taken for bookkeeping."""
    skips_images = bool(layout.images or wanted.image_column)
    is_question = key(layout.prompt) not in NAMES["prompt"][3]
    for name in unused:
        is_media = _MEDIA.fullmatch(key(name)) or (
            is_question and _LINK_TO_MEDIA.fullmatch(key(name))
        )
        if (
            is_media
            and not (skips_images and key(name).startswith("im"))
            and any(map(may_be_media, table.cells(name)))
        ):
            problem = "and etude shows a model only text and images"
            if key(name).startswith("im"):
                problem = "which the run was not shown. --image-column shows it"
            raise InputError(
                f"{table.source} has a column {name!r}, {problem}. If the rows need none of it, "
                f"say so with --prompt-template '{{{layout.prompt}}}'."
            )


def require_whole_prompts(table: Table, tasks: Sequence[Task], unused: Sequence[str]) -> None:
    """Raises if a column is context under a name that etude does not know."""
    for name in unused:
        if not _ABOUT_THE_ANSWER.search(key(name)) and _is_needed(name, tasks):
            prompt = tasks[0].layout and tasks[0].layout.prompt
            raise InputError(
                f"{table.source}: the answers seem to depend on {name!r}, which the model would "
                f"not see. Join it with --prompt-template '{{{name}}} {{{prompt}}}', or leave it "
                f"out with --prompt-template '{{{prompt}}}'."
            )


def _is_needed(name: str, tasks: Sequence[Task]) -> bool:
    """Prose is, if the prompts point at it, it tells rows apart, or answers are copied from it."""
    sample = tasks[:: max(1, len(tasks) // 200)]
    texts = [cell if isinstance(cell := task.fields.get(name), str) else "" for task in sample]
    if median(len(text.split()) for text in texts) < 4:
        return False
    pointer = re.compile(rf"(?i)\b(?:this|following|above|given) {re.escape(name)}\b")
    pointing = sum(
        bool(pointer.search(task.prompt)) and text.strip() not in task.prompt
        for task, text in zip(sample, texts, strict=True)
    )
    if pointing > len(sample) / 2 or _tells_apart(name, tasks):
        return True
    return not _MAY_STATE_THE_ANSWER.search(key(name)) and _hold_answers(texts, sample)


def _hold_answers(texts: Sequence[str], tasks: Sequence[Task]) -> bool:
    """Whether nearly every answer is a small part of its text, and is not in its prompt. The
    description of a label holds that label too, but it recurs with it."""
    copied = 0
    for text, task in zip(texts, tasks, strict=True):
        answer = (task.answer or "").casefold()
        is_part = 1 < len(answer) < len(text) / 2 and answer in text.casefold()
        if is_part and answer not in task.prompt.casefold():
            copied += 1
    return copied > 0.8 * len(tasks) and len(set(texts)) > max(2, len(tasks) / 2)


def _tells_apart(name: str, tasks: Sequence[Task]) -> bool:
    """Whether it explains why rows with one prompt have different answers."""
    return _conflicting(tasks, None) > 0.5 and _conflicting(tasks, name) < 0.1


def _conflicting(tasks: Sequence[Task], column: str | None) -> float:
    """The share of rows whose prompt, with the column, also has another answer."""
    answers = defaultdict(list)
    for task in tasks:
        answers[task.messages, str(task.fields.get(column or ""))].append(task.answers)
    return sum(len(found) for found in answers.values() if len(set(found)) > 1) / len(tasks)


def own_tools(task: Task) -> tuple[str, list[str]]:
    """The column in which a row describes tools that it does not show, and their names."""
    for column, cell in () if is_call_task(task) else task.fields.items():
        if key(column) in TOOLS and (names := tool_names(cell)):
            return column, names
    return "", []


def require_tools(tasks: Sequence[Task], *, has_tools: bool) -> None:
    """Unless its answer is a call, a row is shown the tools of `--tools`, and never its own."""
    for task in () if has_tools else tasks:
        column, names = own_tools(task)
        if names:
            raise InputError(
                f"{task.origin} describes the tool {names[0]!r} in its column {column!r}, which "
                "the model would not see, since no answer is a call. Define the tools with "
                "--tools, or remove the column."
            )
