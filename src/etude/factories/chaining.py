"""Joins two sums into one: the answer to the first gives a number that the second needs.

The label is the second's, so it is as right as the two parents' labels are.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from etude.core.messages import Message, as_dicts
from etude.core.task import GROUP, Task
from etude.factories.pipeline import Rejected, Row
from etude.tasks.chained import WORDING
from etude.tasks.relations import plain

LETTERS = "nkmpqtwz"
_INTEGER = re.compile(r"[-+]?\d{1,15}")
_NUMBER = re.compile(r"\d+(?:[.,:/]\d+)*")
_ALONE = re.compile(r"(?<![^\s($€£])\d{1,15}(?![^\s).,;?!%]|[.,]\d)")
"""A whole number that is not in a longer one, a name, a range, an ordinal or a formula."""


def pairs_of(tasks: Sequence[Task]) -> Iterator[tuple[Task, Task]]:
    """No task is used twice, and none leaves its kind or group, so a split can part any pairs."""
    related = defaultdict(list)
    for task in tasks:
        related[task.kind, str(task.fields.get(GROUP) or "")].append(task)
    for own in related.values():
        yield from zip(own[::2], own[1::2], strict=False)


def _chained(first: Task, second: Task) -> str | None:
    answer, question = str(first.answer).strip(), second.prompt
    if len(first.answers) > 1 or not _INTEGER.fullmatch(answer):
        return None
    numbers = Counter(_NUMBER.findall(question))
    words = set(re.findall(r"[a-z]+", plain(f"{first.prompt} {question}")))
    letter = next((each for each in LETTERS if each not in words), None)
    for found in _ALONE.finditer(question):
        if letter and numbers[found[0]] == 1:
            gap = int(found[0]) - int(answer)
            change = f", {'plus' if gap > 0 else 'minus'} {abs(gap)}" if gap else ""
            asked = f"{question[: found.start()]}{letter}{question[found.end() :]}"
            return WORDING.format(first=first.prompt, letter=letter, change=change, second=asked)
    return None


def chain(one: Task, other: Task) -> Row:
    """In whichever order they can be joined."""
    if one.messages[:-1] != other.messages[:-1]:
        raise Rejected("the two have different chats before their questions")
    for first, second in ((one, other), (other, one)):
        if question := _chained(first, second):
            messages = (*second.messages[:-1], Message.of("user", question))
            return {
                "prompt": question if len(messages) == 1 else as_dicts(messages),
                "answer": list(second.answers) if len(second.answers) > 1 else second.answer,
            }
    raise Rejected("no whole answer, or no number that stands once and alone")
