"""A step of reinforcement learning, for any method: sample, check, give credit, update."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from statistics import fmean

from etude.core.attempt import Group, Outcome
from etude.core.sampling import derive_seed
from etude.core.step import LOGGED, PARTS
from etude.engine.worker import compute
from etude.evaluation.episodes import conduct_of
from etude.evaluation.scores import (
    counted_score,
    entropy_of,
    logged_means,
    lowest_score,
    part_means,
    verdicts_of,
)
from etude.evaluation.solver import Solver, require_working_checker
from etude.training import schedule
from etude.training.credit.reference import AsIfSampled
from etude.training.learner import Learner
from etude.training.seams import Draw, Example, Method, Setup, Update

CONDUCT = ("turns", "calls", "failed_call_share")


def draw_for(step: int, run: Setup, solver: Solver) -> Draw:
    indices = schedule.task_indices(
        step, per_step=run.prompts_per_step, tasks=len(run.tasks), seed=run.seed
    )
    tasks = [run.tasks[index] for index in indices]
    return Draw(solver, tasks, run.samples, derive_seed(run.seed, step), run.tasks)


@dataclass(frozen=True)
class RLStage:
    method: Method
    run: Setup
    solver: Solver
    learner: Learner
    updates: int
    corrects_sampler: bool = False
    """Whether another engine samples, whose probabilities differ a little from the learner's."""

    async def prepare(self, step: int) -> Update:
        method = self.method
        started = time.perf_counter()
        # Later minibatches meet other weights, and another engine leaves no activations here.
        keeps_activations = method.minibatch is None and not self.corrects_sampler
        await compute(self.learner.begin_rollout, keeps_activations)
        try:
            groups = await method.rollout(draw_for(step, self.run, self.solver))
        finally:
            await compute(self.learner.end_rollout)
        sampling_seconds = time.perf_counter() - started
        require_working_checker(verdicts_of(groups))

        examples = await compute(method.credit, groups)
        if self.corrects_sampler:
            examples = with_sampler_logprobs(examples, groups)
        temperature = self.run.sampling.temperature
        first, *later = schedule.minibatches(examples, method.minibatch)
        batch = self.learner.batch(first, method.loss, temperature)
        await batch.backward()

        async def apply(lr: float) -> dict[str, float | None]:
            learned = await batch.learn(self.learner, lr, self.updates)
            for some in later:
                next_batch = self.learner.batch(some, method.loss, temperature)
                learned = await next_batch.learn(self.learner, lr, self.updates)
            return {**measure(groups, examples, sampling_seconds), **learned}

        return Update(apply, groups, after=partial(method.after_step, groups))


def with_sampler_logprobs(examples: Sequence[Example], groups: Sequence[Group]) -> list[Example]:
    """A reference, or a reply that was made from another prompt, gets none."""
    by_sequence: dict[tuple[int, ...], dict[int, float]] = {}
    for attempt in (attempt for group in groups for attempt in group.attempts):
        # Prefilled tokens have none.
        padded = (
            (math.nan,) * (len(c.ids) - len(c.logprobs)) + c.logprobs for c in attempt.completions
        )
        logprobs = chain.from_iterable(padded)
        for sequence in attempt.sequences:
            by_sequence[sequence.ids] = dict(zip(sequence.targets, logprobs, strict=False))

    def with_logprobs(example: Example) -> Example:
        by_position = by_sequence.get(example.sequence.ids)
        if not by_position or isinstance(example.loss, AsIfSampled):
            return example
        drawn = (by_position.get(position, math.nan) for position in example.sequence.targets)
        return replace(example, drawn=tuple(drawn))

    return list(map(with_logprobs, examples))


def measure(
    groups: Sequence[Group], examples: Sequence[Example], sampling_seconds: float
) -> dict[str, float]:
    """The metrics of a step's rollouts."""
    attempts = [attempt for group in groups for attempt in group.attempts]
    verdicts = verdicts_of(groups)
    judged = [verdict for verdict in verdicts if not verdict.failed]
    # What a critic helped with is not the policy's own doing.
    pairs = zip(attempts, verdicts, strict=True)
    unhelped = [verdict for attempt, verdict in pairs if not attempt.is_helped] or verdicts
    lowest = lowest_score(unhelped)
    completions = [completion for group in groups for completion in group.completions]
    completions += [aside for attempt in attempts for aside in attempt.asides]
    metrics = {
        "sampling_seconds": sampling_seconds,
        "reward": fmean(counted_score(verdict, lowest) for verdict in unhelped),
        "accuracy": fmean(verdict.correct for verdict in unhelped),
        "attempts": len(attempts),
        "sampled_tokens": sum(completion.usage.completion for completion in completions),
        "entropy": entropy_of(groups),
        "signal_share": fmean(group.has_signal for group in groups),
        "reference_share": sum(type(e.loss) is AsIfSampled and not e.place for e in examples)
        / len(groups),
        "truncated_share": fmean(attempt.truncated for attempt in attempts),
        "failed_share": 1 - len(judged) / len(attempts),
    }
    parts = part_means([g.verdicts for g in groups], [g.task.kind for g in groups])
    metrics |= {PARTS + name: mean for name, mean in parts.items()}
    metrics |= {LOGGED + name: mean for name, mean in logged_means(verdicts).items()}
    if abstained := fmean(verdict.outcome is Outcome.ABSTAINED for verdict in judged):
        metrics["abstained_share"] = abstained
    if conduct := conduct_of(groups):
        metrics |= {name: getattr(conduct, name) for name in CONDUCT}
    return metrics
