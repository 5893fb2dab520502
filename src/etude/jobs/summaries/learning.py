"""The summaries of the commands that learn."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from etude.core.text import clock, count
from etude.evaluation.gains import PairedScores
from etude.jobs.summaries.figures import (
    WIDTH,
    baseline_lines,
    change_in_a_line,
    change_lines,
    conduct_lines,
    coverage_note,
    in_points,
    loss_lines,
    near_copy_lines,
    on_one_line,
    pooled_lines,
    signed,
    warning_lines,
)
from etude.reporting.findings import in_words

if TYPE_CHECKING:
    from etude.jobs.results import (
        EvolveResult,
        Improvement,
        RecipeResult,
        RememberResult,
        TrainEstimate,
        TrainResult,
    )


SHOWN_CHEAP = 3


def _verdict(result: TrainResult) -> list[str]:
    lines = [result.verdict]
    for gaming in result.gaming:
        lines += [f"  {gaming.message}:"]
        for example in gaming.examples:
            prompt, reply = (on_one_line(text, 44) for text in (example.prompt, example.reply))
            lines += [f"    {prompt:<44} {example.score:>5.2f}  {reply}"]
    return lines


def train_outcome(result: TrainResult) -> str:
    """The least that a caller should be told."""
    lines = _verdict(result)
    if result.before and result.after and result.gain:
        scores = PairedScores(result.before, result.after, result.gain, result.score_gain)
        lines.insert(0, f"On {count(result.after.n, 'held-out task')}: {change_in_a_line(scores)}")
    return "\n".join([*lines, f"The run is in {result.run}"])


def _held_out(result: TrainResult) -> list[str]:
    before, after, gain = result.before, result.after, result.gain
    if before is None or after is None or gain is None:
        rest = loss_lines(result.loss_without_near_copies, "Without near copies of training tasks")
        return [*loss_lines(result.loss), *rest, *_verdict(result)]
    lines = []
    for change in result.examples:
        lines += [f"Prompt          {on_one_line(change.prompt)}"]
        lines += [f"  answer        {on_one_line(change.answer)}"] if change.answer else []
        for name, reply, right in (
            ("before", change.before, change.right_before),
            ("after", change.after, change.right_after),
        ):
            mark = "right" if right else "wrong"
            lines += [f"  {name:<7}{mark if after.has_accuracy else '':<7}{on_one_line(reply)}"]
    lines += ["", *change_lines(PairedScores(before, after, gain, result.score_gain))]
    if result.lenient is not None and 0 < (result.lenient.lead or 0) <= gain.value:
        format_only = 100 * (result.lenient.lead or 0)
        lines += [f"          of which {format_only:+.1f} needed only stopping or format"]
    lines += near_copy_lines(result.near_copies, result.without_near_copies)
    if before.outcomes["abstained"] or after.outcomes["abstained"]:
        lines += [f"It {coverage_note(before)} before, and {coverage_note(after)} after"]
    cheap = list(result.cheap.values())[:SHOWN_CHEAP]
    against = [
        *baseline_lines("the base, given room and leniency", result.lenient, after.n),
        *baseline_lines("the best constant reply", result.constant, after.n),
        *(line for each in cheap for line in baseline_lines(each.name, each, after.n)),
        *baseline_lines("the supervised start alone", result.supervised, after.n),
        *baseline_lines("itself, without the constraint", result.unconstrained, after.n),
        *baseline_lines("itself, with another task's image", result.other_image, after.n),
        *baseline_lines("the cheap rival", result.rival, after.n),
    ]
    lines += ["Gain over", *against] if against else []
    lines += pooled_lines(after, before) + _rival(result)
    if result.constraint:
        lines += [f"Replies were held to {result.constraint}, before and after."]
    if result.forgetting:
        size = count(result.forgetting.after.n, "task")
        lines += [f"On {size} that the earlier run held out: {change_in_a_line(result.forgetting)}"]
    return [*lines, *loss_lines(result.loss), "", *_verdict(result)]


def _rival(result: TrainResult) -> list[str]:
    rival, after = result.rival, result.after
    if rival is None or after is None or result.answer_seconds is None:
        return []
    lines = [
        f"The cheap rival is {rival.name}. One answer takes it "
        f"{1000 * rival.answer_seconds:,.1f} ms, and the model {1000 * result.answer_seconds:,.0f}."
    ]
    if result.blend and result.served_gain:
        lines += [
            f"The model {after.accuracy:.1%}, the rival {rival.accuracy:.1%}, their blend "
            f"{result.blend.accuracy:.1%}. predict and serve answer with the {result.answerer}."
        ]
        if result.answerer == "blend":
            lines += [f"  Its gain over the rival is {in_points(result.served_gain)}"]
    return lines


def _choice_of_step(result: TrainResult) -> list[str]:
    lines = []
    if result.validation_loss and not result.validation:
        losses = (f"{loss:.3f} at step {step}" for step, loss in result.validation_loss.items())
        lines += [textwrap.fill(f"Validation loss: {', '.join(losses)}", WIDTH)]
    if 0 < result.best_step < len(result.steps):
        lines += [f"Step {result.best_step} did best on the validation tasks, and is the one kept."]
    return lines


def train_estimate_summary(estimate: TrainEstimate) -> str:
    lines = [""]
    for phase in estimate.phases:
        steps = "" if phase.steps is None else f", {count(phase.steps, 'step')}"
        lines += [f"  {clock(phase.seconds):>7}  {phase.name}{steps}"]
    total = f"  {clock(estimate.seconds):>7}  in all, with {estimate.method}"
    return "\n".join(
        [*lines, f"{total}, in about {estimate.memory_gb:,.1f} GB. No run was written."]
    )


def train_summary(result: TrainResult) -> str:
    lines = ["", *_held_out(result)]
    if result.reference_share is not None:
        lines += [f"{result.reference_share:.0%} of the groups learned from a reference reply."]
    lines += (
        conduct_lines(result.conduct) + in_words(result.findings) + warning_lines(result.warnings)
    )
    lines += _choice_of_step(result)
    lines += [f"The model is in {result.model}, and the report in {result.report}"]
    if result.strategy != "once":
        lines += [f"It was measured with the strategy {result.strategy}, as eval and predict will."]
    if result.system:
        lines += ["Use it with this system prompt:", textwrap.indent(result.system, "  ")]
    return "\n".join(lines)


def remember_summary(result: RememberResult) -> str:
    nearest = baseline_lines("the nearest case's answer alone", result.nearest, 0)
    lead = [f"The memory holds {count(result.cases, 'case')}."]
    return _improvement(result, lead, against=nearest)


def evolve_summary(result: EvolveResult) -> str:
    lead = [f"Of {count(len(result.lineage), 'text')}, the best is number {result.best}:"]
    lead += [textwrap.indent(result.text or "(none)", "  ")]
    if result.examples:
        lead += [f"It is followed by {count(len(result.examples), 'worked example')}."]
    return _improvement(result, lead, is_judged=bool(result.rulings))


def _improvement(
    result: Improvement, lead: list[str], *, against: Sequence[str] = (), is_judged: bool = False
) -> str:
    lines, before, after = ["", *lead], result.before, result.after
    if before and after and result.gain:
        if is_judged:
            lines += change_lines(
                PairedScores(before, after, result.gain, None), "Preferred by the judge,"
            )
        else:
            lines += change_lines(PairedScores(before, after, result.gain, result.score_gain))
        lines += near_copy_lines(result.near_copies, result.without_near_copies)
        lines += pooled_lines(after, before)
        lines += ["Gain over", *against] if against else []
    lines += [result.verdict, *warning_lines(result.warnings)]
    lines += [f"It took {count(result.calls, 'call')} and {count(result.tokens.total, 'token')}."]
    return "\n".join([*lines, f"The run is in {result.run}, and the report in {result.report}"])


def stage_in_a_line(stage: dict[str, Any]) -> str:
    if stage.get("gain"):
        scores = TypeAdapter(PairedScores).validate_python({"score_gain": None} | stage)
        text = change_in_a_line(scores)
    elif stage.get("loss"):
        text = f"held-out loss {stage['loss']['before']:.3f} to {stage['loss']['after']:.3f}"
    elif stage.get("score_interval"):
        text = f"mean score {stage['mean_score']:.3f} on {count(stage['n'], 'task')}"
    elif "accuracy" in stage:
        text = f"{stage['accuracy']:.1%} on {count(stage['n'], 'task')}"
    else:
        text = "not measured"
    if stage.get("best_step") == 0:
        text += "; its starting model was kept"
    return text if stage.get("complete", True) else f"{text}; incomplete"


def recipe_summary(result: RecipeResult) -> str:
    lines = [""]
    for name, stage in result.stages.items():
        lines += [f"{name:<12}{stage_in_a_line(stage)}", *warning_lines(stage["warnings"])]
    if result.score_gain:
        lines += [f"{'In all':<12}mean score {signed(result.score_gain)}"]
    elif result.gain:
        lines += [f"{'In all':<12}{in_points(result.gain)}"]
    return "\n".join(lines + ([f"The last model's run is {result.last}"] if result.last else []))
