"""Results in words."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter

from etude.core.text import clock, count
from etude.evaluation.episodes import Conduct
from etude.evaluation.fields import FieldScore, FieldScores
from etude.evaluation.gains import EQUAL_WITHIN, PairedScores
from etude.evaluation.scores import Score, coverage_and_errors
from etude.experience.findings import Detection
from etude.jobs.results import (
    AuditResult,
    Baseline,
    CalibrateResult,
    CompareResult,
    Contender,
    Estimate,
    EvalResult,
    EvolveResult,
    GradeResult,
    HeldOutLoss,
    MakeResult,
    PredictResult,
    ProbeResult,
    RecipeResult,
    RememberResult,
    RivalScore,
    ScreenResult,
    TrainEstimate,
    TrainResult,
    TrustResult,
    Written,
)
from etude.reporting.findings import in_words, workings_in_words
from etude.stats.intervals import Interval

WIDTH = 100
SHOWN_FIELDS = 8
NO_ACCURACY = (
    "There is no accuracy: the checker scores above 1, so the top of its scale is unknown."
)


def printable(text: str) -> str:
    """Escapes control characters, so that a file or a reply cannot drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def _line(text: str, width: int = WIDTH - 16) -> str:
    text = " ".join(text.split())
    return text if len(text) <= width else f"{text[: width - 1]}…"


def _points(gain: Interval) -> str:
    value, low, high = (f"{100 * share:+.1f}" for share in (gain.value, gain.low, gain.high))
    return f"{value} points (95% interval {low} to {high})"


def _outcomes(score: Score) -> str:
    words = {"no_answer": "unanswered", "checker_failed": "unjudged"}
    counts = {words.get(name, name): n for name, n in score.outcomes.items() if n}
    return ", ".join(f"{n:,} {name}" for name, n in counts.items())


def _warnings(warnings: Sequence[str]) -> list[str]:
    return [f"Warning: {warning}" for warning in warnings]


def _accuracy(score: Score | Contender | Detection) -> str:
    return f"{score.accuracy:.1%} (95% interval {score.low:.1%} to {score.high:.1%})"


def _mean(interval: Interval) -> str:
    return f"{interval.value:.3f} (95% interval {interval.low:.3f} to {interval.high:.3f})"


def _signed(gain: Interval) -> str:
    return f"{gain.value:+.3f} (95% interval {gain.low:+.3f} to {gain.high:+.3f})"


def _figure(score: Score | Contender) -> str:
    """The one to go by."""
    return _mean(score.score_interval) if score.score_interval else _accuracy(score)


def _unjudged(score: Score | Contender) -> str:
    return f"; incomplete, with {score.unjudged:,} unjudged" if score.unjudged else ""


def _in_groups(score: Score) -> str:
    return f" in {count(score.groups, 'group')}" if score.groups else ""


def _fields(latest: FieldScores | None, before: FieldScores | None = None) -> list[str]:
    """The micro average, and under it the fields with the most errors."""
    if latest is None:
        return []
    rows: list[tuple[str, FieldScore]] = [("all fields", latest)]
    if before is not None:
        rows = [("all fields, before", before), ("all fields, after", latest)]
    rows += [(f"  {_line(path, 38)}", each) for path, each in latest.by_field.items()][
        :SHOWN_FIELDS
    ]
    lines = [f"{'JSON fields':<42}{'precision':>9}{'recall':>8}{'F1':>8}"]
    for name, each in rows:
        figures = f"{each.precision:>9.1%}{each.recall:>8.1%}{each.f1:>8.1%}"
        lines += [f"  {name:<40}{figures}"]
    if len(latest.by_field) > SHOWN_FIELDS:
        lines += ["    … (those with the most errors; --json lists the rest)"]
    return lines


def _headline(score: Score, size: str) -> list[str]:
    """`size` says what it was measured on."""
    size += _in_groups(score)
    if score.score_interval is None:
        return [f"Accuracy {_accuracy(score)} on {size}{_unjudged(score)}"]
    return [
        f"Mean score {_mean(score.score_interval)} on {size}{_unjudged(score)}",
        *(f"  {_line(name, 30):<30} {mean:.3f}" for name, mean in score.parts.items()),
        f"Accuracy {_accuracy(score)}" if score.has_accuracy else NO_ACCURACY,
    ]


