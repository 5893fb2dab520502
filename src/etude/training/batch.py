"""From a step's examples to updates, in micro-batches that cannot change the result."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Protocol

import torch
from torch import Tensor

from etude.core.errors import NotFinite
from etude.core.sampling import TokenSequence
from etude.engine.forward.model_runner import ModelRunner
from etude.engine.model import LocalModel
from etude.engine.worker import compute
from etude.training.seams import Example, Loss, Tokens

CORRECTION_CAP = 2.0
"""Of the truncated importance sampling that corrects for another engine's probabilities."""


class SupportsStep(Protocol):
    def step(self, lr: float) -> float: ...


@dataclass
class _MicroBatch:
    examples: list[Example]
    old_logprobs: Tensor | None = None
    start_logprobs: Tensor | None = None


def lengths_of(examples: Sequence[Example]) -> list[int]:
    """Examples that are skipped for having no advantage stay in the count."""
    counted = [e for e in examples if e.loss is None or e.loss.is_counted] or examples
    return [example.whole for example in counted if example.place == 0]


def is_useful(example: Example, loss: Loss) -> bool:
    return any(example.advantages) or (example.loss or loss).needs_start


def importance_ratios(examples: Sequence[Example], logprobs: Tensor) -> Tensor:
    """For each token, the learner's probability over the sampler's; 1 where they are the same."""
    drawn = logprobs.new_tensor(
        [p for e in examples for p in e.drawn or [math.nan] * len(e.sequence.targets)]
    )
    return (logprobs - drawn).nan_to_num(0).exp()


class TrainBatch:
    """One step's examples, ready for one backward pass over them or several."""

    def __init__(
        self,
        model: LocalModel,
        examples: Sequence[Example],
        loss: Loss,
        temperature: float,
        lengths: Sequence[int] | None = None,
    ) -> None:
        """`lengths` are those of the whole step, if these examples are only a part of it."""
        self._model, self._loss, self._temperature = model, loss, temperature
        self._runner, self._scale = model.runner, 1
        self._lengths = lengths_of(examples) if lengths is None else lengths
        useful = [example for example in examples if is_useful(example, loss)]
        cuts = model.runner.micro_batches([e.sequence for e in useful], loss.together)
        self._batches = [_MicroBatch([useful[index] for index in cut]) for cut in cuts]
        self._measures: dict[str, list[Tensor]] = defaultdict(list)
        self._pending: float | None = None

    @property
    def is_empty(self) -> bool:
        return not self._batches

    @property
    def passes(self) -> int:
        return len(self._batches)

    def shard(self, runner: ModelRunner, processes: int, passes: int) -> None:
        """Learns in a sharded copy, which averages over the processes and hangs unless each makes
        as many passes. The added ones are empty."""
        self._runner, self._scale = runner, processes
        self._batches += [_MicroBatch([]) for _ in range(passes - self.passes)]

    async def backward(self) -> float:
        """Adds the loss's gradient to the weights', and returns the loss.

        The first call must see the weights that sampled: it keeps their log-probabilities.
        """
        self._pending = sum([await compute(self._backward, batch) for batch in self._batches])
        return self._pending

    def run(self) -> list[float]:
        """The same, all at once on the engine's thread. Gives each pass's loss."""
        return list(map(self._backward, self._batches))

    async def learn(
        self, optimiser: SupportsStep, lr: float, updates: int
    ) -> dict[str, float | None]:
        """Takes the updates, the first from a `backward` that was already made, if there is one."""
        if self.is_empty:  # Adam's momentum would move the weights even with no gradient.
            return {"loss": None, "grad_norm": None}
        for _ in range(updates):
            loss = await self.backward() if self._pending is None else self._pending
            norm = await compute(optimiser.step, lr)
            self._pending = None
        return {"loss": loss, "grad_norm": norm, **await compute(self._means)}

    def measures(self) -> dict[str, Tensor]:
        return {name: torch.cat(parts) for name, parts in self._measures.items()}

    def _means(self) -> dict[str, float]:
        return {name: float(each.mean()) for name, each in self.measures().items() if len(each)}

    def _loss_of(self, example: Example) -> Loss:
        return example.loss or self._loss

    def _backward(self, batch: _MicroBatch) -> float:
        if not batch.examples:
            filler = [TokenSequence.of_reply((0,), (0,))] * self._loss.together
            (0 * self._runner(filler, 1.0).logprobs.sum()).backward()
            return 0.0
        sequences = [example.sequence for example in batch.examples]
        losses = [self._loss_of(example) for example in batch.examples]
        if batch.start_logprobs is None and any(loss.needs_start for loss in losses):
            batch.start_logprobs = self._model.start_logprobs(sequences, self._temperature)
        needs_entropy = any(loss.needs_entropy for loss in losses)
        logprobs, entropy = self._runner(sequences, self._temperature, needs_entropy)
        if batch.old_logprobs is None:
            batch.old_logprobs = logprobs.detach()

        advantages = logprobs.new_tensor([a for e in batch.examples for a in e.advantages])
        if any(example.drawn for example in batch.examples):
            # A policy loss is linear in a positive factor of the advantage.
            ratios = importance_ratios(batch.examples, batch.old_logprobs)
            advantages = advantages * ratios.clamp(max=CORRECTION_CAP)
            self._measures["sampler_capped_share"].append((ratios > CORRECTION_CAP).float().cpu())
            self._measures["sampler_gap"].append(ratios.log().abs().cpu())
        lengths = torch.tensor([len(sequence.targets) for sequence in sequences])
        total = logprobs.new_zeros(())
        # Compared by equality, since a user's loss need not be hashable.
        distinct_losses = [loss for i, loss in enumerate(losses) if losses.index(loss) == i]
        for loss in distinct_losses:
            is_own = [other == loss for other in losses]
            own = torch.tensor(is_own).repeat_interleave(lengths).to(logprobs.device)
            start = batch.start_logprobs if loss.needs_start else None
            tokens = Tokens(
                logprobs=logprobs[own],
                old_logprobs=batch.old_logprobs[own],
                advantages=advantages[own],
                sequences=list(compress(sequences, is_own)),
                start_logprobs=None if start is None else start[own],
                entropy=entropy[own] if loss.needs_entropy else None,
                wholes=[example.whole for example in compress(batch.examples, is_own)],
            )
            total = total + loss(tokens) / loss.denominator(self._lengths)
            with torch.no_grad():
                for name, values in loss.measure(tokens).items():
                    self._measures[name].append(values.detach().float().flatten().cpu())
        if not total.isfinite():
            raise NotFinite("The loss is not finite, so it was not applied. Try a lower --lr.")
        self._runner.backward(total * self._scale)
        return float(total.detach())
