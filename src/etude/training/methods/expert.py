"""Expert iteration (STaR, ReST, MAPO): search for right replies, keep them, and learn them.

A task whose greedy reply is wrong is searched until one reply is right. That solution is kept, and
taught again whenever the model has lost it, so that no success is paid for twice. Tasks that the
model already answers surely cost no learning.
"""

import json
import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from etude.core.attempt import Group
from etude.core.errors import InputError, newer_format
from etude.core.sampling import TokenSequence, derive_seed
from etude.core.task import Task
from etude.training.losses.supervised import CrossEntropy
from etude.training.seams import Example, Method, Setup
from etude.training.search import search

FORMAT = 1
"""Of the replay buffer in a checkpoint."""
LR_SCALE = 5
RECENT = 64
"""The latest hard tasks, which are replayed."""


@dataclass
class ReplayBuffer:
    """
    Attributes:
        solutions: By task id, the token ids of the latest right reply.
        recent: The ids of the latest tasks whose solution was not the greedy reply.
        failed: The ids of the tasks that were searched in vain.
    """

    solutions: dict[str, list[int]] = field(default_factory=dict)
    recent: list[str] = field(default_factory=list)
    failed: set[str] = field(default_factory=set)

    def state(self) -> dict[str, Tensor]:
        content = {"format": FORMAT, "solutions": self.solutions, "recent": self.recent}
        text = json.dumps(content | {"failed": sorted(self.failed)})
        return {"json": torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)}

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        content = json.loads(tensors["json"].numpy().tobytes())
        if content["format"] != FORMAT:
            raise newer_format("The replay buffer", content["format"], FORMAT)
        self.solutions, self.recent = content["solutions"], content["recent"]
        self.failed = set(content["failed"])


def first_right(group: Group) -> tuple[int, ...] | None:
    """The search tries the likeliest first, which is the least likely to be a coincidence."""
    right = (attempt for attempt, verdict in group.judged if verdict.correct)
    return next((attempt.completions[0].ids for attempt in right), None)


def expert_iteration(
    run: Setup,
    *,
    sure: Annotated[float, Field(gt=0, le=1)] = 0.8,
    replay: Annotated[float, Field(ge=0, le=10)] = 1.0,
    minibatch: Annotated[int, Field(ge=1)] = 8,
) -> Method:
    """A right greedy reply is learned only if its probability is below `sure`. For each hard task
    of a step, `replay` earlier ones are learned too."""
    if run.strategy_context.kind:
        raise InputError("expert-iteration answers in one turn, with no tools or environment.")
    chat, buffer = run.model.chat, ReplayBuffer()
    by_id = {task.id: task for task in run.tasks}

    def solution(task: Task, found: Sequence[int] | None = None) -> TokenSequence | None:
        if written := run.demonstration(task):
            return written
        ids = found or buffer.solutions.get(task.id)
        return TokenSequence.of_reply(chat.encode(task.messages), ids) if ids else None

    def is_solved(task: Task) -> bool:
        return task.id in buffer.solutions or run.demonstration(task) is not None

    def is_hard(group: Group) -> bool:
        greedy = group.verdicts[0]
        has_solution = is_solved(group.task) or first_right(group) is not None
        return has_solution and not (greedy.correct or greedy.failed)

    def is_unsure(group: Group) -> bool:
        logprob = sum(group.attempts[0].completions[0].logprobs)
        return group.verdicts[0].correct and logprob < math.log(sure)

    def credit(groups: Sequence[Group]) -> list[Example]:
        hard = [group for group in groups if is_hard(group)]
        due = hard + [group for group in groups if is_unsure(group)]
        sequences = [solution(group.task, first_right(group)) for group in due]
        draw = random.Random(derive_seed(run.seed, "replay", groups[0].task.id, run.model.version))
        earlier = buffer.recent + [group.task.id for group in hard]
        replayed = draw.sample(earlier, min(len(earlier), round(replay * len(hard))))
        found = {group.task.id: first_right(group) for group in hard}
        sequences += [solution(by_id[name], found.get(name)) for name in replayed]
        draw.shuffle(sequences)
        return [Example(sequence, 1.0) for sequence in sequences if sequence]

    def after_step(groups: Sequence[Group]) -> dict[str, float]:
        """The reward and the accuracy are the greedy replies', since the others are a search."""
        hard = [group.task.id for group in groups if is_hard(group)]
        buffer.recent = (buffer.recent + hard)[-RECENT:]
        for group in groups:
            if ids := first_right(group):
                buffer.solutions[group.task.id] = list(ids)
            elif not is_solved(group.task):
                buffer.failed.add(group.task.id)
        greedy = [group.verdicts[0] for group in groups]
        return {
            "reward": fmean(verdict.score for verdict in greedy),
            "accuracy": fmean(verdict.correct for verdict in greedy),
            "solved_share": fmean(is_solved(group.task) for group in groups),
        }

    return Method(
        credit,
        CrossEntropy(),
        rollout=lambda draw: search(draw, is_solved, buffer.failed),
        after_step=after_step,
        parts={"replay": buffer},
        minibatch=minibatch,
        lr_scale=LR_SCALE,
    )
