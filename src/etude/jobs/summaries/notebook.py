"""Results as a notebook shows them."""

from __future__ import annotations

from dataclasses import fields, is_dataclass
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from etude.core.text import excerpt
from etude.evaluation.scores import Score
from etude.jobs.summaries.figures import in_points, on_one_line, signed
from etude.stats.intervals import Interval

if TYPE_CHECKING:
    from etude.jobs.results import TrainResult

SHOWN_FIELDS = 6
_FRAME = '<div class="tex2jax_ignore mathjax_ignore">{}</div>'
"""Or a notebook would set whatever lies between two dollar signs as a formula."""


def short_repr(result: Any, names: tuple[str, ...]) -> str:
    """Of the fields with these `names`, or else of the first few that are no collections."""
    assert is_dataclass(result)
    values = {name: getattr(result, name) for name in names or [f.name for f in fields(result)]}
    shown = [f"{name}={text}" for name, value in values.items() if (text := _brief(value))]
    return f"{type(result).__name__}({', '.join(shown[:SHOWN_FIELDS])}, …)"


def _brief(value: Any) -> str:
    if isinstance(value, Score):
        value = value.mean_score if value.score_interval else value.accuracy
    if isinstance(value, Interval):
        return f"{value.value:+.3f} ({value.low:+.3f} to {value.high:+.3f})"
    if isinstance(value, str | Path):
        return excerpt(str(value), 100)
    if isinstance(value, float):
        return f"{value:.3f}"
    return repr(value) if isinstance(value, int) else ""


def text_html(text: str) -> str:
    return _FRAME.format(_pre(text))


def _pre(text: str) -> str:
    return f'<pre style="white-space: pre-wrap">{escape(text.strip())}</pre>'


def _table(header: list[str], rows: list[list[str]]) -> str:
    def row(tag: str, cells: list[str]) -> str:
        each = (f'<{tag} style="text-align: left">{escape(cell)}</{tag}>' for cell in cells)
        return f"<tr>{''.join(each)}</tr>"

    body = "".join(row("td", cells) for cells in rows)
    return f"<table><thead>{row('th', header)}</thead><tbody>{body}</tbody></table>" if rows else ""


def train_html(result: TrainResult, summary: str) -> str:
    blocks = [f"<p><strong>{escape(result.verdict)}</strong></p>"]
    for gaming in result.gaming:
        rows = [[e.prompt, e.reply, f"{e.score:.2f}"] for e in gaming.examples]
        blocks.append(_table(["Prompt", gaming.message, "Score"], rows))
    blocks += _figures(result)
    texts = ([change.prompt, change.before, change.after] for change in result.examples)
    rows = [[on_one_line(text, 200) for text in row] for row in texts]
    blocks.append(_table(["Prompt", "Before", "After"], rows))
    blocks += [f"<p>Warning: {escape(warning)}</p>" for warning in result.warnings]
    blocks.append(f"<details><summary>The whole summary</summary>{_pre(summary)}</details>")
    return _FRAME.format("".join(blocks))


def _figures(result: TrainResult) -> list[str]:
    before, after, rows = result.before, result.after, []
    if before is None or after is None or result.gain is None:
        return []
    if gain := result.score_gain:
        rows.append(
            ["Mean score", f"{before.mean_score:.3f}", f"{after.mean_score:.3f}", signed(gain)]
        )
    for name, mean in after.parts.items():
        if name in before.parts:
            rows.append([f"– {name}", f"{before.parts[name]:.3f}", f"{mean:.3f}", ""])
    if before.has_accuracy and after.has_accuracy:
        shares = [f"{before.accuracy:.1%}", f"{after.accuracy:.1%}"]
        rows.append(["Accuracy", *shares, in_points(result.gain)])
    cheap = [
        [each.name, on_one_line(each.example), f"{each.mean_score:.3f}"]
        for each in result.cheap.values()
    ]
    return [
        _table([f"{after.n:,} held-out tasks", "Before", "After", "Gain"], rows),
        _table(["Cheap reply", "For example", "Mean score"], cheap),
    ]
