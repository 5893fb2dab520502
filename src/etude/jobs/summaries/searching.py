"""A search and its record, in words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from etude.core.text import count, duration
from etude.experience.searching.findings import Effect
from etude.experience.searching.overview import SHORT_ID, Entry
from etude.experience.searching.space import in_words
from etude.jobs.summaries.figures import on_one_line, warning_lines
from etude.jobs.summaries.learning import stage_in_a_line
from etude.jobs.summaries.tables import aligned
from etude.stats.wording import gain_in_words, score_in_words

if TYPE_CHECKING:
    from etude.jobs.results import Contributed, Frontier, SearchResult

SHOWN_ENTRIES, SHOWN_EFFECTS = 20, 5


def _best(entries: Sequence[Entry]) -> tuple[list[Entry], list[str]]:
    """Those to show, in their order: the best and the latest. And a line about the rest."""
    if len(entries) <= SHOWN_ENTRIES:
        return list(entries), []
    scored = [entry for entry in entries if entry.metric is not None]
    best = sorted(scored, key=lambda entry: -(entry.metric or 0))[: SHOWN_ENTRIES // 2]
    ids = {entry.id for entry in (entries[0], *best, *entries[-SHOWN_ENTRIES // 2 :])}
    shown = [entry for entry in entries if entry.id in ids]
    return shown, [f"And {len(entries) - len(shown):,} more, which --json lists."]


def _effect_lines(effects: Sequence[Effect], *, is_graded: bool) -> list[str]:
    if not effects:
        return []
    rows = [["Setting", "Gain over its default", ""]]
    for effect in effects[:SHOWN_EFFECTS]:
        name = on_one_line(in_words({effect.setting: effect.value}), 40)
        rows.append([name, gain_in_words(effect.gain, is_graded=is_graded), effect.finding])
    return ["", *aligned(rows)]


def search_summary(result: SearchResult) -> str:
    shown, rest = _best(result.trials)
    rows = [["Trial", "Validation", "Time", "Settings", ""]]
    for entry in shown:
        rows.append(
            [
                entry.short_id,
                score_in_words(entry.metric, is_graded=result.is_graded),
                duration(entry.seconds or 0),
                on_one_line(entry.description, 60),
                "" if entry.outcome == "finished" else on_one_line(entry.outcome, 60),
            ]
        )
    lines = ["", *aligned(rows), *rest]
    lines += [*_effect_lines(result.effects, is_graded=result.is_graded), "", result.verdict]
    if result.final is not None:
        lines += [f"The last run, on the held-out tasks: {stage_in_a_line(result.final)}"]
        lines += [*warning_lines(result.final["warnings"]), f"Its model is in {result.best.model}"]
    if result.best.command:
        lines += [f"To repeat it: {result.best.command}"]
    return "\n".join([*lines, f"The search is in {result.run}, and the report in {result.report}"])


def frontier_summary(result: Frontier) -> str:
    if not result.contributions:
        return "No trial has ended yet."
    shown, rest = _best(result.contributions)
    rows = [["Id", "Builds on", "By", "Validation", "Evidence", "Attention", "", ""]]
    for entry in shown:
        rows.append(
            [
                entry.short_id,
                on_one_line(" ".join(each[:SHORT_ID] for each in entry.parents), 18),
                on_one_line(entry.account, 16),
                score_in_words(entry.metric, is_graded=result.is_graded),
                str(entry.evidence),
                "" if entry.attention is None else f"{entry.attention:.0f}",
                on_one_line(entry.outcome, 24),
                on_one_line(entry.description, 60),
            ]
        )
    by_id = {entry.id: entry for entry in result.contributions}
    slots = [
        [name.replace("_", "-"), by_id[each].short_id, on_one_line(by_id[each].description, 60)]
        for name, each in vars(result.slots).items()
        if each is not None
    ]
    lines = [*aligned(rows), *rest, *_effect_lines(result.effects, is_graded=result.is_graded)]
    return "\n".join([*lines, *(["", "To build on:", *aligned(slots)] if slots else [])])


def contributed_summary(result: Contributed) -> str:
    on = f", on {count(len(result.parents), 'parent')}" if result.parents else ""
    return f"Added the {result.kind} {result.id[:SHORT_ID]}{on}."
