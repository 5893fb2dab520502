"""The page of a search: its graph, and which settings mattered. Its plots hold no one's text."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from etude.experience.searching.findings import Effect
from etude.experience.searching.overview import Entry, Overview
from etude.experience.searching.space import in_words
from etude.reporting.plots import BLUE, GREY, ORANGE, PAPER, svg
from etude.reporting.templates import asset, offline_page
from etude.stats.wording import gain_in_words, score_in_words

MOST_SHOWN, MOST_EFFECTS = 500, 30
"""The latest contributions, and the largest effects."""
NO_SCORE = 0.04
"""Where those with no metric are drawn, as a share of the plot's height."""
MARKS: dict[str, dict[str, Any]] = {
    "finished": {"marker": "o", "color": BLUE},
    "stopped early": {"marker": "o", "color": BLUE, "markerfacecolor": PAPER},
    "verification": {"marker": "D", "color": ORANGE},
    "failed": {"marker": "x", "color": GREY},
    "added by others": {"marker": "s", "color": GREY},
}


def render(name: str, overview: Overview, final: dict[str, Any] | None, command: str | None) -> str:
    script = asset("attempts.js")  # It has the button that copies a command.
    shown = sections(overview, final, command)
    return offline_page("search_report.html", script, name=name, **shown)


def sections(
    overview: Overview, final: dict[str, Any] | None, command: str | None
) -> dict[str, Any]:
    """What the template `search_sections.html` shows. `final` is the last run's result."""
    entries = [entry for entry in overview.entries() if entry.kind != "report"]
    numbers = {entry.id: number for number, entry in enumerate(entries, 1)}
    shown, effects = entries[-MOST_SHOWN:], overview.effects()[:MOST_EFFECTS]
    graph = svg(partial(_graph, shown, numbers, overview), "graph", (9, 3.2)) if shown else None
    return {
        "overview": overview,
        "entries": shown,
        "numbers": numbers,
        "graph": graph,
        "effects": list(zip(effects, _bars(effects), strict=True)),
        "final": final,
        "repeating": command,
        "in_words": in_words,
        "score": partial(score_in_words, is_graded=overview.is_graded),
        "gain": partial(gain_in_words, is_graded=overview.is_graded),
    }


def _bars(effects: Sequence[Effect]) -> list[tuple[float, ...]]:
    """The low end, the value and the high end of each, in percent of an axis with 0 at 50."""
    ends = [(each.gain.low, each.gain.value, each.gain.high) for each in effects]
    reach = max([1e-9, *(abs(end) for each in ends for end in each)])
    return [tuple(round(50 + 47 * end / reach, 1) for end in each) for each in ends]


def _mark(entry: Entry) -> str:
    if entry.status is None:
        return "added by others"
    if entry.status == "failed":
        return "failed"
    if entry.kind == "verification":
        return "verification"
    return "stopped early" if entry.status == "stopped" else "finished"


def _graph(entries: list[Entry], numbers: dict[str, int], overview: Overview, axes: Axes) -> None:
    """Each at its number and its metric, with a line from each parent."""
    metrics = [entry.metric for entry in entries if entry.metric is not None] or [0.0]
    spread = max(max(metrics) - min(metrics), 0.05 * max(1, *map(abs, metrics)))
    low, high = min(metrics) - 0.25 * spread, max(metrics) + 0.15 * spread
    places = {
        entry.id: (
            numbers[entry.id],
            low + NO_SCORE * (high - low) if entry.metric is None else entry.metric,
        )
        for entry in entries
    }
    if (usual := overview.default_metric) is not None:
        axes.axhline(usual, color=GREY, linewidth=1, linestyle=":", label="the defaults")
    for entry in entries:
        for parent in filter(places.__contains__, entry.parents):
            x, y = zip(places[parent], places[entry.id], strict=True)
            axes.plot(x, y, color=GREY, linewidth=0.8, alpha=0.6)
    for name, style in MARKS.items():
        if points := [places[entry.id] for entry in entries if _mark(entry) == name]:
            axes.plot(*zip(*points, strict=True), linestyle="none", label=name, **style)
    axes.set_ylim(low, high)
    axes.set_xlabel("number in the table", color=GREY)
    axes.xaxis.set_major_locator(MaxNLocator(20, integer=True, min_n_ticks=1))
    if not overview.is_graded:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=6)
