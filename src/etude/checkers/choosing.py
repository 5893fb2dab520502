"""Chooses a built-in checker from what the answers look like."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence

from etude.checkers.choice import options
from etude.checkers.code.python_tests import has_python_tests
from etude.checkers.gym import GYM_FIELD
from etude.checkers.json_value import canonical
from etude.checkers.number import has_marked_number, is_bare_number
from etude.checkers.specs import BUILT_IN
from etude.core.errors import InputError
from etude.core.task import CHECKER, Task
from etude.core.text import excerpt

_LATEX = re.compile(r"\\(?:[dt]?frac|sqrt|boxed|pi|text|left|begin|infty|cdot|circ)|[\w)]\^[\w{(]")


def _is_json(answer: str, prompt: str) -> bool:
    try:
        return answer[0] in "[{" and bool(canonical(answer))
    except ValueError:
        return False


def _is_choice(answer: str, prompt: str) -> bool:
    return len(answer) <= 3 and answer.strip("().").upper() in options(prompt)


def _is_number(answer: str, prompt: str) -> bool:
    is_code = re.fullmatch(r"0\d+", answer)  # As in a postcode, its leading zero counts.
    return not is_code and (is_bare_number(answer) or has_marked_number(answer))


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
    for name, (fits, noun) in _KINDS.items():
        odd = [(answer, task) for answer, task in answers if not fits(answer, task.prompt)]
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
