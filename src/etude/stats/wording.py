"""Scores and gains as a table shows them: in percent and points, unless they are graded."""

from etude.stats.intervals import Interval


def score_in_words(score: float | None, *, is_graded: bool) -> str:
    if score is None:
        return ""
    return f"{score:.3f}" if is_graded else f"{score:.1%}"


def gain_in_words(gain: Interval | None, *, is_graded: bool) -> str:
    if gain is None:
        return ""
    if is_graded:
        return f"{gain.value:+.3f} ({gain.low:+.3f} to {gain.high:+.3f})"
    return f"{100 * gain.value:+.1f} ({100 * gain.low:+.1f} to {100 * gain.high:+.1f})"
