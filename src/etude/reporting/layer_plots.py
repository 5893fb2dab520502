"""A probe's curves over a model's layers."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from etude.reporting.plots import BLUE, GREY, ORANGE, svg

Points = Sequence[Mapping[str, Any]]


def layer_plots(measures: Points) -> dict[str, str]:
    """By title. What follows a comma in a measure's name is a control, in the same plot."""
    plots: dict[str, dict[str, list[Mapping[str, Any]]]] = {}
    for measure in measures:
        if measure.get("layer"):
            title, _, control = measure["name"].partition(", ")
            plots.setdefault(title, {}).setdefault(control, []).append(measure)
    return {title: svg(partial(_draw, lines), title) for title, lines in plots.items()}


def _draw(lines: Mapping[str, Points], axes: Axes) -> None:
    for control, points in lines.items():
        layers, values, lows, highs, before = (
            [point[name] for point in points]
            for name in ("layer", "value", "low", "high", "before")
        )
        colour, label = (GREY, "shuffled labels") if control else (BLUE, "this model")
        axes.plot(layers, values, color=colour, label=label)
        axes.fill_between(layers, lows, highs, color=colour, alpha=0.15, linewidth=0)
        if not control and None not in before:
            axes.plot(layers, before, color=ORANGE, label="before")
    lowest, highest = axes.get_ylim()
    axes.set_ylim(max(-1, lowest), min(1.02, highest))
    axes.set_xlabel("layer", color=GREY)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.legend(labelcolor=GREY)