def _against(label: str, baseline: Baseline | RivalScore | None, n: int) -> list[str]:
    if baseline is None or baseline.gain is None:
        return []
    sample = f", on {baseline.n:,} of the tasks" if baseline.n < n else ""
    if baseline.score_gain is not None:
        return [
            f"  {label:<36}{baseline.mean_score:>6.3f}   {_signed(baseline.score_gain)}{sample}"
        ]
    return [f"  {label:<36}{baseline.accuracy:>6.1%}   {_points(baseline.gain)}{sample}"]


def _coverage(score: Score) -> str:
    coverage, errors = coverage_and_errors(score.outcomes)
    return f"answers {coverage:.1%}" + (
        "" if errors is None else f", {errors:.1%} of those wrongly"
    )


def _loss(loss: HeldOutLoss | None, label: str = "Held-out loss") -> list[str]:
    if loss is None:
        return []
    change = loss.change
    return [
        f"{label} (n = {loss.n:,}) {loss.before:.3f} before, {loss.after:.3f} after: "
        f"{change.value:+.3f} nats a token (95% interval {change.low:+.3f} to {change.high:+.3f})"
    ]


def _change(scores: PairedScores, accuracy: str = "Held-out accuracy") -> list[str]:
    """The mean score comes first, where there is one."""
    before, after, lines = scores.before, scores.after, []
    size = f"on {count(after.n, 'task')}{_in_groups(after)}"
    sample = f", of a sample of {before.n:,}" if before.n < after.n else ""
    if unjudged := before.unjudged + after.unjudged:
        size += f"; incomplete, with {count(unjudged, 'attempt')} unjudged"
    if scores.score_gain is not None:
        lines += [
            f"Held-out mean score {size}",
            f"  before  {before.mean_score:>6.3f}",
            f"  after   {after.mean_score:>6.3f}",
            f"  gain    {_signed(scores.score_gain)}",
        ]
        for name, mean in after.parts.items():
            if name in before.parts:
                lines += [f"  {_line(name, 30):<30} {before.parts[name]:.3f} to {mean:.3f}"]
    if not (before.has_accuracy and after.has_accuracy):
        return [*lines, NO_ACCURACY]
    return [
        *lines,
        f"{accuracy} {size}",
        f"  before  {before.accuracy:>6.1%}   {_outcomes(before)}{sample}",
        f"  after   {after.accuracy:>6.1%}   {_outcomes(after)}",
        f"  gain    {_points(scores.gain)}",
    ]


def _in_a_line(scores: PairedScores) -> str:
    before, after = scores.before, scores.after
    if scores.score_gain is not None:
        means = f"{before.mean_score:.3f} to {after.mean_score:.3f}"
        return f"mean score {means}: {_signed(scores.score_gain)}"
    return f"{before.accuracy:.1%} to {after.accuracy:.1%}: {_points(scores.gain)}"


def _without_near_copies(near_copies: int, rest: PairedScores | Score | None) -> list[str]:
    if not near_copies:
        return []
    if rest is None:
        return ["Every one of these tasks is a training task, or a near copy of one."]
    lead = f"Without the {count(near_copies, 'task')} too close to training tasks"
    if isinstance(rest, PairedScores):
        return [f"{lead}, on {rest.after.n:,}: {_in_a_line(rest)}"]
    return [f"{lead}, on {rest.n:,}: {_figure(rest)}"]


def _held_out(result: TrainResult) -> list[str]:
    before, after, gain = result.before, result.after, result.gain
    if before is None or after is None or gain is None:
        rest = _loss(result.loss_without_near_copies, "Without near copies of training tasks")
        return [*_loss(result.loss), *rest, result.verdict]
    lines = []
    for change in result.examples:
        lines += [f"Prompt          {_line(change.prompt)}"]
        lines += [f"  answer        {_line(change.answer)}"] if change.answer else []
        for name, reply, right in (
            ("before", change.before, change.right_before),
            ("after", change.after, change.right_after),
        ):
            mark = "right" if right else "wrong"
            lines += [f"  {name:<7}{mark if after.has_accuracy else '':<7}{_line(reply)}"]
    lines += ["", *_change(PairedScores(before, after, gain, result.score_gain))]
    if result.lenient is not None and 0 < (result.lenient.lead or 0) <= gain.value:
        format_only = 100 * (result.lenient.lead or 0)
        lines += [f"          of which {format_only:+.1f} needed only stopping or format"]
    lines += _without_near_copies(result.near_copies, result.without_near_copies)
    if before.outcomes["abstained"] or after.outcomes["abstained"]:
        lines += [f"It {_coverage(before)} before, and {_coverage(after)} after"]
    against = [
        *_against("the base, given room and leniency", result.lenient, after.n),
        *_against("the best constant reply", result.constant, after.n),
        *_against("the supervised start alone", result.supervised, after.n),
        *_against("itself, without the constraint", result.unconstrained, after.n),
        *_against("the cheap rival", result.rival, after.n),
    ]
    lines += ["Gain over", *against] if against else []
    lines += _fields(after.fields, before.fields) + _rival(result)
    if result.constraint:
        lines += [f"Replies were held to {result.constraint}, before and after."]
    if result.forgetting:
        size = count(result.forgetting.after.n, "task")
        lines += [f"On {size} that the earlier run held out: {_in_a_line(result.forgetting)}"]
    return [*lines, *_loss(result.loss), "", result.verdict]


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
            lines += [f"  Its gain over the rival is {_points(result.served_gain)}"]
    return lines


