"""`--estimate`: a run's plan, time and memory, from a short trial that is not kept."""

import math
import time
from dataclasses import replace

from etude.core.attempt import Group
from etude.evaluation.baselines import ample_tokens
from etude.jobs.results import PlannedPhase, TrainEstimate
from etude.jobs.train import costs, held_out
from etude.jobs.train.context import TrainContext, TrainProgram
from etude.jobs.train.costs import Work
from etude.jobs.train.stages import reuses_activations
from etude.tasks.splitting import shuffled
from etude.training.loop import SAVE_SECONDS, usual_eval_every
from etude.training.seams import Stage

TRIAL_TASKS, TRIAL_STEPS, TRIAL_SECONDS = 64, 3, 12


async def try_and_estimate(
    context: TrainContext, program: TrainProgram, *, closing_answers: float
) -> TrainEstimate:
    """It changes the model's optimiser state, so nothing may be trained afterwards."""
    job, model = context.job, context.model
    phases = [
        PlannedPhase("Reading, loading and fitting any rival", time.monotonic() - job.started)
    ]
    trial, seconds_for_work = await _try_answers(context, program)
    start = Work.of(trial)
    trained = replace(start, reply=program.reply_tokens or start.reply)
    answer = trained.total * seconds_for_work
    validation_loss = costs.work_of_losses(program.validating) * seconds_for_work
    losses = validation_loss + costs.work_of_losses(program.held_out) * seconds_for_work

    opening = _opening_seconds(context, trial, seconds_for_work) + losses
    phases.append(PlannedPhase("Measuring the start", opening))
    closing = closing_answers * answer + losses
    closing += costs.closing_seconds(model) + await costs.checking_seconds(context, trial)
    left = math.inf
    if job.settings.minutes is not None:
        left = 60 * job.settings.minutes - sum(phase.seconds for phase in phases) - closing

    validating = len(job.splits.validation) * answer + validation_loss
    validating += costs.checkpoint_seconds(model)
    for stage in program.stages:
        pace = await _step_seconds(context, stage, answer)
        pace *= 1 + costs.checkpoint_seconds(model) / SAVE_SECONDS
        steps = round(min(stage.steps, max(0.0, stage.time_share * left) / pace))
        if not steps:
            continue
        every = job.settings.eval_every or usual_eval_every(steps)
        within = (steps - 1) // every if stage.validates_within or job.settings.eval_every else 0
        seconds = min(steps * pace + within * validating, stage.time_share * left)
        left -= seconds
        if stage is not program.stages[-1] and left > 0:
            measuring = validating + program.warm_start * len(job.splits.test) * answer
            seconds += min(left, measuring)
            left -= measuring
        phases.append(PlannedPhase(stage.label, seconds, steps))
    phases.append(PlannedPhase("Measuring and saving the result", closing))

    cached = max(len(job.splits.test), len(job.splits.validation)) * (start.prompt + start.reply)
    settings, rollouts = job.settings, 0.0
    if reuses_activations(settings):
        rollouts = settings.prompts_per_step * (start.prompt + settings.samples * start.reply)
    return TrainEstimate(
        seconds=round(sum(phase.seconds for phase in phases), 1),
        memory_gb=round(model.peak_memory(round(cached), rollouts) / 1e9, 1),
        method=job.settings.method,
        phases=[replace(phase, seconds=round(phase.seconds, 1)) for phase in phases],
    )


async def _try_answers(context: TrainContext, program: TrainProgram) -> tuple[list[Group], float]:
    """Some greedy attempts, and the seconds for each unit of work."""
    splits = context.job.splits
    started = time.perf_counter()
    if context.job.record.measure != "answers":
        items = [*program.validating, *program.held_out][:TRIAL_TASKS]
        await context.logprobs([sequence for item in items for sequence in item])
        return [], (time.perf_counter() - started) / max(1, costs.work_of_losses(items))
    tasks = shuffled(splits.validation + splits.test or splits.train, 0)[:TRIAL_TASKS]
    context.progress.begin("Trying a few tasks", len(tasks))
    groups = await context.greedy_solver(program).solve(tasks, on_attempt=context.progress.advance)
    return groups, (time.perf_counter() - started) / (len(groups) * Work.of(groups).total)


def _opening_seconds(context: TrainContext, trial: list[Group], seconds_for_work: float) -> float:
    """For the starting model's answers to the validation and the held-out tasks."""
    splits, work = context.job.splits, Work.of(trial)
    tasks = len(splits.test)
    allowed = held_out.BEFORE_TIME_SHARE * 60 * (context.settings.minutes or math.inf)
    is_slow = tasks * work.total * seconds_for_work > allowed
    if tasks > held_out.ALWAYS_WHOLE and (
        is_slow or held_out.scores_nothing(trial, context.job.specs)
    ):
        tasks = held_out.SAMPLE
    total = (len(splits.validation) + len(splits.earlier) + tasks) * work.total
    if context.settings.minutes is None and context.answer_format is None:
        cut_share = sum(group.attempts[0].truncated for group in trial) / max(1, len(trial))
        longer = replace(work, reply=0.75 * ample_tokens(context.settings.max_tokens or 1))
        total += cut_share * min(tasks, held_out.LENIENT_TASKS) * longer.total
    return total * seconds_for_work


async def _step_seconds(context: TrainContext, stage: Stage, answer_seconds: float) -> float:
    if stage.answers_a_step is not None:
        return stage.answers_a_step * answer_seconds
    context.progress.begin("Trying a few steps")
    taken: list[float] = []
    while len(taken) < min(TRIAL_STEPS, stage.steps) and sum(taken) < TRIAL_SECONDS:
        started = time.perf_counter()
        update = await stage.prepare(len(taken) + 1)
        await update.apply(0.0)
        taken.append(time.perf_counter() - started)
    warm = taken[1:] or taken  # The first also allocates its memory.
    return sum(warm) / len(warm)
