"""From a step's examples to updates, in micro-batches that cannot change the result."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from etude.core.errors import EtudeError
from etude.engine.model import LocalModel
from etude.engine.worker import compute
from etude.training.optimiser import Optimiser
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
        counted = [e for e in examples if e.loss is None or e.loss.is_counted] or examples
        self._lengths = [example.whole for example in counted if example.place == 0]
        useful = [e for e in examples if any(e.advantages) or self._loss_of(e).needs_start]
        cuts = model.network.micro_batches([e.sequence for e in useful], loss.together)
        self._batches = [_MicroBatch([useful[index] for index in cut]) for cut in cuts]
        self._measures: dict[str, list[Tensor]] = defaultdict(list)
        self._pending: float | None = None

    @property
    def is_empty(self) -> bool:
        return not self._batches

    async def backward(self) -> float:
        """Adds the loss's gradient to the weights', and returns the loss.

        The first call must see the weights that sampled: it keeps their log-probabilities.
        """
        self._pending = sum([await compute(self._backward, batch) for batch in self._batches])
        return self._pending

    async def learn(self, optimiser: Optimiser, lr: float, updates: int) -> dict[str, float | None]:
        """Takes the updates, the first from a `backward` that was already made, if there is one."""
        if self.is_empty:  # Adam's momentum would move the weights even with no gradient.
            return {"loss": None, "grad_norm": None}
        for _ in range(updates):
            loss = await self.backward() if self._pending is None else self._pending
            norm, self._pending = await compute(optimiser.step, lr), None
        return {"loss": loss, "grad_norm": norm, **await compute(self._means)}

    def _means(self) -> dict[str, float]:
        joined = {name: torch.cat(parts) for name, parts in self._measures.items()}
        return {name: float(values.mean()) for name, values in joined.items() if len(values)}

    def _loss_of(self, example: Example) -> Loss:
        return example.loss or self._loss

    def _backward(self, batch: _MicroBatch) -> float:
        sequences = [example.sequence for example in batch.examples]
        losses = [self._loss_of(example) for example in batch.examples]
        if batch.start_logprobs is None and any(loss.needs_start for loss in losses):
            batch.start_logprobs = self._model.start_logprobs(sequences, self._temperature)
        needs_entropy = any(loss.needs_entropy for loss in losses)
        logprobs, entropy = self._model.network(sequences, self._temperature, needs_entropy)
        if batch.old_logprobs is None:
            batch.old_logprobs = logprobs.detach()

        advantages = logprobs.new_tensor([a for e in batch.examples for a in e.advantages])
        lengths = torch.tensor([len(sequence.targets) for sequence in sequences])
        total = logprobs.new_zeros(())
        for loss in [loss for i, loss in enumerate(losses) if losses.index(loss) == i]:
            is_own = [other == loss for other in losses]
            own = torch.tensor(is_own).repeat_interleave(lengths).to(logprobs.device)
            start = batch.start_logprobs if loss.needs_start else None
            tokens = Tokens(
                logprobs[own],
                batch.old_logprobs[own],
                advantages[own],
                [sequence for sequence, keep in zip(sequences, is_own, strict=True) if keep],
                None if start is None else start[own],
                entropy[own] if loss.needs_entropy else None,
                [e.whole for e, keep in zip(batch.examples, is_own, strict=True) if keep],
            )
            total = total + loss(tokens) / loss.denominator(self._lengths)
            with torch.no_grad():
                for name, values in loss.measure(tokens).items():
                    self._measures[name].append(values.detach().float().flatten().cpu())
        if not total.isfinite():
            raise EtudeError("The loss is not finite, so it was not applied. Try a lower --lr.")
        total.backward()
        return float(total.detach())
