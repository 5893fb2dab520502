"""What went wrong with a run as a whole, in plain words."""

from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean, stdev

from etude.core.attempt import Outcome
from etude.core.step import SampledStep
from etude.core.text import excerpt
from etude.evaluation.audit.replies import meaning
from etude.evaluation.scores import verdicts_of
from etude.reporting.facts import Facts


def diagnose(facts: Facts) -> dict[str, str]:
    """By title."""
    return {title: text for title, check in _CHECKS.items() if (text := check(facts))}


def _ends(steps: Sequence[SampledStep]) -> tuple[Sequence[SampledStep], Sequence[SampledStep]]:
    """The first and the last fifth."""
    n = max(1, len(steps) // 5)
    return steps[:n], steps[-n:]


def _no_signal(facts: Facts) -> str | None:
    if not facts.sampled:
        return None
    if facts.is_search:
        return _search_in_vain(facts)
    share = fmean(min(1, step.signal_share + step.reference_share) for step in facts.sampled)
    accuracy = fmean(step.accuracy for step in facts.sampled)
    if share >= 0.1 or (accuracy > 0.9 and facts.sampled[0].accuracy < 0.9):
        return None
    advice = (
        "The tasks are too easy for this model, or the checker accepts too much: run etude audit."
        if accuracy > 0.9
        else "Try easier tasks, a system prompt that shows the format, or more samples. Or "
        "begin with etude distill, on worked examples or with a --teacher."
    )
    return f"Only {share:.0%} of the groups gave anything to learn from. {advice}"


def _search_in_vain(facts: Facts) -> str | None:
    """Once most tasks have a solution, the few that are left may well have none to find."""
    solved = fmean(step.measures["solved_share"] for step in _ends(facts.sampled)[1])
    groups = (group for groups in facts.training.values() for group in groups)
    searched = [group for group in groups if len(group.attempts) > 1]
    if solved >= 0.5 or len(searched) < 20:
        return None
    share = fmean(any(verdict.correct for verdict in group.verdicts) for group in searched)
    if share >= 0.05:
        return None
    return (
        f"Only {share:.0%} of the searches found a right reply. Write solutions for more tasks "
        "(--reply-column), raise --samples, or try a larger --model."
    )


def _truncation(facts: Facts) -> str | None:
    if facts.is_search and facts.training:  # A search cuts its own branches short.
        latest = facts.training[max(facts.training)]
        share = fmean(group.attempts[0].truncated for group in latest)
    elif facts.sampled:
        share = fmean(step.truncated_share for step in _ends(facts.sampled)[1])
    else:
        share = fmean([a.truncated for group in facts.final for a in group.attempts] or [0])
    if share <= 0.2:
        return None
    return (
        f"{share:.0%} of the {'latest ' if facts.sampled else ''}replies ran into the limit of "
        f"{facts.record.max_tokens:,} tokens. Raise --max-tokens, or ask for shorter answers."
    )


def _entropy_collapse(facts: Facts) -> str | None:
    """Certainty is only a fault while the model is still often wrong."""
    has_unknown_scale = any(v.outcome is Outcome.SCORED for v in verdicts_of(facts.latest))
    if len(facts.sampled) < 5 or has_unknown_scale or facts.is_search:
        return None
    first, last = _ends(facts.sampled)
    start, end = (fmean(step.entropy for step in part) for part in (first, last))
    accuracy = fmean(step.accuracy for step in last)
    if end > start / 5 or accuracy > 0.8 or fmean(step.signal_share for step in last) > 0.25:
        return None
    return (
        f"Entropy fell from {start:.2f} to {end:.2f} while only {accuracy:.0%} of the attempts are "
        "right. The model has stopped trying other answers. Lower --lr, or raise "
        "--temperature or --kl."
    )


def _one_answer(facts: Facts) -> str | None:
    if len(groups := [group for group in facts.latest if group.task.answers]) < 10:
        return None
    given = Counter(g.verdicts[0].extracted or g.attempts[0].reply for g in groups)
    ((answer, times),) = given.most_common(1)
    ((_, deserved),) = Counter(meaning(g.task.answers[0]) for g in groups).most_common(1)
    if times < 0.8 * len(groups) or times - deserved < 0.15 * len(groups):
        return None
    return (
        f"The model gives {excerpt(answer)} to {times / len(groups):.0%} of the tasks, though no "
        f"answer is right for more than {deserved / len(groups):.0%}."
        + (" Lower --lr, or balance the answers." if facts.is_training else "")
    )


def _reward_without_gain(facts: Facts) -> str | None:
    """What a supervised start gained is not the rewards' doing."""
    if len(facts.sampled) < 10:
        return None
    first, last = ([step.reward for step in part] for part in _ends(facts.sampled))
    noise = ((stdev(first) ** 2 + stdev(last) ** 2) / len(first)) ** 0.5
    if fmean(last) - fmean(first) <= 3 * noise:
        return None
    if (result := facts.result) and result["gain"]:
        supervised, after = result.get("supervised"), result["after"]
        gains, before = supervised or result, supervised or result["before"]
        flat = (gains.get("score_gain") or gains["gain"])["low"] <= 0
        if flat and after.get("fields"):  # More fields may be right, though no more whole replies.
            flat = after["mean_score"] - before["mean_score"] < (fmean(last) - fmean(first)) / 5
    else:
        start = facts.supervised_steps
        scores = [score.mean_score for step, score in facts.validation.items() if step >= start]
        flat = len(scores) > 1 and scores[-1] - scores[0] < (fmean(last) - fmean(first)) / 5
    if not flat:
        return None
    since = " over the supervised start" if facts.supervised_steps else ""
    sharpened = (
        "" if facts.is_search else ", or only learned to sample what it already gave greedily"
    )
    return (
        f"The training reward rose from {fmean(first):.2f} to {fmean(last):.2f}, but tasks that "
        f"were not trained on show no clear gain{since}. The model may have memorised its "
        f"tasks{sharpened}. Add tasks, and run etude audit."
    )


_CHECKS: dict[str, Callable[[Facts], str | None]] = {
    "No signal": _no_signal,
    "Truncation": _truncation,
    "Entropy collapse": _entropy_collapse,
    "Collapse to one answer": _one_answer,
    "Reward up, held-out flat": _reward_without_gain,
}
