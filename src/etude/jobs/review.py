"""What a person can check by hand, and where their decisions go: suspect labels, and the replies
that a run has served."""

import json
import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import aclosing, closing, suppress
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from filelock import FileLock

from etude.checkers.ballot import CheckerBallot
from etude.checkers.exact import normalise
from etude.checkers.specs import Conditions
from etude.core.errors import InputError
from etude.core.messages import Message, as_dicts
from etude.core.progress import Progress
from etude.core.task import Task
from etude.core.text import excerpt
from etude.evaluation.audit.labels import NEAR_SPELLING
from etude.jobs import serve
from etude.jobs.preview import Sheet
from etude.runs.run import Run
from etude.server.wire import Grade
from etude.store.feedback import Feedback, Served
from etude.store.files import atomically, writing
from etude.store.run import FEEDBACK

Prompt = str | list[dict[str, Any]]


def prompt_of(messages: Sequence[Message]) -> Prompt:
    """As a task file has it."""
    is_plain = len(messages) == 1 and messages[0].role == "user"
    return messages[0].text if is_plain else as_dicts(messages)


@dataclass(frozen=True)
class AnswerFile:
    """A task file with one answer for each prompt, such as that of `--corrections`."""

    path: Path

    def answers(self) -> dict[str, str]:
        """By the prompt as JSON."""
        if not self.path.exists():
            return {}
        try:
            rows = map(json.loads, filter(bytes.strip, self.path.read_bytes().splitlines()))
            return {json.dumps(row["prompt"]): row["answer"] for row in rows}
        except (OSError, ValueError, LookupError, TypeError):
            raise InputError(
                f"{self.path} is damaged: each line must be JSON with a prompt and an answer."
            ) from None

    def put(self, prompt: Prompt, answer: str | None) -> None:
        """None takes the prompt out."""
        with writing(self.path):
            self.path.parent.mkdir(exist_ok=True)
        with writing(self.path), FileLock(self.path.with_name(".lock")):
            answers = self.answers()
            answers.pop(json.dumps(prompt), None)
            if answer is not None:
                answers[json.dumps(prompt)] = answer
            rows = ({"prompt": json.loads(key), "answer": value} for key, value in answers.items())
            lines = [json.dumps(row, ensure_ascii=False) + "\n" for row in rows]
            if not lines:
                self.path.unlink(missing_ok=True)
                return
            with atomically(self.path) as path:
                path.write_text("".join(lines), "utf-8")


@dataclass(frozen=True)
class Suspect:
    """A row of a sheet whose answer may be wrong.

    Attributes:
        place: Among the sheet's tasks.
        suggestion: The whole answer with the likelier label.
        chance: That the row is wrong. A label that is used once has none.
    """

    place: int
    task: Task
    suggestion: str | None
    chance: float | None


def suspects_in(sheet: Sheet, findings: Sequence[Mapping[str, Any]]) -> list[Suspect]:
    """From the `findings` of its audit, the likeliest faults first."""

    def key(origin: str, prompt: str) -> tuple[str, str]:
        return origin.rpartition(", ")[2], prompt

    places = {key(task.origin, task.prompt): place for place, task in enumerate(sheet.tasks)}
    rows = [row for finding in findings for row in finding["rows"]]
    found: dict[int, Suspect] = {}
    for row in sorted(rows, key=lambda row: -(row["confidence"] or 0)):
        if (place := places.get(key(row["origin"], row["prompt"]))) is not None:
            task = sheet.tasks[place]
            suggestion = _with_label(task.answer or "", row["field"], row["likely"])
            found.setdefault(place, Suspect(place, task, suggestion, row["confidence"]))
    return list(found.values())


def _with_label(answer: str, field: str, label: str | None) -> str | None:
    if label is None or not field:
        return label
    with suppress(ValueError, LookupError, TypeError):
        holder = whole = json.loads(answer)
        *outer, last = field.split(".")
        for name in outer:
            holder = holder[int(name) if isinstance(holder, list) else name]
        place = int(last) if isinstance(holder, list) else last
        holder[place] = label if isinstance(holder[place], str) else json.loads(label)
        return json.dumps(whole, ensure_ascii=False)
    return None


def as_spelled(answer: str, sheet: Sheet) -> str:
    """As the sheet most often spells that label. One that is only nearly a label is refused, since
    a slip of the keys would be trained on as a new one."""
    uses = Counter(task.answer for task in sheet.tasks if task.answer)
    labels = {normalise(label): label for label, _ in reversed(uses.most_common())}
    if normalise(answer) in labels:
        return labels[normalise(answer)]
    if all(label.startswith("{") for label in uses):
        with suppress(ValueError):
            if isinstance(json.loads(answer), dict):
                return answer.strip()
        raise InputError("The answers are JSON objects, and that is not one.")
    recurring = [label for label, times in uses.items() if times > 1]
    if close := get_close_matches(answer[:200], recurring, 1, NEAR_SPELLING / 100):
        raise InputError(f"No row has {excerpt(answer)}. Did you mean {excerpt(close[0])}?")
    return answer.strip()


def least_sure(run: Run, limit: int) -> list[Served]:
    """Of its stored replies that have no grade."""
    path = run.folder.path / FEEDBACK
    if not path.exists():
        return []
    if not os.access(path, os.R_OK):
        raise InputError(f"{path} is private to another user.")
    with closing(Feedback(path)) as feedback:
        return feedback.least_sure(limit)


def probability_of(served: Served) -> float | None:
    return math.exp(min(0, sum(served.logprobs))) if served.logprobs else None


async def grade_reply(run: Run, grade: Grade) -> Served:
    """As the run's server would take that feedback."""
    job = serve.plan(run.folder.path, None, {"ignore_calibration": True}, Progress())
    path = run.folder.path / FEEDBACK
    if not path.exists():
        raise InputError(f"{run.folder.path} has stored no reply.")
    conditions = Conditions(labels=run.labels, database=job.settings.database)
    async with aclosing(CheckerBallot(run.built_in, conditions)) as ballot:
        with closing(Feedback(path)) as feedback:
            if (served := feedback.find(grade.id, grade.index)) is None:
                raise InputError("That reply is no longer stored.")
            served = await serve.grader_for(job, run, ballot).graded(served, grade)
            feedback.grade(served)
    return served