def _conduct(conduct: Conduct | None) -> list[str]:
    if conduct is None:
        return []
    calls = f" and {conduct.calls:.1f} calls, of which {conduct.failed_call_share:.0%} failed"
    limits = [f"{n:,} by {limit}" for limit, n in conduct.endings.items() if limit != "done"]
    ended = f" Ended early: {', '.join(limits)}.".replace("by broken", "broken") if limits else ""
    return [f"An episode took {conduct.turns:.1f} turns{calls if conduct.calls else ''}.{ended}"]


def _choice_of_step(result: TrainResult) -> list[str]:
    lines = []
    if result.validation_loss and not result.validation:
        losses = (f"{loss:.3f} at step {step}" for step, loss in result.validation_loss.items())
        lines += [textwrap.fill(f"Validation loss: {', '.join(losses)}", WIDTH)]
    if 0 < result.best_step < len(result.steps):
        lines += [f"Step {result.best_step} did best on the validation tasks, and is the one kept."]
    return lines


def _train_estimate(estimate: TrainEstimate) -> str:
    lines = [""]
    for phase in estimate.phases:
        steps = "" if phase.steps is None else f", {count(phase.steps, 'step')}"
        lines += [f"  {clock(phase.seconds):>7}  {phase.name}{steps}"]
    total = f"  {clock(estimate.seconds):>7}  in all, with {estimate.method}"
    return "\n".join(
        [*lines, f"{total}, in about {estimate.memory_gb:,.1f} GB. No run was written."]
    )


def train_summary(result: TrainResult | TrainEstimate) -> str:
    if isinstance(result, TrainEstimate):
        return _train_estimate(result)
    lines = ["", *_held_out(result)]
    if result.reference_share is not None:
        lines += [f"{result.reference_share:.0%} of the groups learned from a reference reply."]
    lines += _conduct(result.conduct) + in_words(result.findings) + _warnings(result.warnings)
    lines += _choice_of_step(result)
    lines += [f"The model is in {result.model}, and the report in {result.report}"]
    if result.strategy != "once":
        lines += [f"It was measured with the strategy {result.strategy}, as eval and predict will."]
    if result.system:
        lines += ["Use it with this system prompt:", textwrap.indent(result.system, "  ")]
    return "\n".join(lines)


def improvement_summary(result: RememberResult | EvolveResult) -> str:
    lines, before, after = [""], result.before, result.after
    if isinstance(result, EvolveResult):
        lines += [f"Of {count(len(result.lineage), 'text')}, the best is number {result.best}:"]
        lines += [textwrap.indent(result.text or "(none)", "  ")]
    else:
        lines += [f"The memory holds {count(result.cases, 'case')}."]
    if before and after and result.gain:
        is_judged = isinstance(result, EvolveResult) and result.rulings
        if is_judged:
            lines += _change(
                PairedScores(before, after, result.gain, None), "Preferred both ways round,"
            )
        else:
            lines += _change(PairedScores(before, after, result.gain, result.score_gain))
        lines += _without_near_copies(result.near_copies, result.without_near_copies)
        lines += _fields(after.fields, before.fields)
        if isinstance(result, RememberResult) and result.nearest:
            lines += ["Gain over", *_against("the nearest case's answer alone", result.nearest, 0)]
    lines += [result.verdict, *_warnings(result.warnings)]
    lines += [f"It took {count(result.calls, 'call')} and {count(result.tokens.total, 'token')}."]
    return "\n".join([*lines, f"The run is in {result.run}, and the report in {result.report}"])


