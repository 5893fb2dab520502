"""Puts the report together."""

from typing import Any

from etude.core.text import count
from etude.evaluation.scores import (
    Score,
    coverage_and_errors,
    leaving_out,
    pass_rates,
    score_groups,
)
from etude.reporting.breakdown import breakdowns, field_table
from etude.reporting.browser import browser, changes
from etude.reporting.diagnosis import diagnose
from etude.reporting.facts import Facts, read_facts
from etude.reporting.findings import in_words, workings_in_words
from etude.reporting.layer_plots import layer_plots
from etude.reporting.lineage import lineage_rows
from etude.reporting.next_steps import Commands, next_steps
from etude.reporting.plots import curves
from etude.reporting.templates import asset, offline_page
from etude.reporting.trust import calibration_plots, cost_plot
from etude.store.run import RunFolder


def render(folder: RunFolder, commands: Commands) -> str:
    facts = read_facts(folder)
    script = asset("attempts.js") + asset("report.js")
    return offline_page(
        "report.html", script, name=facts.name, browser=browser(facts), **sections(facts, commands)
    )


def sections(facts: Facts, commands: Commands) -> dict[str, Any]:
    """What the template `sections.html` shows."""
    measured = facts.final or facts.before
    is_scored = any(group.scores for group in measured) and not facts.is_probe
    score = score_groups(measured, facts.grouping) if is_scored else None
    rest = leaving_out(measured, facts.record.near_copies)
    without_near_copies = None
    if 0 < len(rest) < len(measured):
        without_near_copies = score_groups(rest, facts.grouping)
    cheap = (facts.result or {}).get("cheap", {})
    samples = facts.record.samples
    return {
        "facts": facts,
        "record": facts.record,
        "result": facts.result,
        "verdict": _verdict(facts, score),
        "score": score,
        "near_copies": len(measured) - len(rest),
        "without_near_copies": without_near_copies,
        "pass_at": pass_rates(facts.final, samples)
        if samples > 1 and not facts.is_training
        else {},
        "diagnosis": {} if facts.is_probe else diagnose(facts),
        "findings": in_words((facts.result or {}).get("findings", {})),
        "cheap": [(each["name"].capitalize(), each) for each in cheap.values()],
        "coverage": coverage_and_errors,
        "stages": _stages(facts),
        "curves": curves(facts),
        "by_layer": layer_plots((facts.result or {}).get("measures", [])),
        "trust": calibration_plots(facts.calibration),
        "costs": cost_plot(facts.strategies),
        "lineage": lineage_rows(facts.lineage),
        "workings": workings_in_words,
        "times": _times(facts),
        "breakdowns": breakdowns(facts),
        "fields": field_table(facts),
        "changes": changes(facts),
        "commands": commands,
        "next_steps": next_steps(facts, commands),
    }


def _verdict(facts: Facts, score: Score | None) -> str:
    if facts.result and "verdict" in facts.result:
        return str(facts.result["verdict"])
    if facts.is_training:
        return _training_so_far(facts)
    if facts.record.has_learned or facts.is_probe:
        return "Not finished."
    return _evaluation_verdict(facts, score)


def _training_so_far(facts: Facts) -> str:
    planned = f" of {steps:,}" if (steps := facts.record.planned_steps) else ""
    text = f"Not finished: {len(facts.steps):,}{planned} steps are done."
    if len(scores := list(facts.validation.values())) < 2:
        return text
    first, last = scores[0], scores[-1]
    if first.score_interval or last.score_interval:
        change = f"mean score has gone from {first.mean_score:.3f} to {last.mean_score:.3f}"
    else:
        change = f"accuracy has gone from {first.accuracy:.0%} to {last.accuracy:.0%}"
    return f"{text} Validation {change}."


def _evaluation_verdict(facts: Facts, score: Score | None) -> str:
    is_finished = facts.result is not None and len(facts.final) >= facts.total
    lead = "" if is_finished else "Not finished. So far: "
    if score is None:
        return f"{lead}No attempt has been judged."
    figure = f"{score.accuracy:.1%} right"
    if score.score_interval:
        figure = f"A mean score of {score.mean_score:.3f}"
    size = count(facts.total, "task")
    if score.n < facts.total:
        size = f"{score.n:,} of {size}"
    text = f"{lead}{figure}, on {size}."
    if score.unjudged:
        attempts = count(sum(score.outcomes.values()), "attempt")
        text += f" Incomplete: {score.unjudged:,} of {attempts} could not be judged."
    return text


def _stages(facts: Facts) -> str:
    if not (start := facts.supervised_steps):
        return ""
    later = count(len(facts.sampled), "step")
    text = f"A supervised start of {count(start, 'step')} is followed by {later} of rewards."
    if facts.result and facts.result["best_step"] <= start:
        text += " Those did no better on the validation tasks, and were dropped."
    return text


def _times(facts: Facts) -> list[tuple[str, str, float]]:
    """Each stage, its time in words, and its share."""
    if not facts.steps:
        return []
    sampling = sum(step.sampling_seconds for step in facts.sampled)
    supervised = sum(step.seconds for step in facts.steps[: facts.supervised_steps])
    stages = {
        "Supervised start": supervised,
        "Sampling, checking": sampling,
        "Learning": sum(step.seconds for step in facts.steps) - supervised - sampling,
        **{stage.capitalize(): seconds for stage, seconds in facts.times.items()},
    }

    total = sum(stages.values())
    unit, size = ("s", 1) if total < 600 else ("min", 60)
    return [
        (stage, f"{seconds / size:,.1f} {unit}", seconds / total)
        for stage, seconds in stages.items()
        if seconds
    ]
