"""The plots of a calibration, and of strategies against their cost."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from etude.experience.findings import Calibration
from etude.reporting.plots import BLUE, GREY, ORANGE, PAPER, svg
from etude.stats.intervals import wilson


def calibration_plots(found: Calibration | None) -> dict[str, str]:
    if found is None:
        return {}
    drawings = {"Reliability": _reliability, "Risk against coverage": _risk}
    return {title: svg(partial(draw, found), title, (5.4, 3)) for title, draw in drawings.items()}


def cost_plot(rows: Sequence[Mapping[str, Any]]) -> str:
    return svg(partial(_costs, rows), "strategies", (5.4, 3)) if rows else ""


def _label(axes: Axes, x: str, y: str) -> None:
    axes.set_xlabel(x, color=GREY)
    axes.set_ylabel(y, color=GREY)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=None))


def _reliability(found: Calibration, axes: Axes) -> None:
    x, y, sizes = np.transpose(found.reliability)
    ends = [wilson(share * n, n) for share, n in zip(y, sizes, strict=True)]
    axes.axline((0, 0), slope=1, color=GREY, linewidth=1, linestyle=":")
    axes.vlines(x, [end.low for end in ends], [end.high for end in ends], color=BLUE, alpha=0.4)
    axes.scatter(x, y, 12 + 120 * sizes / sizes.sum(), color=BLUE, zorder=3, clip_on=False)
    axes.set(xlim=(0, 1), ylim=(0, 1))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    _label(axes, "confidence", "right")


def _risk(found: Calibration, axes: Axes) -> None:
    coverage, risk = np.transpose(found.risk_coverage)
    axes.plot(coverage, risk, color=BLUE, marker="o" if len(risk) < 20 else "")
    if found.max_error is not None:
        axes.axhline(
            found.max_error, color=ORANGE, linewidth=1, linestyle="--", label="--max-error"
        )
        if found.error is not None:
            axes.plot(found.coverage, found.error, "o", color=ORANGE, label="at the threshold")
        axes.legend()
    axes.set_xlim(0, 1.02)
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    _label(axes, "answered, the surest first", "wrong among those")


def _costs(rows: Sequence[Mapping[str, Any]], axes: Axes) -> None:
    """Points have the numbers of the table's rows, since names would overlap."""
    for number, row in enumerate(rows, 1):
        figure = row.get("score_interval") or {**row, "value": row["accuracy"]}
        point = max(1, row["tokens"]), figure["value"]
        axes.vlines(point[0], figure["low"], figure["high"], color=BLUE, alpha=0.35)
        axes.plot(*point, "o", color=BLUE, ms=12)
        axes.annotate(
            str(number), point, color=PAPER, ha="center", va="center_baseline", fontsize=8
        )
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    is_graded = any(row.get("score_interval") for row in rows)
    _label(axes, "tokens a task", "mean score" if is_graded else "accuracy")