def _stage(stage: dict[str, Any]) -> str:
    if stage.get("gain"):
        scores = TypeAdapter(PairedScores).validate_python({"score_gain": None} | stage)
        text = _in_a_line(scores)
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
        lines += [f"{name:<12}{_stage(stage)}", *_warnings(stage["warnings"])]
    if result.score_gain:
        lines += [f"{'In all':<12}mean score {_signed(result.score_gain)}"]
    elif result.gain:
        lines += [f"{'In all':<12}{_points(result.gain)}"]
    return "\n".join(lines + ([f"The last model's run is {result.last}"] if result.last else []))


def grade_summary(result: GradeResult) -> str:
    first, *others = _headline(result, f"{result.n:,} replies")
    return "\n".join([f"{first}: {_outcomes(result)}", *others, *_fields(result.fields)])


def _tasks_done(result: EvalResult) -> str:
    total = count(result.total, "task")
    return total if result.n == result.total else f"{result.n:,} of {total} (stopped early)"


def eval_summary(result: EvalResult | Estimate) -> str:
    if isinstance(result, Estimate):
        return (
            f"{count(result.requests, 'request')}: about {result.prompt_tokens:,} prompt tokens, "
            f"and at most {result.max_completion_tokens:,} reply tokens"
        )
    if result.strategies:
        return _strategies(result)
    lines = _headline(result, _tasks_done(result))
    lines += _without_near_copies(result.near_copies, result.without_near_copies)
    if result.samples > 1 and result.pass_at:
        lines += [", ".join(f"pass@{k} {rate:.1%}" for k, rate in result.pass_at.items())]
    lines += [
        f"  {_line(kind, 24):<24} {_figure(s)} on {s.n:,}{_unjudged(s)}"
        for kind, s in result.by_kind.items()
    ]
    lines += [
        *_fields(result.fields),
        *([f"It {_coverage(result)}"] if result.outcomes["abstained"] else []),
        f"Attempts: {_outcomes(result)}",
        *_conduct(result.conduct),
        *filter(None, [workings_in_words(result.workings)]),
        f"Tokens: {result.tokens.prompt:,} in prompts, {result.tokens.completion:,} in replies",
        *_warnings(result.warnings),
        f"The attempts are in {result.run}",
    ]
    return "\n".join(lines)


def _strategies(result: EvalResult) -> str:
    is_graded = any(row.score_interval for row in result.strategies)
    measure = "Mean score" if is_graded else "Accuracy"
    lines = [f"{'Strategy':<28}{'Tokens':>8}  {measure} on {count(result.total, 'task')}"]
    for row in result.strategies:
        done = f", on {row.n:,} (stopped early)" if row.n < result.total else ""
        figures = f"{row.tokens:>8,.0f}  {_figure(row)}{done}{_unjudged(row)}"
        lines += [f"{_line(row.strategy, 28):<28}{figures}"]
        lines += [f"  {words}"] if (words := workings_in_words(row.workings)) else []
    margin = f"{EQUAL_WITHIN:g}" if is_graded else f"{100 * EQUAL_WITHIN:g} points"
    lines += [
        f"Chosen, as the best or a cheaper one shown within {margin} of it: {result.strategy}"
    ]
    lines += _without_near_copies(result.near_copies, result.without_near_copies)
    return "\n".join([*lines, *_warnings(result.warnings), f"The report is in {result.run.parent}"])


def _area(value: float | None) -> str:
    return "none" if value is None else f"{value:.3f}"


def calibrate_summary(result: CalibrateResult) -> str:
    feedback = f", {result.feedback:,} from feedback in all" if result.feedback else ""
    lines = [
        f"Fitted on {result.fitted_on:,} attempts and measured on {result.n:,} others{feedback}"
        + (f"; incomplete, with {result.unjudged:,} unjudged" if result.unjudged else ""),
        f"{'Signal':<14}{'AUROC':>7}{'ECE':>7}{'Brier':>7}",
    ]
    for name, each in result.signals.items():
        chosen = "  chosen" if name == result.signal else ""
        lines += [f"{name:<14}{_area(each.auroc):>7}{each.ece:>7.3f}{each.brier:>7.3f}{chosen}"]
    lines += [
        f"{'the base rate':<28}{result.base_brier:>7.3f}",
        textwrap.fill(result.promise(), WIDTH),
    ]
    return "\n".join([*lines, *_warnings(result.warnings), f"The curves are in {result.report}"])


def screen_summary(result: ScreenResult) -> str:
    lines = [f"{count(result.n, 'question')}, {result.ill_posed_share:.0%} of them ill-posed"]
    for name, each in result.detectors.items():
        lines += [f"{name:<10}AUROC {_area(each.auroc)}, accuracy {_accuracy(each)}"]
    kept = [f"The {result.chosen} detector is in {result.out}"] if result.out else []
    return "\n".join(lines + kept)


