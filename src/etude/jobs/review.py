"""What a person can check by hand, and where their decisions go: suspect labels, and the replies
that a run has served."""

import hashlib
import json
import math
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import aclosing, closing, suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from filelock import FileLock

from etude.checkers.ballot import CheckerBallot
from etude.checkers.exact import normalise
from etude.checkers.specs import Conditions, parse_specs
from etude.core.errors import InputError
from etude.core.files import atomically, writing
from etude.core.messages import Message, as_dicts
from etude.core.progress import Progress
from etude.core.task import Task
from etude.core.text import excerpt
from etude.evaluation.audit.labels import NEAR_SPELLING
from etude.jobs import serve
from etude.jobs.dataset import resolve_checkers
from etude.jobs.preview import Sheet
from etude.runs.run import Run
from etude.server.wire import Grade
from etude.store.feedback import Feedback, Served
from etude.store.run import FEEDBACK
from etude.tasks.corrections import REPLACES, question_of
from etude.tasks.shared_prompt import SharedPrompt

Prompt = str | list[dict[str, Any]]


def prompt_of(messages: Sequence[Message]) -> Prompt:
    """As a task file has it."""
    is_plain = len(messages) == 1 and messages[0].role == "user" and not messages[0].images
    return messages[0].text if is_plain else as_dicts(messages)


@dataclass(frozen=True)
class Decisions:
    """A file for `--corrections`. A row whose answer is the one that it replaces says that this
    was found right."""

    path: Path

    def rows(self) -> dict[tuple[str, str | None], dict[str, Any]]:
        """By the prompt as JSON, and the answer that is replaced."""
        if not self.path.exists():
            return {}
        try:
            rows = map(json.loads, filter(bytes.strip, self.path.read_bytes().splitlines()))
            return {
                (json.dumps(row["prompt"]), row.get(REPLACES)): row | {"answer": row["answer"]}
                for row in rows
            }
        except (OSError, ValueError, LookupError, TypeError):
            raise InputError(
                f"{self.path} is damaged: each line must be JSON with a prompt and an answer."
            ) from None

    def changes(self) -> int:
        return sum(row["answer"] != row.get(REPLACES) for row in self.rows().values())

    def on(self, tasks: Sequence[Task]) -> list[str | None]:
        """The answer that was settled on, for each of these rows of a sheet."""
        rows = self.rows()
        keys = ((json.dumps(prompt_of(task.messages)), task.answer) for task in tasks)
        return [rows.get(key, {}).get("answer") for key in keys]

    def put(self, prompt: Prompt, answer: str | None, *, replaces: str | None = None) -> None:
        """With no `answer`, it takes an earlier decision back."""
        with writing(self.path):
            self.path.parent.mkdir(exist_ok=True)
        with writing(self.path), FileLock(self.path.with_name(".lock")):
            rows, key = self.rows(), (json.dumps(prompt), replaces)
            rows.pop(key, None)
            if answer is not None:
                rows[key] = {"prompt": prompt, "answer": answer, REPLACES: replaces}
            lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows.values())
            with atomically(self.path) as path:
                path.write_text("".join(lines), "utf-8")

    def frozen_in(self, folder: Path) -> Path:
        """A copy that later decisions do not change, so that a run can wait and be repeated."""
        content = self.path.read_bytes()
        digest = hashlib.blake2b(content, digest_size=4).hexdigest()
        copy = folder / f"{self.path.stem.rpartition('-')[0]}-{digest}.jsonl"
        if not copy.exists():
            with writing(folder):
                folder.mkdir(exist_ok=True)
            with atomically(copy, shared_folder=True) as path:
                path.write_bytes(content)
        return copy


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
        _require_known_fields(answer, uses)
        return answer.strip()
    recurring = [label for label, times in uses.items() if times > 1 and label[0].isalpha()]
    if close := get_close_matches(answer[:200], recurring, 1, NEAR_SPELLING / 100):
        raise InputError(f"No row has {excerpt(answer)}. Did you mean {excerpt(close[0])}?")
    return answer.strip()


def _require_known_fields(answer: str, others: Iterable[str]) -> None:
    def fields(text: str) -> set[str] | None:
        with suppress(ValueError, AttributeError):
            return set(json.loads(text).keys())
        return None

    if (own := fields(answer)) is None:
        raise InputError("The answers are JSON objects, and that is not one.")
    if unknown := own.difference(*filter(None, map(fields, others))):
        raise InputError(f"No row's answer has a field {excerpt(min(unknown))}.")


def require_checkable(task: Task, answer: str, sheet: Sheet, checker: str | None) -> None:
    """Or the next run would be refused, or be checked in another way."""
    specs = parse_specs(checker)
    usual = resolve_checkers(specs, sheet.tasks, Progress())
    with suppress(InputError):
        tasks = [*sheet.tasks, replace(task, answers=(answer,))]
        if resolve_checkers(specs, tasks, Progress()) == usual:
            return
    raise InputError(f"The checker {usual[0].name} cannot take {excerpt(answer)} as an answer.")


def rows_asking(sheet: Sheet, asked: Task) -> list[Task]:
    shared = SharedPrompt.of(sheet.tasks, None)
    question, words = question_of(asked, shared), asked.prompt.split()
    alike = (task for task in sheet.tasks if task.prompt.split() == words)
    return [task for task in alike if question_of(task, shared) == question]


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
