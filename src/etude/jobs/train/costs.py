"""What answering tasks takes on this machine, from the answers that a run has had so far."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from etude.core.attempt import Attempt, Group
from etude.core.waiting import together
from etude.engine.forward.tree import count_nodes
from etude.engine.model import LocalModel
from etude.evaluation.baselines import CONSTANTS_TRIED
from etude.jobs.train.context import TrainContext
from etude.jobs.train.rival import FittedRival
from etude.training.offline_stage import Item

DECODED_TOKEN = 3
"""Work is counted in prompt tokens, and a reply's token takes about so many."""
SAVED_BYTES_A_SECOND = 400e6
REPORT_SECONDS = 4
TIMED_CHECKS = 32
UNCONSTRAINED_COST = 1.3
"""In constrained answers, whose forced tokens are cheaper."""
UNCONSTRAINED_TASKS, UNCONSTRAINED_TASKS_IN_TIME = 400, 128


@dataclass(frozen=True)
class Work:
    """The mean tokens of an answer. What prompts share counts once."""

    prompt: float = 0.0
    reply: float = 0.0

    @classmethod
    def of(cls, groups: Sequence[Group]) -> "Work":
        if not groups:
            return cls()
        made = [completion for group in groups for completion in group.completions]
        prompt = count_nodes(completion.prompt_ids for completion in made)
        reply = sum(completion.usage.completion for completion in made)
        return cls(prompt / len(groups), reply / len(groups))

    @property
    def total(self) -> float:
        return self.prompt + DECODED_TOKEN * self.reply


def work_of_losses(items: Sequence[Item]) -> int:
    return count_nodes(sequence.ids for item in items for sequence in item)


def mean_reply_tokens(items: Sequence[Item]) -> float:
    return fmean(sum(len(sequence.targets) for sequence in item) for item in items)


def checkpoint_seconds(model: LocalModel) -> float:
    """For the weights and two moments, in float32."""
    trained = sum(weight.numel() for weight in model.trainable().values())
    return 3 * 4 * trained / SAVED_BYTES_A_SECOND


def closing_seconds(model: LocalModel) -> float:
    """For the last checkpoint, the model and the report."""
    return checkpoint_seconds(model) + 4 * model.size / SAVED_BYTES_A_SECOND + REPORT_SECONDS


def unconstrained_tasks(context: TrainContext) -> int:
    """How many held-out tasks are answered again without the constraint."""
    most = UNCONSTRAINED_TASKS_IN_TIME if context.settings.minutes else UNCONSTRAINED_TASKS
    return min(most, len(context.job.splits.test))


def closing_answers(context: TrainContext, rival: FittedRival | None) -> float:
    """The work after the last step, in greedy answers."""
    splits = context.job.splits
    if context.job.record.measure != "answers":
        return 0
    answers: float = len(splits.validation) + len(splits.test) + len(splits.earlier)
    if context.answer_format is not None:
        answers += UNCONSTRAINED_COST * unconstrained_tasks(context)
    return answers + (rival.closing_answers if rival else 0)


async def checking_seconds(context: TrainContext, groups: Sequence[Group]) -> float:
    """For the constant replies and the rival's. Some of `groups` are checked again to time it."""
    tried = groups[:TIMED_CHECKS]
    if not tried or context.job.record.measure != "answers":
        return 0.0
    started = time.perf_counter()
    # A reply that was cut off would not reach the checker.
    await together(context.checker(each.task, Attempt(each.attempts[0].reply)) for each in tried)
    each_check = (time.perf_counter() - started) / len(tried)
    tasks = context.job.splits.test
    constants = min(CONSTANTS_TRIED, len({task.answer for task in tasks if task.answer}))
    return (constants + 2) * len(tasks) * each_check
