"""The wording of a task of `etude make chained`, and the two tasks that it gives away."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence

from etude.core.task import Task
from etude.tasks.graph import Link

CLOSING = "Answer question 2."
WORDING = (
    "Question 1: {first}\n\nLet {letter} be the answer to question 1{change}.\n\n"
    "Question 2: {second}\n\n" + CLOSING
)
_WRITTEN = re.compile(
    re.escape(WORDING)
    .replace(r"\{first\}", "(?P<first>.*?)")
    .replace(r"\{letter\}", "(?P<letter>[a-z])")
    .replace(r"\{change\}", r"(?:, (?:plus|minus) \d+)?")
    .replace(r"\{second\}", "(?P<second>.*)"),
    re.DOTALL,
)
_DIGITS = re.compile(r"\d+")


def links_to_parents(tasks: Sequence[Task], plain: Callable[[str], str]) -> list[Link]:
    """The second parent has the child's answer, and a number in place of its letter."""
    children = {
        place: found
        for place, task in enumerate(tasks)
        if task.prompt.endswith(CLOSING) and (found := _WRITTEN.fullmatch(task.prompt))
    }
    if not children:
        return []
    by_prompt, by_wording = {}, defaultdict(list)
    for place, task in enumerate(tasks):
        prompt = plain(task.prompt)
        by_prompt[prompt] = place
        by_wording[_DIGITS.sub("0", prompt), task.answers].append((place, prompt))
    links = []
    for place, found in children.items():
        if (first := by_prompt.get(plain(found["first"]))) is not None:
            links.append((place, first))
        pieces = re.split(rf"\b{found['letter']}\b", plain(found["second"]))
        pattern = re.compile(r"\d+".join(map(re.escape, pieces)))
        alike = by_wording[_DIGITS.sub("0", "0".join(pieces)), tasks[place].answers]
        links += [(place, second) for second, prompt in alike if pattern.fullmatch(prompt)]
    return links
