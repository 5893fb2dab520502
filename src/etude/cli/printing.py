"""Results in words."""

import math
import re
import textwrap
from collections.abc import Sequence

from etude.api.results import (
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
    ScreenResult,
    TrainResult,
    Written,
)
from etude.core.text import count
from etude.evaluation.episodes import Conduct
from etude.evaluation.scores import Score, coverage_and_errors
from etude.experience.findings import Detection
from etude.reporting.findings import in_words, workings_in_words
from etude.stats.intervals import Interval

WIDTH = 100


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
    words = {"no_answer": "unanswered", "checker_failed": "failed"}
    counts = {words.get(name, name): n for name, n in score.outcomes.items() if n}
    return ", ".join(f"{n:,} {name}" for name, n in counts.items())


def _warnings(warnings: Sequence[str]) -> list[str]:
    return [f"Warning: {warning}" for warning in warnings]


def _accuracy(score: Score | Contender | Detection) -> str:
    return f"{score.accuracy:.1%} (95% interval {score.low:.1%} to {score.high:.1%})"


def _mean_score(score: Score) -> list[str]:
    return (
        []
        if math.isclose(score.mean_score, score.accuracy)
        else [f"Mean score {score.mean_score:.3f}"]
    )


def _against(label: str, baseline: Baseline | None, n: int) -> list[str]:
    if baseline is None or baseline.gain is None:
        return []
    sample = f", on {baseline.n:,} of the tasks" if baseline.n < n else ""
    return [f"  {label:<36}{baseline.accuracy:>6.1%}   {_points(baseline.gain)}{sample}"]


def _coverage(score: Score) -> str:
    coverage, errors = coverage_and_errors(score.outcomes)
    return f"answers {coverage:.1%}" + (
        "" if errors is None else f", {errors:.1%} of those wrongly"
    )


def _loss(loss: HeldOutLoss | None) -> list[str]:
    if loss is None:
        return []
    change = loss.change
    return [
        f"Held-out loss (n = {loss.n:,}) {loss.before:.3f} before, {loss.after:.3f} after: "
        f"{change.value:+.3f} nats a token (95% interval {change.low:+.3f} to {change.high:+.3f})"
    ]


def _change(before: Score, after: Score, gain: Interval) -> list[str]:
    return [
        f"  before  {before.accuracy:>6.1%}   {_outcomes(before)}",
        f"  after   {after.accuracy:>6.1%}   {_outcomes(after)}",
        f"  gain    {_points(gain)}",
    ]


def _score_change(before: Score, after: Score, gain: Interval | None) -> list[str]:
    if gain is None:
        return []
    return [
        f"Mean score {before.mean_score:.3f} before, {after.mean_score:.3f} after: "
        f"{gain.value:+.3f} (95% interval {gain.low:+.3f} to {gain.high:+.3f})"
    ]


def _held_out(result: TrainResult) -> list[str]:
    before, after, gain = result.before, result.after, result.gain
    if before is None or after is None or gain is None:
        return [*_loss(result.loss), result.verdict]
    lines = []
    for change in result.examples:
        lines += [f"Prompt          {_line(change.prompt)}"]
        lines += [f"  answer        {_line(change.answer)}"] if change.answer else []
        for name, reply, right in (
            ("before", change.before, change.right_before),
            ("after", change.after, change.right_after),
        ):
            lines += [f"  {name:<7}{'right' if right else 'wrong'}  {_line(reply)}"]
    lines += ["", f"Held-out accuracy on {after.n:,} tasks", *_change(before, after, gain)]
    if result.lenient is not None and 0 < (result.lenient.lead or 0) <= gain.value:
        format_only = 100 * (result.lenient.lead or 0)
        lines += [f"          of which {format_only:+.1f} needed only stopping or format"]
    lines += _score_change(before, after, result.score_gain)
    if before.outcomes["abstained"] or after.outcomes["abstained"]:
        lines += [f"It {_coverage(before)} before, and {_coverage(after)} after"]
    against = [
        *_against("the base, given room and leniency", result.lenient, after.n),
        *_against("the best constant reply", result.constant, after.n),
        *_against("the supervised pass alone", result.supervised, after.n),
    ]
    lines += ["Gain over", *against] if against else []
    return [*lines, *_loss(result.loss), "", result.verdict]


def _conduct(conduct: Conduct | None) -> list[str]:
    if conduct is None:
        return []
    calls = f" and {conduct.calls:.1f} calls, of which {conduct.failed_call_share:.0%} failed"
    limits = [f"{n:,} by {limit}" for limit, n in conduct.endings.items() if limit != "done"]
    ended = f" Ended early: {', '.join(limits)}.".replace("by broken", "broken") if limits else ""
    return [f"An episode took {conduct.turns:.1f} turns{calls if conduct.calls else ''}.{ended}"]


