"""A step of learning from what was given: demonstrations, plain text or pairs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from etude.core.sampling import TokenSequence, derive_seed
from etude.engine.worker import compute
from etude.training import schedule
from etude.training.learner import Learner
from etude.training.seams import Example, Loss, Update

Item = tuple[TokenSequence, ...]
"""What is learned at once: a demonstration's replies, a passage, or a pair's two replies."""
OtherLoss = Callable[[Sequence[int]], Callable[[], Mapping[str, float]]]
"""From the indices of a step's items, adds another loss's gradient on the engine's thread. It must
change no weights, and returns the step's `Update.after`."""


@dataclass(frozen=True)
class OfflineStage:
    items: Sequence[Item]
    loss: Loss
    learner: Learner
    per_step: int
    updates: int
    seed: int
    vary: Callable[[int, int], Item | None] | None = None
    """From an item's index and a seed, any variant to learn in its place after the first pass."""
    other_loss: OtherLoss | None = None

    async def prepare(self, step: int) -> Update:
        size = len(self.items)
        per_step = min(self.per_step, size)
        indices = schedule.task_indices(step, per_step=per_step, tasks=size, seed=self.seed)
        examples = []
        for place, index in enumerate(indices, (step - 1) * per_step):
            variant = None
            if self.vary is not None and place >= size:
                variant = self.vary(index, derive_seed(self.seed, place))
            examples += [Example(sequence, 1.0) for sequence in variant or self.items[index]]
        await compute(self.learner.model.forget)
        batch = self.learner.batch(examples, self.loss, temperature=1)
        await batch.backward()
        after = await compute(self.other_loss, indices) if self.other_loss else dict
        return Update(partial(batch.learn, self.learner, updates=self.updates), after=after)
