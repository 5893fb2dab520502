"""Tells whether tasks are ones of classification."""

import re
from collections.abc import Collection, Sequence
from statistics import fmean

from etude.checkers.exact import normalise
from etude.checkers.number import is_bare_number
from etude.checkers.options import options
from etude.core.task import Task
from etude.tasks.prompting import closed_labels

MAX_GRADES = 12
"""So few numbers are labels, such as stars or priorities, whatever the prompts hold."""


def labels_of(tasks: Sequence[Task], checkers: Collection[str]) -> list[str] | None:
    """Each task's label, in one spelling, if a few recur. Every task must have an answer."""
    labels = closed_labels(tasks)
    if not labels or "json" in checkers:
        return None
    if "choice" in checkers and any(options(t.prompt) != options(tasks[0].prompt) for t in tasks):
        return None  # A letter then means something else in each task.
    are_amounts = len(labels) > MAX_GRADES and all(map(is_bare_number, labels))
    if are_amounts and fmean(bool(re.search(r"\d", task.prompt)) for task in tasks) > 0.8:
        return None  # They are worked out from the prompt's numbers, and are no class ids.
    spellings = {normalise(label): label for label in labels}
    return [spellings.get(normalise(task.answers[0]), task.answers[0]) for task in tasks]
