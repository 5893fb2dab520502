"""A step of learning from what was given: demonstrations, plain text or pairs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from etude.core.sampling import TokenSequence
from etude.engine.worker import compute
from etude.training import schedule
from etude.training.learner import Learner
from etude.training.seams import Example, Loss, Update

Item = tuple[TokenSequence, ...]
"""What is learned at once: a demonstration's replies, a passage, or a pair's two replies."""


@dataclass(frozen=True)
class OfflineStage:
    items: Sequence[Item]
    loss: Loss
    learner: Learner
    per_step: int
    updates: int
    seed: int

    async def prepare(self, step: int) -> Update:
        size = len(self.items)
        indices = schedule.task_indices(
            step, per_step=min(self.per_step, size), tasks=size, seed=self.seed
        )
        examples = [Example(sequence, 1.0) for i in indices for sequence in self.items[i]]
        await compute(self.learner.model.forget)
        batch = self.learner.batch(examples, self.loss, temperature=1)
        await batch.backward()
        return Update(partial(batch.learn, self.learner, updates=self.updates))
