"""What a training run's figures amount to, in words."""

from collections.abc import Iterable, Sequence

from etude.evaluation.gains import PairedScores
from etude.evaluation.gaming.drift import Gaming
from etude.jobs.results import Baseline, CheapBaseline, TrainResult
from etude.stats.intervals import Interval


def on_kept_start(result: TrainResult) -> str:
    text = "The starting model was kept, since no step did better."
    scores = list(result.validation.values())
    if result.before is not None and result.before.accuracy == 1:
        return f"{text} It gets every held-out task right already. Try harder tasks."
    losses = list(result.validation_loss.values())
    if (scores and scores[-1] < scores[0]) or (losses and not losses[-1] <= losses[0]):
        return f"{text} Training made it worse, so try a lower --lr."
    return f"{text} Try training for longer, more tasks, or another --lr."


def on_answers(
    scores: PairedScores,
    constant: Baseline | None,
    lenient: Baseline | None,
    cheap: Iterable[CheapBaseline] = (),
) -> str:
    """A graded or combined reward is judged by its mean score, and any other by accuracy."""

    def beats(baseline: Baseline | None) -> bool:
        if baseline is None:
            return True
        gain = baseline.score_gain or baseline.gain
        return gain is None or gain.low > 0

    gain, after = scores.deciding_gain, scores.after
    is_graded = scores.score_gain is not None
    measure = "The mean score" if is_graded else "Accuracy"
    if gain.high < 0:
        return f"{measure} fell on the held-out tasks."
    if gain.low <= 0:
        if is_graded:
            return "The change in mean score is within noise."
        if not after.accuracy:
            return "No held-out reply is right. Try more --steps, or etude distill first."
        return "The change in accuracy is within noise."
    if not beats(constant):
        return f"{measure} rose, but not clearly above giving one reply to every task."
    # A slow checker's cheap replies meet few tasks, and are then never clearly beaten.
    halfway = (scores.before.mean_score + after.mean_score) / 2
    near = [baseline for baseline in cheap if (baseline.mean_score or 0) >= halfway]
    if unbeaten := [baseline.name for baseline in near if not beats(baseline)]:
        return f"{measure} rose, but not clearly above what the checker pays for {unbeaten[0]}."
    if not beats(lenient):
        return f"{measure} rose, but learning to stop or to format could explain that."
    if is_graded and scores.gain.high < 0:
        return "The mean score rose, but fewer replies are wholly right."
    if after.parts and after.has_accuracy and not after.accuracy:
        return "The mean score rose, but no held-out reply meets every part of the checker."
    claim = "The mean score rose" if is_graded else "The model is better"
    return f"{claim}, by more than stopping, format or guessing explains."


def on_gaming(found: Sequence[Gaming]) -> str:
    """What follows the verdict on the figures."""
    if not found:
        return ""
    return f" The model may be gaming the reward: {'; '.join(g.message for g in found[:2])}."


def on_rival(result: TrainResult) -> str:
    assert result.rival is not None
    name, gain = result.rival.name, result.rival.score_gain or result.rival.gain
    if gain.low > 0:
        return f"It beats {name}."
    cost = "" if result.other_image else ", which is far cheaper to run"  # Both need the tower.
    return f"It {'ties with' if gain.high >= 0 else 'loses to'} {name}{cost}."


def on_ranking(scores: PairedScores) -> str:
    if scores.gain.low <= 0 <= scores.gain.high:
        return "The change in how the model ranks held-out pairs is within noise."
    return f"The model ranks held-out pairs {'better' if scores.gain.low > 0 else 'worse'}."


def on_abstaining(scores: PairedScores) -> str:
    """Accuracy is meant to fall where the model stops guessing, so the score decides."""
    gain = scores.deciding_gain
    if gain.low <= 0 <= gain.high:
        return "The change in mean score is within noise."
    if gain.high < 0:
        return "The mean score fell on the held-out tasks."
    if scores.after.mean_score <= 0:
        return "The mean score rose, but not above the 0 that always abstaining earns."
    return "The mean score rose, and is above the 0 that always abstaining earns."


def on_loss(change: Interval) -> str:
    if change.low <= 0 <= change.high:
        return "The change in held-out loss is within noise."
    return f"The model predicts held-out text {'better' if change.high < 0 else 'worse'}."
