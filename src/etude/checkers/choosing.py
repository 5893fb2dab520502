"""Chooses a built-in checker from what the answers look like."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import islice

from etude.checkers import codes
from etude.checkers.choice import letters_of
from etude.checkers.code.python_tests import has_python_tests
from etude.checkers.gym import GYM_FIELD
from etude.checkers.json_value import canonical
from etude.checkers.label_set import joined
from etude.checkers.number import has_marked_number, is_bare_number, is_measure
from etude.checkers.options import options
from etude.checkers.specs import BUILT_IN
from etude.core.calls import is_call_task
from etude.core.errors import InputError
from etude.core.regions import looks_like_regions
from etude.core.task import CHECKER, Task
from etude.core.text import excerpt, spelled_list

_LATEX = re.compile(r"\\(?:[dt]?frac|sqrt|boxed|pi|text|left|begin|infty|cdot|circ)|[\w)]\^[\w{(]")


def _is_json(answer: str, prompt: str) -> bool:
    try:
        return answer[0] in "[{" and bool(canonical(answer))
    except ValueError:
        return False


def _has_regions(task: Task) -> bool:
    answer = task.answer or " "
    return bool(task.images) and _is_json(answer, "") and looks_like_regions(json.loads(answer))


def _is_choice(answer: str, prompt: str) -> bool:
    listed = options(prompt)
    return bool(listed) and letters_of(answer, listed) is not None


def _is_number(answer: str, prompt: str) -> bool:
    if codes.is_code(answer):
        return False
    return is_bare_number(answer) or has_marked_number(answer)


def _is_label_set(task: Task) -> bool:
    """Whether its answer was a list of several labels in the file."""
    if task.layout is not None and task.layout.answer_is_set:
        return True
    if not task.answer or not re.search("[,;] ", task.answer):
        return False
    cells = (spelled_list(cell) for cell in task.fields.values())
    lists = (cell for cell in cells if isinstance(cell, list) and len(cell) > 1)
    return any(joined([str(item) for item in items]) == task.answer for items in lists)


def _are_measures(answers: Sequence[tuple[str, Task]], odd: Sequence[str]) -> bool:
    """As in "3.3 kg". A few that recur, such as "1 day" and "1 week", are labels."""
    if not all(map(is_measure, odd)):
        return False
    return len(odd) < len(answers) or len(set(odd)) > len(odd) / 2


_KINDS: dict[str, tuple[Callable[[str, str], bool], str]] = {
    "number": (_is_number, "numbers"),
    "choice": (_is_choice, "letters of options in the prompt"),
    "json": (_is_json, "JSON"),
}


def choose_by_kind(tasks: Sequence[Task]) -> dict[str, tuple[str, str]]:
    """As `choose_checker` for each kind, if the kinds need different checkers. Else nothing."""
    kinds = defaultdict(list)
    for task in tasks:
        kinds[task.kind].append(task)
    try:
        chosen = {kind: choose_checker(own) for kind, own in kinds.items() if len(kinds) > 1}
    except InputError:
        return {}
    names = {name for name, _ in chosen.values()}
    return chosen if len(names) > 1 and names != {"number", "math"} else {}


def choose_checker(tasks: Sequence[Task]) -> tuple[str, str]:
    """The checker's name, and what the answers are.

    A few odd answers among many of one kind are more likely typing errors than a reason to check
    all of them another way, so they are reported.
    """
    named = {str(task.fields.get(CHECKER)) for task in tasks}
    if len(named) == 1 and named <= BUILT_IN.keys():
        return named.pop(), "to be judged so, by the column etude_checker"
    if all(GYM_FIELD in task.fields for task in tasks):
        return "gym", "from reasoning-gym"
    if all(map(has_python_tests, tasks)):
        return "python-tests", "judged by tests in Python"
    answers = [(answer, task) for task in tasks for answer in task.answers]
    if not answers:
        raise InputError(
            "The tasks have no answers. Name their column with --answer-column, or give a checker "
            "that needs none, such as --checker file.py:function."
        )
    if all(map(is_call_task, tasks)):
        return "json", "function calls"
    if any(map(_has_regions, tasks)):
        return "regions", "named regions of the images"
    if any(map(_is_label_set, tasks)) and not all(_is_choice(a, t.prompt) for a, t in answers):
        return "set", "lists of labels, each right only as a whole"
    if reason := codes.why_codes(answers):
        return "exact", f"codes, not amounts: {reason}"
    for name, (fits, noun) in _KINDS.items():
        misfits = ((answer, task) for answer, task in answers if not fits(answer, task.prompt))
        odd = list(misfits if name == "number" else islice(misfits, len(answers) // 2 + 1))
        if name == "number" and _are_measures(answers, [answer for answer, _ in odd]):
            odd = []
        if not odd and name == "number" and (twins := codes.twins(a for a, _ in answers)):
            return name, f"{noun}, so {excerpt(twins[0])} and {excerpt(twins[1])} count as one"
        if not odd:
            return name, noun
        if name == "number":
            formulas = sum(bool(_LATEX.search(a)) and not _is_json(a, "") for a, _ in answers)
            if formulas >= len(odd) / 4:
                return "math", "formulas"
        if len(odd) < len(answers) / 2:
            answer, task = odd[0]
            raise InputError(
                f"{task.origin}: most answers are {noun}, but {excerpt(answer)} is not. "
                "Mend the row, or name a checker, such as --checker exact."
            )
    return "exact", "text"