def compare_summary(result: CompareResult) -> str:
    seeds = "" if result.seeds == (1, 1) else ", over {} and {} runs".format(*result.seeds)
    groups = f" in {count(result.groups, 'group')}" if result.groups < result.n else ""
    size, p_value = f"on {count(result.n, 'task')}{groups}{seeds}", f"p = {result.p_value:.2g}"
    accuracies = f"Accuracy {result.before:.1%} and {result.after:.1%}"
    lines = [result.verdict]
    if (means := result.mean_score) is None:
        lines += [f"{accuracies} {size}", f"Gain {_points(result.gain)}, {p_value}"]
    else:
        lines += [f"Mean score {means.before:.3f} and {means.after:.3f} {size}"]
        lines += [f"Gain {_signed(means.gain)}, {p_value}"]
        for name, part in result.parts.items():
            change = f"{part.before:.3f} and {part.after:.3f}: {_signed(part.gain)}"
            lines += [f"  {_line(name, 30):<30} {change}"]
        if not result.has_accuracy:
            return "\n".join([*lines, NO_ACCURACY, *_warnings(result.warnings)])
        lines += [f"{accuracies}: {_points(result.gain)}"]
    for word, tasks in (("Fixed", result.fixed_tasks), ("Broken", result.broken_tasks)):
        lines += [f"{word}: {count(len(tasks), 'task')}"]
        lines += [f"  {_line(task.prompt or task.id)}" for task in tasks[:5]]
        lines += ["  … (--json lists them all)"] if len(tasks) > 5 else []
    return "\n".join(lines + _warnings(result.warnings))


def audit_summary(result: AuditResult) -> str:
    lines = [
        textwrap.fill(f"{finding.severity:<9}{finding.message}", WIDTH, subsequent_indent=" " * 9)
        for finding in result.findings
    ]
    verdict = "Passed" if result.passed else "Failed"
    speed = f"{float(f'{1000 * result.seconds_per_check:.2g}'):,g} ms a check"
    return "\n".join([*lines, f"{verdict}: {count(result.n, 'task')}, {speed}"])


def make_summary(result: MakeResult) -> str:
    lines = [f"Kept {count(result.kept, 'task')} in {result.out}"]
    for name, value in result.figures.items():
        if isinstance(value, dict):
            text = ", ".join(f"{n:,} {key}" for key, n in value.items())
        else:
            text = f"{value:.2f}"
        lines += [f"  {name.replace('_', ' ')}: {text or 'none'}"]
    if result.rejected:
        lines += [f"Rejected {sum(result.rejected.values()):,}; see {result.rejected_file}"]
        lines += [f"{n:>8,}  {reason}" for reason, n in result.rejected.items()]
    for each in result.suspects[:5]:
        found = next(iter(each["found"].values()))
        lines += [
            _line(
                f"Suspect: {each['where']} has {each['label']}, and the model finds {found}", WIDTH
            )
        ]
    return "\n".join(lines + _warnings(result.warnings))


def probe_summary(result: ProbeResult) -> str:
    header = f"{'':<58}{'n':>4}  Value (95% interval)"
    lines = [f"{header}     Change" if result.before_model else header]
    for each in result.measures:
        name = f"Control: {each.name}" if each.is_control else each.name
        moved = each.change
        value = f"{each.value:5.2f} ({each.low:.2f} to {each.high:.2f})"
        change = f"{moved.value:+.2f} ({moved.low:+.2f} to {moved.high:+.2f})" if moved else ""
        lines += [f"{name:<58}{each.n:>4}  {value:<25}{change}".rstrip()]
    lines += [textwrap.fill(result.verdict, WIDTH), *_warnings(result.warnings)]
    return "\n".join([*lines, f"The report is in {result.report}"])


def predict_summary(result: PredictResult) -> str:
    text = f"Answered {result.n - result.unanswered:,} of {count(result.n, 'row')}"
    if result.out:
        text += f" in {result.out}"
    return f"{text}; {result.failed:,} failed" if result.failed else text


def written_summary(result: Written) -> str:
    size = "" if result.n is None else f" ({count(result.n, 'line')})"
    return "\n".join([f"Wrote {result.out}{size}", *result.notes])


def trust_summary(result: TrustResult) -> str:
    if not result.approved:
        return f"{result.run} needs no further approval."
    return "\n  - ".join([f"{result.run} may now:", *result.approved])
