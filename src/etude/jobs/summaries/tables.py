"""The summaries that have a row for each run."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from pathlib import PurePath
from typing import TYPE_CHECKING

from etude.core.text import count, duration
from etude.jobs.summaries.figures import on_one_line, warning_lines
from etude.stats.wording import gain_in_words, score_in_words

if TYPE_CHECKING:
    from etude.jobs.results import CompareResult, CompareTable, ListedRun, RunList


def short_model(model: str) -> str:
    path = PurePath(model)
    return path.parent.name if path.name == "model" else path.name


def short_data(run: ListedRun) -> str:
    return ", ".join(PurePath(name).name for name in run.data)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def run_list_summary(result: RunList) -> str:
    if not result.runs:
        return "There is no run here yet. etude train makes one."
    rows = [["Run", "Status", "Data", "Model", "Score", "Gain", "Time", "Updated"]]
    for run in result.runs:
        is_graded = run.measure != "accuracy"
        rows.append(
            [
                " ".join(str(run.path).splitlines()),
                run.status,
                on_one_line(short_data(run), 24),
                on_one_line(short_model(run.model or ""), 24),
                score_in_words(run.score, is_graded=is_graded),
                gain_in_words(run.gain, is_graded=is_graded),
                duration(run.seconds) if run.seconds else "",
                f"{datetime.fromisoformat(run.updated).astimezone():%Y-%m-%d %H:%M}",
            ]
        )
    problems = [f"{run.path}: {run.problem.splitlines()[0]}" for run in result.runs if run.problem]
    return "\n".join([*aligned(rows), *problems])


def compared_figures(row: CompareResult) -> tuple[str, str, str]:
    """The first side's score, the second's and the gain, in the measure that decides."""
    side, is_graded = row.mean_score or row, row.mean_score is not None
    before, after = (score_in_words(s, is_graded=is_graded) for s in (side.before, side.after))
    return before, after, gain_in_words(side.gain, is_graded=is_graded)


def compare_table_summary(result: CompareTable) -> str:
    first = result.comparisons[0]
    measure = "Mean score" if first.mean_score else "Accuracy"
    rows = [["Run", measure, "Gain over the first", "Finding", "Fixed", "Broken"]]
    rows.append([result.sides[0], compared_figures(first)[0], "", "", "", ""])
    for name, row in zip(result.sides[1:], result.comparisons, strict=True):
        _, after, gain = compared_figures(row)
        rows.append([name, after, gain, row.finding, f"{row.fixed:,}", f"{row.broken:,}"])
    closing = (
        f"On the {count(result.n, 'task')} that all have. The findings allow for "
        f"{len(result.comparisons)} comparisons, and the 95% intervals do not."
    )
    return "\n".join([*aligned(rows), closing, *warning_lines(result.warnings)])
