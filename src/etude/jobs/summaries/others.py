"""The summaries of the commands that measure, prepare tasks or use a run."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

from etude.core.text import byte_size, count
from etude.evaluation.gains import EQUAL_WITHIN
from etude.jobs.summaries.figures import (
    NO_ACCURACY,
    WIDTH,
    accuracy_range,
    conduct_lines,
    coverage_note,
    headline,
    in_points,
    main_figure,
    near_copy_lines,
    on_one_line,
    outcome_counts,
    pooled_lines,
    signed,
    unjudged_note,
    warning_lines,
)
from etude.reporting.findings import workings_in_words

if TYPE_CHECKING:
    from etude.jobs.results import (
        AuditResult,
        CalibrateResult,
        CleanResult,
        CompareResult,
        Estimate,
        EvalResult,
        GradeResult,
        MakeResult,
        PredictResult,
        ProbeResult,
        ResearchResult,
        ScreenResult,
        TrustResult,
        Written,
    )


def grade_summary(result: GradeResult) -> str:
    first, *others = headline(result, f"{result.n:,} replies")
    return "\n".join([f"{first}: {outcome_counts(result)}", *others, *pooled_lines(result)])


def _tasks_done(result: EvalResult) -> str:
    total = count(result.total, "task")
    return total if result.n == result.total else f"{result.n:,} of {total} (stopped early)"


def estimate_summary(result: Estimate) -> str:
    return (
        f"{count(result.requests, 'request')}: about {result.prompt_tokens:,} prompt tokens, "
        f"and at most {result.max_completion_tokens:,} reply tokens"
    )


def eval_summary(result: EvalResult) -> str:
    if result.strategies:
        return _strategies(result)
    lines = headline(result, _tasks_done(result))
    lines += near_copy_lines(result.near_copies, result.without_near_copies)
    if result.samples > 1 and result.pass_at:
        lines += [", ".join(f"pass@{k} {rate:.1%}" for k, rate in result.pass_at.items())]
    lines += [
        f"  {on_one_line(kind, 24):<24} {main_figure(s)} on {s.n:,}{unjudged_note(s)}"
        for kind, s in result.by_kind.items()
    ]
    lines += [
        *pooled_lines(result),
        *([f"It {coverage_note(result)}"] if result.outcomes["abstained"] else []),
        f"Attempts: {outcome_counts(result)}",
        *conduct_lines(result.conduct),
        *filter(None, [workings_in_words(result.workings)]),
        f"Tokens: {result.tokens.prompt:,} in prompts, {result.tokens.completion:,} in replies",
        *warning_lines(result.warnings),
        f"The attempts are in {result.run}",
    ]
    return "\n".join(lines)


def _strategies(result: EvalResult) -> str:
    is_graded = any(row.score_interval for row in result.strategies)
    measure = "Mean score" if is_graded else "Accuracy"
    lines = [f"{'Strategy':<28}{'Tokens':>8}  {measure} on {count(result.total, 'task')}"]
    for row in result.strategies:
        done = f", on {row.n:,} (stopped early)" if row.n < result.total else ""
        figures = f"{row.tokens:>8,.0f}  {main_figure(row)}{done}{unjudged_note(row)}"
        lines += [f"{on_one_line(row.strategy, 28):<28}{figures}"]
        lines += [f"  {words}"] if (words := workings_in_words(row.workings)) else []
    margin = f"{EQUAL_WITHIN:g}" if is_graded else f"{100 * EQUAL_WITHIN:g} points"
    lines += [
        f"Chosen, as the best or a cheaper one shown within {margin} of it: {result.strategy}"
    ]
    lines += near_copy_lines(result.near_copies, result.without_near_copies)
    return "\n".join(
        [*lines, *warning_lines(result.warnings), f"The report is in {result.run.parent}"]
    )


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
    return "\n".join(
        [*lines, *warning_lines(result.warnings), f"The curves are in {result.report}"]
    )


def research_summary(result: ResearchResult) -> str:
    return f"{result.report}\n\nThe report and its program are in {result.out}"


def screen_summary(result: ScreenResult) -> str:
    lines = [f"{count(result.n, 'question')}, {result.ill_posed_share:.0%} of them ill-posed"]
    for name, each in result.detectors.items():
        lines += [f"{name:<10}AUROC {_area(each.auroc)}, accuracy {accuracy_range(each)}"]
    if steering := result.steering:
        lines += [
            f"Steering at layer {steering.layer} with strength {steering.strength:g}, "
            f"on {count(len(steering.replies), 'held-out question')}",
            f"{'':<10}{'ill-posed, asked':>16}{'sound, answered':>17}{'garbled':>9}  gain",
        ]
        for name, way in steering.ways.items():
            shares = f"{way.asked.value:>16.1%}{way.answered.value:>17.1%}{way.garbled:>9.1%}"
            lines += [
                f"{name:<10}{shares}" + ("" if name == "none" else f"  {in_points(way.gain)}")
            ]
    kept = [f"The {result.chosen} detector is in {result.out}"] if result.out else []
    return "\n".join(lines + kept)


def compare_summary(result: CompareResult) -> str:
    seeds = "" if result.seeds == (1, 1) else ", over {} and {} runs".format(*result.seeds)
    groups = f" in {count(result.groups, 'group')}" if result.groups < result.n else ""
    size, p_value = f"on {count(result.n, 'task')}{groups}{seeds}", f"p = {result.p_value:.2g}"
    accuracies = f"Accuracy {result.before:.1%} and {result.after:.1%}"
    lines = [result.verdict]
    if (means := result.mean_score) is None:
        lines += [f"{accuracies} {size}", f"Gain {in_points(result.gain)}, {p_value}"]
    else:
        lines += [f"Mean score {means.before:.3f} and {means.after:.3f} {size}"]
        lines += [f"Gain {signed(means.gain)}, {p_value}"]
        for name, part in result.parts.items():
            change = f"{part.before:.3f} and {part.after:.3f}: {signed(part.gain)}"
            lines += [f"  {on_one_line(name, 30):<30} {change}"]
        if not result.has_accuracy:
            return "\n".join([*lines, NO_ACCURACY, *warning_lines(result.warnings)])
        lines += [f"{accuracies}: {in_points(result.gain)}"]
    for word, tasks in (("Fixed", result.fixed_tasks), ("Broken", result.broken_tasks)):
        lines += [f"{word}: {count(len(tasks), 'task')}"]
        lines += [f"  {on_one_line(task.prompt or task.id)}" for task in tasks[:5]]
        lines += ["  … (--json lists them all)"] if len(tasks) > 5 else []
    return "\n".join(lines + warning_lines(result.warnings))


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
            on_one_line(
                f"Suspect: {each['where']} has {each['label']}, and the model finds {found}", WIDTH
            )
        ]
    return "\n".join(lines + warning_lines(result.warnings))


def probe_summary(result: ProbeResult) -> str:
    header = f"{'':<58}{'n':>4}  Value (95% interval)"
    lines = [f"{header}     Change" if result.before_model else header]
    depth = max(each.layer or 0 for each in result.measures) if result.measures else 0
    for each in sorted(result.measures, key=lambda each: each.name if each.layer else ""):
        if each.layer not in (None, depth // 4, depth // 2, 3 * depth // 4, depth):
            continue  # The report draws them all.
        name = f"Control: {each.name}" if each.is_control else each.name
        name += f", layer {each.layer}" if each.layer else ""
        moved = each.change
        value = f"{each.value:5.2f} ({each.low:.2f} to {each.high:.2f})"
        change = f"{moved.value:+.2f} ({moved.low:+.2f} to {moved.high:+.2f})" if moved else ""
        lines += [f"{name:<58}{each.n:>4}  {value:<25}{change}".rstrip()]
    lines += [textwrap.fill(result.verdict, WIDTH), *warning_lines(result.warnings)]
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


def clean_summary(result: CleanResult) -> str:
    lines = ["There are no checkpoints of finished runs to delete."]
    if result.cleaned:
        what = f"{byte_size(result.bytes)} of checkpoints"
        if result.dry_run:
            lines = [f"Cleaning frees {what}. These keep their models, but cannot be resumed then:"]
        else:
            lines = [f"Freed {what}. These keep their models, but can no longer be resumed:"]
        lines += [f"  {each.run} ({byte_size(each.bytes)})" for each in result.cleaned]
    if result.kept:
        lines += ["Left alone:", *(f"  {each.run}: {each.reason}" for each in result.kept)]
    return "\n".join(lines)
