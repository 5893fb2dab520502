"""The critic: a second copy of the starting model, with a LoRA adapter and a scalar head.

The papers train all of a second model. An adapter needs a quarter of that memory.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor
from torch.nn.functional import layer_norm

from etude.core.sampling import TokenSequence, derive_seed
from etude.engine.memory.estimate import CRITIC_RANK
from etude.engine.model import LocalModel
from etude.engine.weights.loading import Lora
from etude.training.critic.estimates import value_loss
from etude.training.schedule import minibatches
from etude.training.small import SmallAdam

ADAPTER_LR_TIMES_WIDTH = 4e-4 * 576
HEAD_LR_TIMES_WIDTH = 0.05
"""No step of Adam on the head can then move a value by more than this."""
MINIBATCH = 4


@dataclass(frozen=True)
class Target:
    sequence: TokenSequence
    old: Sequence[float]
    returns: Sequence[float]
    places: Sequence[int]
    """Which of the sequence's tokens the loss covers."""


class Critic:
    def __init__(self, policy: LocalModel, seed: int, warmup: int = 0) -> None:
        lora = Lora(CRITIC_RANK, 2 * CRITIC_RANK, (), derive_seed(seed, "critic"))
        copy = LocalModel(policy.name, policy.plan, lora=lora)
        self._runner, width = copy.runner, copy.width
        self._head = torch.nn.Linear(width, 1, device=copy.runner.model.device)
        for weight in self._head.parameters():
            torch.nn.init.zeros_(weight)
        self._adam = SmallAdam(
            (copy.trainable(), ADAPTER_LR_TIMES_WIDTH / max(576, width)),
            (dict(self._head.named_parameters("head")), HEAD_LR_TIMES_WIDTH / width),
            # Clipped gradients all have one length, so the critic would learn the median return.
            max_grad_norm=math.inf,
        )
        self.warmup = warmup
        """How many batches it still has to itself."""

    def values(self, sequences: Sequence[TokenSequence]) -> list[list[float]]:
        """Before each target."""
        return [each.tolist() for each in self._runner.each(self._values, sequences)]

    def backward(self, targets: Sequence[Target]) -> float:
        """Of the mean loss over all the step's covered places."""
        sparse = [
            TokenSequence(t.sequence.ids, [t.sequence.targets[i] for i in t.places])
            for t in targets
        ]
        total, covered = 0.0, sum(len(target.places) for target in targets)
        for cut in self._runner.micro_batches(sparse):
            values = self._values([sparse[index] for index in cut])
            known = [(t.old[i], t.returns[i]) for t in (targets[n] for n in cut) for i in t.places]
            old, returns = values.new_tensor(known).unbind(1)
            loss = value_loss(values, old, returns).sum() / covered
            self._runner.backward(loss)
            total += float(loss.detach())
        return total

    def learn(self, targets: Sequence[Target]) -> float:
        """An optimiser step for each few replies. One for a whole batch is too few for a short
        run, in which the values would stay near a constant."""
        losses = []
        for some in minibatches(targets, MINIBATCH):
            losses.append(self.backward(some))
            self._adam.step()
            self._runner.release()
        self.warmup = max(0, self.warmup - 1)
        return fmean(losses)

    def state(self) -> dict[str, Tensor]:
        return self._adam.state() | {"warmup": torch.tensor(self.warmup)}

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        self._adam.restore(tensors)
        self.warmup = int(tensors["warmup"])

    def _values(self, sequences: Sequence[TokenSequence]) -> Tensor:
        states = self._runner.states(sequences).float()
        values: Tensor = self._head(layer_norm(states, states.shape[-1:])).squeeze(-1)
        return values
