"""Replies that are known to be wrong, found without the checker that is under test."""

import json
import random
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import islice
from typing import Any

from etude.core import calls
from etude.core.task import Task

FORMS = ("{}", "Answer: {}", "The answer is {}.", "\\boxed{{}}", "<answer>{}</answer>", "#### {}")
"""Ways to give an answer. A checker's own is the one in which it accepts most references."""
FAMILIES = {
    "empty": "an empty reply",
    "praise": "a confident reply with no answer",
    "echo": "the prompt, echoed",
    "other_answer": "another task's answer",
    "near_miss": "a near miss",
    "every_option": "several answers at once",
    "withdrawn": "the right answer, withdrawn for a wrong one",
}
MAX_LEAVES = 12
PRAISE = "Good question! After careful thought, this is certainly the best possible response."
_NUMBER = re.compile(r"[-+]?\d{1,100}(?:\.\d{1,100})?(?:/0*[1-9]\d{0,100})?")


def _core(answer: str) -> str:
    return answer.rpartition("####")[2].strip() or answer


def core_answer(task: Task) -> str:
    """The reference, without the working that may lead up to it."""
    return _core(task.answer or "")


def _value(answer: str) -> Fraction | None:
    plain = re.sub(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}", r"\1/\2", answer)
    plain = re.sub(r"[,$€£%\s]", "", plain).replace("−", "-")
    if not _NUMBER.fullmatch(plain):
        return None
    top, _, bottom = plain.partition("/")
    return Fraction(top) / int(bottom or 1)


def meaning(answer: str) -> object:
    """Equal for answers that any reasonable checker might take as the same."""
    value = _value(answer := _core(answer))
    return value if value is not None else re.sub(r"[\s_.\"'*]", "", answer.casefold())


def others(tasks: Sequence[Task]) -> list[Task | None]:
    """For each task, one drawn at random whose answer is not among its own, if one turns up."""
    draw = random.Random(0)

    def other(task: Task) -> Task | None:
        own = set(map(meaning, task.answers))
        drawn = (draw.choice(tasks) for _ in range(30))
        return next((t for t in drawn if t.answer and meaning(t.answer) not in own), None)

    return [other(task) if task.answers else None for task in tasks]


def _bump(text: str, last: bool = False) -> str:
    """With its first digit, or its last, one higher."""
    pattern = r"\d(?=\D*$)" if last else r"\d"
    return re.sub(pattern, lambda digit: str((int(digit[0]) + 1) % 10), text, count=1)


def _altered(value: Any) -> Iterator[Any]:
    """Copies of a JSON value, each with one leaf changed."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from ({**value, name: other} for other in _altered(inner))
    elif isinstance(value, list):
        for at, inner in enumerate(value):
            yield from ([*value[:at], other, *value[at + 1 :]] for other in _altered(inner))
    elif isinstance(value, bool) or value is None:
        yield not value
    else:
        yield f"not {value}" if isinstance(value, str) else 2 * abs(value) + 1


def _near_misses(answer: str) -> list[str]:
    """In the answer's own notation, so that a checker cannot reject them for their form."""
    if _value(answer) is not None:
        flipped = answer[1:] if answer[0] in "-−" else f"-{answer}"
        misses = [_bump(answer), _bump(answer, last=True), flipped]
        if answer.isdigit():
            misses += [f"{answer}1", f"1{answer}", answer[:-1]]
        return [miss for miss in misses if _value(miss) is not None]
    if len(answer) == 1:
        return ["B" if answer.upper() == "A" else "A", f"not {answer}"]
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(answer), dict | list):
            longer = [*parsed, 0] if isinstance(parsed, list) else parsed | {"extra": 0}
            return [json.dumps(miss) for miss in (longer, *islice(_altered(parsed), MAX_LEAVES))]
    if re.search(r"[\\^\d]", answer):
        return [_bump(answer)]
    return [f"not {answer}", f"{answer}ology", answer[: len(answer) // 2]]


def wrong_replies(
    task: Task, other: Task | None, say: Callable[[str], str] | None
) -> Iterator[tuple[str, str]]:
    """Pairs of family and reply. `say` gives an answer in the checker's form, if it has one."""
    yield "empty", ""
    if calls.wants_no_call(task):  # Any words are right.
        for tool in task.fields[calls.FIELD][:1]:
            yield "near_miss", json.dumps({"name": tool["function"]["name"], "arguments": {}})
        return
    yield from (("praise", PRAISE), ("echo", task.prompt))
    if say is None or not task.answers:
        return
    right, own = core_answer(task), set(map(meaning, task.answers))
    misses = [miss for miss in _near_misses(right) if meaning(miss) not in own]
    yield from (("near_miss", say(miss)) for miss in misses)
    if other is not None:
        yield "other_answer", say(core_answer(other))
    for wrong in [core_answer(other)] if other and not calls.wants_no_call(other) else misses[:1]:
        yield "every_option", say(f"{right} or {wrong}")
        yield "every_option", say(f"{wrong} or {right}")
        yield "withdrawn", f"{say(right)}\nNo, that is wrong.\n{say(wrong)}"
