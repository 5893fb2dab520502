"""The report's curves, as SVG. They hold no text from a user or a model."""

import io
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from etude.core.step import SampledStep
from etude.evaluation.scores import Score, score_groups
from etude.reporting.facts import Facts
from etude.stats.intervals import Interval

BLUE, ORANGE, GREY = "#2563a8", "#c8570a", "#5f6b7a"
MAX_POINTS = 400
STYLE = {
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": "#e6e9ee",
    "xtick.color": GREY,
    "ytick.color": GREY,
    "legend.frameon": False,
    "legend.fontsize": 8,
}


def curves(facts: Facts) -> dict[str, str]:
    """By title."""
    if not (steps := facts.steps):
        return {}
    sampled, drawings = facts.sampled, dict[str, Callable[[Axes], object]]()

    def add(title: str, values: Mapping[int, float]) -> None:
        if values:
            drawings[title] = lambda axes: _line(axes, values)

    offline = [step for step in steps if not isinstance(step, SampledStep)]
    add("Loss", {step.step: step.loss for step in offline if step.loss is not None})
    add("Reward", {step.step: step.reward for step in sampled})
    if facts.is_training:
        held_out = _held_out_scores(facts)
        scores = [*facts.validation.values(), *held_out.values()]
        if any(score.score_interval for score in scores):
            title = "Mean score on tasks not trained on"
            drawings[title] = partial(_held_out, facts.validation, held_out, _mean_score)
        if scores and all(score.has_accuracy for score in scores):
            title = "Accuracy on tasks not trained on"
            drawings[title] = partial(_held_out, facts.validation, held_out, _accuracy)
    if losses := facts.validation_loss:
        drawings["Validation loss"] = lambda axes: axes.plot(
            list(losses), list(losses.values()), ".-", color=BLUE
        )
    add("Tokens in a reply", {step.step: step.sampled_tokens / step.attempts for step in sampled})
    add("Entropy of a token, in nats", {step.step: step.entropy for step in sampled})
    if sampled:
        drawings["Share of groups"] = lambda axes: _shares(axes, sampled)
    for name in dict.fromkeys(name for step in steps for name in step.measures):
        values = {step.step: step.measures[name] for step in steps if name in step.measures}
        if any(values.values()):
            add(name.replace("_", " ").capitalize(), values)
    found = {
        title: svg(partial(_by_step, draw, len(steps)), title) for title, draw in drawings.items()
    }
    if critic := (facts.result or {}).get("findings", {}).get("critic"):
        found["The critic beside continuations"] = svg(partial(_critic, critic["points"]), "critic")
    return found


def _by_step(draw: Callable[[Axes], object], steps: int, axes: Axes) -> None:
    draw(axes)
    axes.set_xlim(-0.03 * steps, 1.03 * steps)
    axes.set_xlabel("step", color=GREY)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))


def _critic(points: Sequence[Mapping[str, float]], axes: Axes) -> None:
    rewards, values = ([point[name] for point in points] for name in ("reward", "value"))
    axes.axline((0, 0), slope=1, color=GREY, linewidth=1, linestyle=":")
    axes.plot(rewards, values, "o", color=BLUE, alpha=0.7, ms=4)
    axes.set_xlabel("mean reward of the continuations", color=GREY)
    axes.set_ylabel("value", color=GREY)


def svg(draw: Callable[[Axes], object], salt: str, size: tuple[float, float] = (3.9, 2.3)) -> str:
    with rc_context({**STYLE, "svg.hashsalt": salt}):  # type: ignore[dict-item]
        figure = Figure(figsize=size, layout="constrained")
        draw(figure.subplots())
        buffer = io.StringIO()
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    text = buffer.getvalue()
    return text[text.index("<svg") :]


def _line(
    axes: Axes, values: Mapping[int, float], colour: str = BLUE, label: str | None = None
) -> None:
    """Each step faintly, under a moving mean."""
    x, y = np.array(list(values)), np.array(list(values.values()))
    window, every = np.ones(2 * (len(y) // 20) + 1), 1 + len(y) // MAX_POINTS
    smooth = np.convolve(y, window, "same") / np.convolve(np.ones(len(y)), window, "same")
    axes.plot(x[::every], y[::every], color=colour, alpha=0.25, linewidth=1)
    marker = "o" if len(y) < 3 else None
    axes.plot(x[::every], smooth[::every], color=colour, linewidth=1.8, label=label, marker=marker)
    axes.update_datalim([(x[0], 0)])


def _as_shares(axes: Axes) -> None:
    axes.set_ylim(-0.03, 1.03)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _legend(axes)


def _legend(axes: Axes) -> None:
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)


def _shares(axes: Axes, steps: Sequence[SampledStep]) -> None:
    _line(axes, {step.step: step.signal_share for step in steps}, label="with signal")
    if any(step.reference_share for step in steps):
        _line(
            axes,
            {step.step: step.reference_share for step in steps},
            ORANGE,
            "taught the reference",
        )
    _as_shares(axes)


def _held_out_scores(facts: Facts) -> dict[int, Score]:
    """By the step of the weights."""
    places = {0: facts.before, (facts.result or {}).get("best_step", -1): facts.final}
    return {step: score_groups(groups, facts.grouping) for step, groups in places.items() if groups}


def _accuracy(score: Score) -> Interval:
    return Interval(score.accuracy, score.low, score.high)


def _mean_score(score: Score) -> Interval:
    return score.score_interval or _accuracy(score)


def _held_out(
    validation: Mapping[int, Score],
    held_out: Mapping[int, Score],
    measure: Callable[[Score], Interval],
    axes: Axes,
) -> None:
    if validation:
        x, found = list(validation), list(map(measure, validation.values()))
        axes.plot(x, [each.value for each in found], ".-", color=BLUE, label="validation")
        lows, highs = [each.low for each in found], [each.high for each in found]
        axes.fill_between(x, lows, highs, color=BLUE, alpha=0.12, linewidth=0)
    if held_out:
        x, found = list(held_out), list(map(measure, held_out.values()))
        axes.plot(x, [each.value for each in found], "s", ms=4, color=ORANGE, label="held out")
        axes.vlines(x, [each.low for each in found], [each.high for each in found], color=ORANGE)
    if measure is _accuracy:
        _as_shares(axes)
    else:
        _legend(axes)
