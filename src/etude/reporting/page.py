"""Puts the report together."""

import base64
import hashlib
from importlib.resources import files
from typing import Any

import jinja2

from etude.core.text import count
from etude.evaluation.scores import coverage_and_errors, pass_rates, score_groups
from etude.reporting.breakdown import breakdowns
from etude.reporting.browser import browser
from etude.reporting.diagnosis import diagnose
from etude.reporting.facts import Facts, read_facts
from etude.reporting.findings import in_words, workings_in_words
from etude.reporting.lineage import lineage_rows
from etude.reporting.plots import curves
from etude.reporting.tfidf import tfidf_baseline
from etude.reporting.trust import calibration_plots, cost_plot
from etude.store.run import RunFolder


def render(folder: RunFolder) -> str:
    facts = read_facts(folder)
    assets = files("etude.reporting") / "assets"
    template, style, script = (
        (assets / f"report.{suffix}").read_text("utf-8") for suffix in ("html", "css", "js")
    )
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"share": "{:.1%}".format, "count": "{:,}".format, "points": _points}
    measured = facts.final or facts.before
    is_scored = any(group.scores for group in measured) and "probe" not in facts.record
    samples = facts.record["settings"]["samples"]
    return environment.from_string(template).render(
        facts=facts,
        settings=facts.record["settings"],
        result=facts.result,
        verdict=_verdict(facts),
        score=score_groups(measured) if is_scored else None,
        pass_at=pass_rates(facts.final, samples) if samples > 1 and not facts.is_training else {},
        classifier=tfidf_baseline(facts),
        diagnosis={} if "probe" in facts.record else diagnose(facts),
        findings=in_words((facts.result or {}).get("findings", {})),
        coverage=coverage_and_errors,
        curves=curves(facts),
        trust=calibration_plots(facts.calibration),
        costs=cost_plot(facts.strategies),
        lineage=lineage_rows(facts.lineage),
        workings=workings_in_words,
        times=_times(facts),
        breakdowns=breakdowns(facts),
        browser=browser(facts),
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _points(gain: Any) -> str:
    ends = gain if isinstance(gain, dict) else vars(gain)
    return f"{100 * ends['value']:+.1f} ({100 * ends['low']:+.1f} to {100 * ends['high']:+.1f})"


def _verdict(facts: Facts) -> str:
    if facts.result and "verdict" in facts.result:
        return str(facts.result["verdict"])
    if "command" in facts.record and not facts.is_training:
        return "Not finished."
    if facts.is_training:
        text = f"Not finished: {len(facts.steps):,} of {facts.planned_steps:,} steps are done."
        if len(scores := list(facts.validation.values())) > 1:
            first, last = scores[0].accuracy, scores[-1].accuracy
            text += f" Validation accuracy has gone from {first:.0%} to {last:.0%}."
        return text
    lead = "" if facts.result and facts.result["complete"] else "Not finished. So far: "
    if not any(group.scores for group in facts.final):
        return f"{lead}No attempt has been judged."
    score = score_groups(facts.final)
    failed, attempts = score.outcomes["checker_failed"], sum(score.outcomes.values())
    if failed > attempts / 20:
        lead += f"{failed:,} of {attempts:,} attempts failed, and are left out. Of the rest: "
    return f"{lead}{score.accuracy:.1%} right, on {count(score.n, 'task')}."


def _times(facts: Facts) -> list[tuple[str, str, float]]:
    """Each stage, its time in words, and its share."""
    sampling = sum(step.sampling_seconds for step in facts.sampled)
    stages = {
        "Sampling, checking": sampling,
        "Learning": sum(step.seconds for step in facts.steps) - sampling,
        **{stage.capitalize(): seconds for stage, seconds in facts.times.items()},
    }

    total = sum(stages.values())
    unit, size = ("s", 1) if total < 600 else ("min", 60)
    return [
        (n, f"{s / size:,.1f} {unit}", s / total) for n, s in stages.items() if s and facts.steps
    ]
