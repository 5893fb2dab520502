"""The parts that a method is made of. The loop and the learner know only these."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from etude.core.attempt import Group
from etude.core.sampling import TokenSequence
from etude.core.task import Task
from etude.evaluation.solver import Solver


@dataclass(frozen=True)
class Tokens:
    """What a loss sees of one micro-batch. Each tensor has one value a trained token."""

    logprobs: Tensor
    old_logprobs: Tensor
    """Under the weights that sampled, as the learner computed them."""
    advantages: Tensor
    lengths: Sequence[int]
    """How many of the tokens belong to each sequence."""
    start_logprobs: Tensor | None = None
    """Under the weights that training started from, if the loss asks for them."""


class Loss(Protocol):
    @property
    def needs_start(self) -> bool:
        """Whether it reads `start_logprobs`. If not, a zero advantage must mean no gradient."""

    def denominator(self, lengths: Sequence[int]) -> float:
        """From the trained lengths of the whole step, so that no split changes the update."""

    def __call__(self, tokens: Tokens) -> Tensor:
        """The sum over this micro-batch, which the learner divides by the denominator."""


@dataclass(frozen=True)
class Example:
    """A sequence to learn from."""

    sequence: TokenSequence
    advantage: float
    loss: Loss | None = None
    """In place of the method's loss, for a sequence that the model did not sample."""


Rollout = Callable[[Solver, Sequence[Task], int, int], Awaitable[list[Group]]]
"""From a solver, a step's tasks, the samples for each and a seed, to checked attempts."""

Credit = Callable[[Sequence[Group]], list[Example]]


@dataclass(frozen=True)
class Method:
    credit: Credit
    loss: Loss
    rollout: Rollout = Solver.solve
