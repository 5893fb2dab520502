"""The report's curves, as SVG. They hold no text from a user or a model."""

import io
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from etude.core.step import LOGGED, PARTS, SampledStep
from etude.evaluation.scores import Score, score_groups
from etude.reporting.facts import Facts
from etude.stats.intervals import Interval

BLUE, ORANGE, GREY, GRID, PAPER = "#2563a8", "#c8570a", "#5f6b7a", "#e6e9ee", "#fffffe"
THEMED = {BLUE: "accent", ORANGE: "warm", GREY: "quiet", GRID: "line", PAPER: "paper"}
"""Each is replaced by this variable of the style sheet, so that plots follow the theme."""
MAX_POINTS = 400
NO_CURVE = ("stage", "solved_share")
"""Measures that other curves show."""
STYLE = {
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": GRID,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "legend.frameon": False,
    "legend.fontsize": 8,
}
_drawing = threading.Lock()
"""matplotlib's settings are global, and the web app has several threads."""


def curves(facts: Facts, most: int | None = None) -> dict[str, str]:
    """By title, the `most` important. Each spans the steps that measure it, so that a long
    supervised start does not squeeze the few steps after it."""
    if not (steps := facts.steps):
        return {}
    sampled, found = facts.sampled, dict[str, str]()

    def add(title: str, draw: Callable[[Axes], object], over: Collection[int]) -> None:
        if len(found) != most:
            found[title] = svg(partial(_by_step, draw, over, facts.supervised_steps), title)

    def add_line(title: str, values: Mapping[int, float]) -> None:
        if values:
            add(title, lambda axes: _line(axes, values), values)

    whole_run, sampling = (0, len(steps)), [step.step for step in sampled]
    offline = [step for step in steps if not isinstance(step, SampledStep)]
    add_line("Loss", {step.step: step.loss for step in offline if step.loss is not None})
    title = "Reward of the greedy replies" if facts.is_search else "Reward"
    add_line(title, {step.step: step.reward for step in sampled})
    if facts.is_training:
        held_out = _held_out_scores(facts)
        scores = [*facts.validation.values(), *held_out.values()]
        draw = partial(_held_out, facts.validation, held_out)
        if any(score.score_interval for score in scores):
            add("Mean score on tasks not trained on", partial(draw, _mean_score), whole_run)
        if scores and all(score.has_accuracy for score in scores):
            add("Accuracy on tasks not trained on", partial(draw, _accuracy), whole_run)
    if losses := facts.validation_loss:
        add("Validation loss", partial(_points, losses), whole_run)
    if sampled and facts.is_search:
        add("Share of a step's tasks", partial(_solved, sampled), sampling)
        add_line("Attempts in a step", {step.step: step.attempts for step in sampled})
    elif sampled:
        lengths = {step.step: step.sampled_tokens / step.attempts for step in sampled}
        add_line("Tokens in a reply", lengths)
        add_line("Entropy of a token, in nats", {step.step: step.entropy for step in sampled})
        add("Share of groups", partial(_shares, sampled), sampling)
    for name in dict.fromkeys(name for step in steps for name in step.measures):
        values = {step.step: step.measures[name] for step in steps if name in step.measures}
        if name.startswith((PARTS, LOGGED)):
            add_line(name.replace(PARTS, "Part: ", 1).replace(LOGGED, "Logged: ", 1), values)
        elif name not in NO_CURVE and any(values.values()):
            add_line(name.replace("_", " ").capitalize(), values)
    if critic := (facts.result or {}).get("findings", {}).get("critic"):
        found["The critic beside continuations"] = svg(partial(_critic, critic["points"]), "critic")
    return found


def _by_step(
    draw: Callable[[Axes], object], steps: Collection[int], supervised_steps: int, axes: Axes
) -> None:
    draw(axes)
    first, last = min(steps), max(steps)
    if first < supervised_steps < last:
        axes.axvline(supervised_steps, color=GREY, linewidth=1, linestyle=":")
    margin = 0.03 * (last - first) or 0.5
    axes.set_xlim(first - margin, last + margin)
    axes.set_xlabel("step", color=GREY)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.ticklabel_format(axis="x", useOffset=False)


def _points(values: Mapping[int, float], axes: Axes) -> None:
    axes.plot(list(values), list(values.values()), ".-", color=BLUE)


def _critic(points: Sequence[Mapping[str, float]], axes: Axes) -> None:
    rewards, values = ([point[name] for point in points] for name in ("reward", "value"))
    axes.axline((0, 0), slope=1, color=GREY, linewidth=1, linestyle=":")
    axes.plot(rewards, values, "o", color=BLUE, alpha=0.7, ms=4)
    axes.set_xlabel("mean reward of the continuations", color=GREY)
    axes.set_ylabel("value", color=GREY)


def svg(draw: Callable[[Axes], object], salt: str, size: tuple[float, float] = (3.9, 2.3)) -> str:
    metadata = {"Date": None, "Creator": None}
    with _drawing, rc_context({**STYLE, "svg.hashsalt": salt}):  # type: ignore[dict-item]
        figure = Figure(figsize=size, layout="constrained")
        draw(figure.subplots())
        buffer = io.StringIO()
        figure.savefig(buffer, format="svg", metadata=metadata, transparent=True)
    text = buffer.getvalue()
    for colour, variable in THEMED.items():
        text = text.replace(colour, f"var(--{variable})")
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


def _solved(steps: Sequence[SampledStep], axes: Axes) -> None:
    _line(axes, {step.step: step.accuracy for step in steps}, label="right greedily")
    solved = {step.step: step.measures["solved_share"] for step in steps}
    _line(axes, solved, ORANGE, "with a known solution")
    _as_shares(axes)


def _shares(steps: Sequence[SampledStep], axes: Axes) -> None:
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
    best_step = (facts.result or {}).get("best_step", -1)
    places = {0: facts.before, **facts.supervised, best_step: facts.final}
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