def train_summary(result: TrainResult) -> str:
    lines = ["", *_held_out(result)]
    if result.reference_share is not None:
        lines += [f"{result.reference_share:.0%} of the groups learned from a reference reply."]
    lines += _conduct(result.conduct) + in_words(result.findings) + _warnings(result.warnings)
    if result.best_step != len(result.steps):
        lines += [f"Step {result.best_step} did best on the validation tasks, and is the one kept."]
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
        lines += ["Preferred both ways round" if is_judged else "Held-out accuracy"]
        lines += _change(before, after, result.gain) + _score_change(
            before, after, result.score_gain
        )
        if isinstance(result, RememberResult) and result.nearest:
            lines += ["Gain over", *_against("the nearest case's answer alone", result.nearest, 0)]
    lines += [result.verdict, *_warnings(result.warnings)]
    lines += [f"It took {count(result.calls, 'call')} and {count(result.tokens.total, 'token')}."]
    return "\n".join([*lines, f"The run is in {result.run}, and the report in {result.report}"])


def recipe_summary(result: RecipeResult) -> str:
    lines = [""]
    for name, stage in result.stages.items():
        if stage.get("gain"):
            accuracies = (f"{stage[when]['accuracy']:.1%}" for when in ("before", "after"))
            text = f"{' to '.join(accuracies)}: {_points(Interval(**stage['gain']))}"
        elif stage.get("loss"):
            text = f"held-out loss {stage['loss']['before']:.3f} to {stage['loss']['after']:.3f}"
        elif "accuracy" in stage:
            text = f"{stage['accuracy']:.1%} on {count(stage['n'], 'task')}"
        else:
            text = "not measured"
        lines += [f"{name:<12}{text}", *_warnings(stage["warnings"])]
    lines += [f"{'In all':<12}{_points(result.gain)}"] if result.gain else []
    return "\n".join(lines + ([f"The last model's run is {result.last}"] if result.last else []))


def grade_summary(result: GradeResult) -> str:
    line = f"Accuracy {_accuracy(result)} on {result.n:,} replies: {_outcomes(result)}"
    return "\n".join([line, *_mean_score(result)])


def eval_summary(result: EvalResult | Estimate) -> str:
    if isinstance(result, Estimate):
        return (
            f"{count(result.requests, 'request')}: about {result.prompt_tokens:,} prompt tokens, "
            f"and at most {result.max_completion_tokens:,} reply tokens"
        )
    if result.strategies:
        return _strategies(result)
    lines = [f"Accuracy {_accuracy(result)} on {count(result.n, 'task')}", *_mean_score(result)]
    if result.samples > 1:
        lines += [", ".join(f"pass@{k} {rate:.1%}" for k, rate in result.pass_at.items())]
    lines += [
        f"  {_line(kind, 24):<24} {_accuracy(s)} on {s.n:,}" for kind, s in result.by_kind.items()
    ]
    lines += [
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
    lines = [f"{'Strategy':<28}{'Tokens':>8}  Accuracy on {count(result.n, 'task')}"]
    for row in result.strategies:
        lines += [f"{_line(row.strategy, 28):<28}{row.tokens:>8,.0f}  {_accuracy(row)}"]
        lines += [f"  {words}"] if (words := workings_in_words(row.workings)) else []
    lines += [f"Chosen, as the cheapest that is not clearly worse than the best: {result.strategy}"]
    return "\n".join([*lines, *_warnings(result.warnings), f"The report is in {result.run.parent}"])


def _area(value: float | None) -> str:
    return "none" if value is None else f"{value:.3f}"


def calibrate_summary(result: CalibrateResult) -> str:
    feedback = f", {result.feedback:,} from feedback in all" if result.feedback else ""
    lines = [
        f"Fitted on {result.fitted_on:,} attempts and measured on {result.n:,} others{feedback}",
        f"{'Signal':<14}{'AUROC':>7}{'ECE':>7}{'Brier':>7}",
    ]
    for name, each in result.signals.items():
        chosen = "  chosen" * (name == result.signal)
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
    lines = [
        result.verdict,
        f"Accuracy {result.before:.1%} and {result.after:.1%} on {count(result.n, 'task')}{seeds}",
        f"Gain {_points(result.gain)}, p = {result.p_value:.2g}",
    ]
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
        parts = value.items() if isinstance(value, dict) else ()
        text = (
            ", ".join(f"{n:,} {key}" for key, n in parts)
            if isinstance(value, dict)
            else f"{value:.2f}"
        )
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
    lines = [f"{'':<58}{'n':>4}  Value (95% interval)" + "     Change" * bool(result.before_model)]
    for each in result.measures:
        name, moved = "Control: " * each.is_control + each.name, each.change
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
    return f"Wrote {result.out}" + ("" if result.n is None else f" ({count(result.n, 'line')})")
