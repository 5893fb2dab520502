"""The `gym` checker: reasoning-gym's own scoring of the extracted answer, all or nothing."""

import ast
import inspect
import json
import re
from dataclasses import replace
from functools import cache
from typing import Any

from etude.checkers import reading
from etude.checkers.base import AnswerChecker
from etude.checkers.process import CheckerProcess
from etude.core.attempt import Verdict
from etude.core.errors import InputError
from etude.core.extras import require
from etude.core.task import Task

GYM_FIELD = "gym"
_FORMULA = re.compile(
    r"(?:\d++\.?\d*+|[-+*/^()\[\],\s]|(?:a?(?:sin|cos|tan)|exp|log|sqrt|pi|[A-Za-z])(?![\w.]))*+",
    re.ASCII,
)


class GymChecker(AnswerChecker):
    name = "gym"

    def __init__(self, timeout: float) -> None:
        self._process = CheckerProcess("etude.checkers.gym:is_right", timeout)

    def extract(self, text: str, prompt: str) -> str | None:
        """All that follows `Answer:`, since an answer may be a grid of several lines."""
        marks = reading.marks(text)
        if marks and (reading.broken_last_mark(text) or reading.hedges_between_marks(text, marks)):
            return None
        if marks:
            mark = marks[-1]
            if mark.denied or (mark.enclosed and reading.standing_from(text[mark.end :])):
                return None
            text = mark.text if mark.enclosed else mark.text + text[mark.end :]
        return text.strip().removesuffix(".") or None

    def reference(self, answer: str, prompt: str) -> str:
        return answer

    async def compare(self, extracted: str, task: Task) -> Verdict:
        verdict = await self._process.call(extracted, task.fields[GYM_FIELD])
        return replace(verdict, extracted=extracted)

    def validate(self, task: Task) -> None:
        if GYM_FIELD not in task.fields:
            raise InputError(f"{task.origin}: the gym checker is for tasks from gym:NAME.")

    async def close(self) -> None:
        await self._process.close()


def is_right(answer: str, recipe: str) -> bool:
    generator, config, index = json.loads(recipe)
    dataset, source = _dataset(generator, json.dumps(config))
    entry = dataset[index]
    if str(entry["answer"]).strip() in (answer, f"{answer}."):
        return True
    return _is_inert(answer, source) and dataset.score_answer(answer, entry) == 1


@cache
def _dataset(generator: str, config: str) -> tuple[Any, str]:
    dataset = require("reasoning_gym", "gym").create_dataset(generator, **json.loads(config))
    return dataset, inspect.getsource(inspect.getmodule(type(dataset)) or type(dataset))


def _is_inert(answer: str, source: str) -> bool:
    """Several of the gym's scorers pass the answer to `eval`, directly or through SymPy. They
    get only arithmetic and literals, never a model's code."""
    if _FORMULA.fullmatch(answer):
        return True
    if "sympy" in source:
        return False
    if not re.search(r"\b(?:eval|exec)\(", source):
        return True
    try:
        ast.literal_eval(ast.parse(answer.lstrip(" \t"), mode="eval"))
    except SyntaxError:  # Nor will it be code to `eval`.
        return True
    except (ValueError, TypeError):
        return False
    return True
