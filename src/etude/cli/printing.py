"""Results in words."""

import re
import textwrap

from etude.api.results import Baseline, GradeResult, TrainResult
from etude.evaluation.scores import Score
from etude.stats.intervals import Interval

WIDTH = 100


def printable(text: str) -> str:
    """Escapes control characters, so that a file or a reply cannot drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def _line(text: str, width: int = WIDTH - 16) -> str:
    text = " ".join(text.split())
    return text if len(text) <= width else f"{text[: width - 1]}…"


def _points(gain: Interval) -> str:
    value, low, high = (f"{100 * share:+.1f}" for share in (gain.value, gain.low, gain.high))
    return f"{value} points (95% interval {low} to {high})"


def _outcomes(score: Score) -> str:
    counts = {name.replace("_", " "): n for name, n in score.outcomes.items() if n}
    return ", ".join(f"{n:,} {name}" for name, n in counts.items())


def _against(label: str, baseline: Baseline | None) -> list[str]:
    if baseline is None or baseline.gain is None:
        return []
    return [f"  {label:<36}{baseline.accuracy:>6.1%}   {_points(baseline.gain)}"]


def _verdict(result: TrainResult) -> str:
    def beats(baseline: Baseline | None) -> bool:
        return baseline is None or baseline.gain is None or baseline.gain.low > 0

    assert result.gain is not None
    if result.gain.high < 0:
        return "The model got worse. Try a lower --lr."
    if result.gain.low <= 0:
        scored = result.score_gain is not None and result.score_gain.low > 0
        lead = "The mean score rose, but the" if scored else "The"
        return f"{lead} change in accuracy is within noise."
    if not beats(result.constant):
        return "Accuracy rose, but not clearly above giving one reply to every task."
    if not beats(result.lenient):
        return "Accuracy rose, but learning to stop or to format could explain that."
    return "The model is better, by more than stopping, format or guessing explains."


def _held_out(result: TrainResult) -> list[str]:
    before, after, gain = result.before, result.after, result.gain
    if before is None or after is None or gain is None:
        return ["No tasks were held out, so the gain is not measured."]
    lines = []
    for change in result.examples:
        lines += [f"Prompt          {_line(change.prompt)}"]
        lines += [f"  answer        {_line(change.answer)}"] if change.answer else []
        for name, reply, right in (
            ("before", change.before, change.right_before),
            ("after", change.after, change.right_after),
        ):
            lines += [f"  {name:<7}{'right' if right else 'wrong'}  {_line(reply)}"]
    lines += [
        "",
        f"Held-out accuracy on {after.n:,} tasks",
        f"  before  {before.accuracy:>6.1%}   {_outcomes(before)}",
        f"  after   {after.accuracy:>6.1%}   {_outcomes(after)}",
        f"  gain    {_points(gain)}",
    ]
    if result.lenient is not None:
        format_only = 100 * (result.lenient.accuracy - before.accuracy)
        lines += [f"          of which {format_only:+.1f} needed only stopping or format"]
    if (scored := result.score_gain) is not None:
        lines += [
            f"Mean score {before.mean_score:.3f} before, {after.mean_score:.3f} after: "
            f"{scored.value:+.3f} (95% interval {scored.low:+.3f} to {scored.high:+.3f})"
        ]
    return [
        *lines,
        "Gain over",
        *_against("the base, given room and leniency", result.lenient),
        *_against("the best constant reply", result.constant),
        "",
        _verdict(result),
    ]


def train_summary(result: TrainResult) -> str:
    lines = ["", *_held_out(result)]
    if result.reference_share is not None:
        lines += [
            f"{result.reference_share:.0%} of the groups learned from their reference answer."
        ]
    lines += [textwrap.fill(f"Warning: {warning}", WIDTH) for warning in result.warnings]
    lines += [f"The model is in {result.model}"]
    if result.system:
        lines += ["Use it with this system prompt:", textwrap.indent(result.system, "  ")]
    return printable("\n".join(lines))


def grade_summary(result: GradeResult) -> str:
    text = (
        f"Accuracy {result.accuracy:.1%} (95% interval {result.low:.1%} to {result.high:.1%}) "
        f"on {result.n:,} replies: {_outcomes(result)}."
    )
    if result.mean_score != result.accuracy:
        text += f"\nMean score {result.mean_score:.3f}."
    return text
