"""Steps and attempts as flat rows, which `pandas.DataFrame` takes."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from etude.core.attempt import Group
from etude.core.step import LOGGED, PARTS, Step
from etude.evaluation.scores import part_scores

Row = dict[str, Any]


def step_row(step: Step) -> Row:
    row = asdict(step)
    measures: Row = row.pop("measures")
    return row | measures


def attempt_rows(groups: Sequence[Group], phase: str, step: int) -> Iterator[Row]:
    for group in groups:
        for sample, (attempt, verdict) in enumerate(
            zip(group.attempts, group.verdicts, strict=True)
        ):
            yield {
                "phase": phase,
                "step": step,
                "task": group.task.id,
                "sample": sample,
                "prompt": group.task.prompt,
                "answer": group.task.answer,
                "reply": attempt.reply,
                "score": None if verdict.failed else verdict.score,
                "correct": verdict.correct,
                "outcome": verdict.outcome.value,
                "reason": verdict.reason,
                "truncated": attempt.truncated,
                "tokens": attempt.usage.completion,
                **{PARTS + name: score for name, score in part_scores(verdict).items()},
                **{LOGGED + name: value for name, value in verdict.logged.items()},
            }
