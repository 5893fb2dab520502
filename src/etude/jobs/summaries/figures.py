"""Scores, gains and intervals in words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from etude.core.text import count
from etude.evaluation.episodes import Conduct
from etude.evaluation.fields import FieldScore, FieldScores
from etude.evaluation.gains import PairedScores
from etude.evaluation.scores import Score, coverage_and_errors
from etude.experience.findings import Detection
from etude.stats.intervals import Interval

if TYPE_CHECKING:
    from etude.jobs.results import (
        Baseline,
        Contender,
        HeldOutLoss,
        RivalScore,
    )

WIDTH = 100
SHOWN_FIELDS = 8
NO_ACCURACY = (
    "There is no accuracy: the checker scores above 1, so the top of its scale is unknown."
)


def on_one_line(text: str, width: int = WIDTH - 16) -> str:
    text = " ".join(text.split())
    return text if len(text) <= width else f"{text[: width - 1]}…"


def in_points(gain: Interval) -> str:
    value, low, high = (f"{100 * share:+.1f}" for share in (gain.value, gain.low, gain.high))
    return f"{value} points (95% interval {low} to {high})"


def outcome_counts(score: Score) -> str:
    words = {"no_answer": "unanswered", "checker_failed": "unjudged"}
    counts = {words.get(name, name): n for name, n in score.outcomes.items() if n}
    return ", ".join(f"{n:,} {name}" for name, n in counts.items())


def warning_lines(warnings: Sequence[str]) -> list[str]:
    return [f"Warning: {warning}" for warning in warnings]


def accuracy_range(score: Score | Contender | Detection) -> str:
    return f"{score.accuracy:.1%} (95% interval {score.low:.1%} to {score.high:.1%})"


def mean_range(interval: Interval) -> str:
    return f"{interval.value:.3f} (95% interval {interval.low:.3f} to {interval.high:.3f})"


def signed(gain: Interval) -> str:
    return f"{gain.value:+.3f} (95% interval {gain.low:+.3f} to {gain.high:+.3f})"


def main_figure(score: Score | Contender) -> str:
    """The one to go by."""
    return mean_range(score.score_interval) if score.score_interval else accuracy_range(score)


def unjudged_note(score: Score | Contender) -> str:
    return f"; incomplete, with {score.unjudged:,} unjudged" if score.unjudged else ""


def _in_groups(score: Score) -> str:
    return f" in {count(score.groups, 'group')}" if score.groups else ""


def pooled_lines(latest: Score, before: Score | None = None) -> list[str]:
    """What is counted over all fields or regions, and not by task."""
    lines = _field_lines(latest.fields, before.fields if before else None)
    if (gpq := latest.gpq) is not None:
        start = f", from {before.gpq.value:.3f}" if before and before.gpq else ""
        lines += [f"gPQ over all regions: {gpq.value:.3f} ({gpq.low:.3f} to {gpq.high:.3f}){start}"]
    return lines


def _field_lines(latest: FieldScores | None, before: FieldScores | None) -> list[str]:
    """The micro average, and under it the fields with the most errors."""
    if latest is None:
        return []
    rows: list[tuple[str, FieldScore]] = [("all fields", latest)]
    if before is not None:
        rows = [("all fields, before", before), ("all fields, after", latest)]
    rows += [(f"  {on_one_line(path, 38)}", each) for path, each in latest.by_field.items()][
        :SHOWN_FIELDS
    ]
    lines = [f"{'JSON fields':<42}{'precision':>9}{'recall':>8}{'F1':>8}"]
    for name, each in rows:
        figures = f"{each.precision:>9.1%}{each.recall:>8.1%}{each.f1:>8.1%}"
        lines += [f"  {name:<40}{figures}"]
    if len(latest.by_field) > SHOWN_FIELDS:
        lines += ["    … (those with the most errors; --json lists the rest)"]
    return lines


def headline(score: Score, size: str) -> list[str]:
    """`size` says what it was measured on."""
    size += _in_groups(score)
    if score.score_interval is None:
        return [f"Accuracy {accuracy_range(score)} on {size}{unjudged_note(score)}"]
    return [
        f"Mean score {mean_range(score.score_interval)} on {size}{unjudged_note(score)}",
        *(f"  {on_one_line(name, 30):<30} {mean:.3f}" for name, mean in score.parts.items()),
        f"Accuracy {accuracy_range(score)}" if score.has_accuracy else NO_ACCURACY,
    ]


def baseline_lines(label: str, baseline: Baseline | RivalScore | None, n: int) -> list[str]:
    if baseline is None or baseline.gain is None:
        return []
    sample = f", on {baseline.n:,} of the tasks" if baseline.n < n else ""
    if baseline.score_gain is not None:
        return [f"  {label:<36}{baseline.mean_score:>6.3f}   {signed(baseline.score_gain)}{sample}"]
    return [f"  {label:<36}{baseline.accuracy:>6.1%}   {in_points(baseline.gain)}{sample}"]


def coverage_note(score: Score) -> str:
    coverage, errors = coverage_and_errors(score.outcomes)
    return f"answers {coverage:.1%}" + (
        "" if errors is None else f", {errors:.1%} of those wrongly"
    )


def loss_lines(loss: HeldOutLoss | None, label: str = "Held-out loss") -> list[str]:
    if loss is None:
        return []
    change = loss.change
    return [
        f"{label} (n = {loss.n:,}) {loss.before:.3f} before, {loss.after:.3f} after: "
        f"{change.value:+.3f} nats a token (95% interval {change.low:+.3f} to {change.high:+.3f})"
    ]


def change_lines(scores: PairedScores, accuracy: str = "Held-out accuracy") -> list[str]:
    """The mean score comes first, where there is one."""
    before, after, lines = scores.before, scores.after, []
    size = f"on {count(after.n, 'task')}{_in_groups(after)}"
    sample = f", of a sample of {before.n:,}" if before.n < after.n else ""
    if unjudged := before.unjudged + after.unjudged:
        size += f"; incomplete, with {count(unjudged, 'attempt')} unjudged"
    if scores.score_gain is not None:
        lines += [
            f"Held-out mean score {size}",
            f"  before  {before.mean_score:>6.3f}",
            f"  after   {after.mean_score:>6.3f}",
            f"  gain    {signed(scores.score_gain)}",
        ]
        for name, mean in after.parts.items():
            if name in before.parts:
                lines += [f"  {on_one_line(name, 30):<30} {before.parts[name]:.3f} to {mean:.3f}"]
    if not (before.has_accuracy and after.has_accuracy):
        return [*lines, NO_ACCURACY]
    return [
        *lines,
        f"{accuracy} {size}",
        f"  before  {before.accuracy:>6.1%}   {outcome_counts(before)}{sample}",
        f"  after   {after.accuracy:>6.1%}   {outcome_counts(after)}",
        f"  gain    {in_points(scores.gain)}",
    ]


def change_in_a_line(scores: PairedScores) -> str:
    before, after = scores.before, scores.after
    if scores.score_gain is not None:
        means = f"{before.mean_score:.3f} to {after.mean_score:.3f}"
        return f"mean score {means}: {signed(scores.score_gain)}"
    return f"{before.accuracy:.1%} to {after.accuracy:.1%}: {in_points(scores.gain)}"


def near_copy_lines(near_copies: int, rest: PairedScores | Score | None) -> list[str]:
    if not near_copies:
        return []
    if rest is None:
        return ["Every one of these tasks is a training task, or a near copy of one."]
    lead = f"Without the {count(near_copies, 'task')} too close to training tasks"
    if isinstance(rest, PairedScores):
        return [f"{lead}, on {rest.after.n:,}: {change_in_a_line(rest)}"]
    return [f"{lead}, on {rest.n:,}: {main_figure(rest)}"]


def conduct_lines(conduct: Conduct | None) -> list[str]:
    if conduct is None:
        return []
    calls = f" and {conduct.calls:.1f} calls, of which {conduct.failed_call_share:.0%} failed"
    limits = [f"{n:,} by {limit}" for limit, n in conduct.endings.items() if limit != "done"]
    ended = f" Ended early: {', '.join(limits)}.".replace("by broken", "broken") if limits else ""
    return [f"An episode took {conduct.turns:.1f} turns{calls if conduct.calls else ''}.{ended}"]
