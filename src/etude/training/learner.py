"""From a step's examples to gradients, in micro-batches that cannot change the result."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from etude.core.errors import EtudeError
from etude.engine.model import LocalModel
from etude.engine.worker import compute
from etude.training.seams import Example, Loss, Tokens


@dataclass
class _MicroBatch:
    examples: list[Example]
    old_logprobs: Tensor | None = None
    start_logprobs: Tensor | None = None


class Lesson:
    """One step's examples, ready for one backward pass over them or several."""

    def __init__(
        self, model: LocalModel, examples: Sequence[Example], loss: Loss, temperature: float
    ) -> None:
        self._model, self._loss, self._temperature = model, loss, temperature
        # Examples that are skipped for having no advantage stay in the count.
        lengths = [len(example.sequence.targets) for example in examples]
        self._denominators = {own: own.denominator(lengths) for own in map(self._loss_of, examples)}
        useful = [e for e in examples if e.advantage or self._loss_of(e).needs_start]
        cuts = model.network.micro_batches([e.sequence for e in useful])
        self._batches = [_MicroBatch([useful[index] for index in cut]) for cut in cuts]

    @property
    def is_empty(self) -> bool:
        return not self._batches

    async def backward(self) -> float:
        """Adds the loss's gradient to the weights', and returns the loss.

        The first call must see the weights that sampled: it keeps their log-probabilities.
        """
        return sum([await compute(self._backward, batch) for batch in self._batches])

    def _loss_of(self, example: Example) -> Loss:
        return example.loss or self._loss

    def _backward(self, batch: _MicroBatch) -> float:
        sequences = [example.sequence for example in batch.examples]
        losses = [self._loss_of(example) for example in batch.examples]
        if batch.start_logprobs is None and any(loss.needs_start for loss in losses):
            batch.start_logprobs = self._model.start_logprobs(sequences, self._temperature)
        logprobs = self._model.network(sequences, self._temperature)
        if batch.old_logprobs is None:
            batch.old_logprobs = logprobs.detach()

        lengths = [len(sequence.targets) for sequence in sequences]

        def per_token(values: Sequence[float], dtype: torch.dtype) -> Tensor:
            repeated = torch.tensor(values, dtype=dtype).repeat_interleave(torch.tensor(lengths))
            return repeated.to(logprobs.device)

        advantages = per_token([example.advantage for example in batch.examples], torch.float32)
        total = logprobs.new_zeros(())
        for loss in dict.fromkeys(losses):
            own = per_token([other == loss for other in losses], torch.bool)
            start = batch.start_logprobs if loss.needs_start else None
            tokens = Tokens(
                logprobs[own],
                batch.old_logprobs[own],
                advantages[own],
                [length for length, other in zip(lengths, losses, strict=True) if other == loss],
                None if start is None else start[own],
            )
            total = total + loss(tokens) / self._denominators[loss]
        if not total.isfinite():
            raise EtudeError("The loss is not finite, so it was not applied. Try a lower --lr.")
        total.backward()
        return float(total.detach())
