"""The parts that a method is made of. The loop and the learner know only these."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor

from etude.core.attempt import Group
from etude.core.sampling import Sampling, TokenSequence
from etude.core.step import Step
from etude.core.task import Task
from etude.engine.model import LocalModel
from etude.evaluation.solver import Solver
from etude.strategies.context import StrategyContext


@dataclass(frozen=True)
class Tokens:
    """What a loss sees of one micro-batch. Each tensor has one value a trained token."""

    logprobs: Tensor
    """Under the present weights, with gradients."""
    old_logprobs: Tensor
    """Under the weights that sampled, as the learner computed them."""
    advantages: Tensor
    """From the method's credit."""
    sequences: Sequence[TokenSequence]
    """Whose tokens these are, in order."""
    start_logprobs: Tensor | None = None
    """Under the weights that training started from, if the loss asks for them."""
    entropy: Tensor | None = None
    """Of the distribution that each token was drawn from, if the loss asks for it."""
    wholes: Sequence[int] | None = None
    """For each sequence, the trained tokens of its whole attempt, if that may be more."""

    @property
    def attempt_lengths(self) -> Tensor:
        """For each sequence, the trained tokens of its attempt, which may have several."""
        return self.lengths if self.wholes is None else self.lengths.new_tensor(self.wholes)

    @property
    def lengths(self) -> Tensor:
        """The trained tokens of each sequence."""
        return torch.tensor([len(s.targets) for s in self.sequences], device=self.logprobs.device)

    def sums(self, values: Tensor) -> Tensor:
        """From one value a token to one a sequence."""
        return torch.stack([part.sum() for part in values.split(self.lengths.tolist())])

    def spread(self, values: Tensor) -> Tensor:
        """From one value a sequence to one a token."""
        return values.repeat_interleave(self.lengths)


class Loss(ABC):
    """A pure function of a micro-batch."""

    needs_entropy = False
    """Whether it reads `entropy`."""
    together = 1
    """How many consecutive examples it must see at once: 2 for a loss on pairs."""
    is_counted = False
    """As an example's own loss: whether that example counts in the step's denominators."""

    @property
    def needs_start(self) -> bool:
        """Whether it reads `start_logprobs`. If not, a zero advantage must mean no gradient."""
        return False

    def denominator(self, lengths: Sequence[int]) -> float:
        """From the trained lengths of the whole step, so that no split changes the update."""
        return sum(lengths)

    @abstractmethod
    def __call__(self, tokens: Tokens) -> Tensor:
        """The sum over this micro-batch, which the learner divides by the denominator."""

    def measure(self, tokens: Tokens) -> dict[str, Tensor]:
        """Values whose mean over the step is recorded."""
        return {}


@dataclass(frozen=True)
class Example:
    """A sequence to learn from."""

    sequence: TokenSequence
    """Its token ids, and which of them are trained."""
    advantage: float | tuple[float, ...]
    """One for all its tokens, or one for each."""
    loss: Loss | None = None
    """Makes it a term beside the method's loss, which as a rule is in no denominator."""
    among: tuple[int, ...] = field(default=(), compare=False)
    """If its attempt is several sequences: all their trained lengths."""
    place: int = 0
    """Its own index in `among`."""
    drawn: tuple[float, ...] = field(default=(), compare=False)
    """Its tokens' log-probabilities under the sampler, if that is not the learner's engine."""

    @property
    def whole(self) -> int:
        """The trained tokens of its whole attempt."""
        return sum(self.among) or len(self.sequence.targets)

    @property
    def advantages(self) -> tuple[float, ...]:
        """One for each trained token."""
        if isinstance(self.advantage, Sequence):
            return self.advantage
        return (self.advantage,) * len(self.sequence.targets)


@dataclass(frozen=True)
class Setup:
    """What a method may know of its run."""

    model: LocalModel
    """The policy that is being trained."""
    tasks: Sequence[Task]
    """All the training tasks."""
    sampling: Sampling
    """The temperature and the limits on length of the attempts."""
    steps: int
    """How many steps the method is to take. Under a time budget, a rough guess."""
    prompts_per_step: int
    """Tasks in each step."""
    samples: int
    """Attempts at each task."""
    seed: int
    """The run's."""
    strategy_context: StrategyContext
    """To build a strategy with. It holds the run's tools or environment."""
    demonstration: Callable[[Task], TokenSequence | None] = lambda task: None
    """A task's written solution, or its reference if that is the reply to teach."""


@dataclass(frozen=True)
class Draw:
    """What a rollout has to work with in one step."""

    solver: Solver
    """Samples attempts and checks them."""
    tasks: Sequence[Task]
    """This step's."""
    samples: int
    """Attempts at each task."""
    seed: int
    """This step's."""
    pool: Sequence[Task]
    """All the training tasks."""

    async def solve(self) -> list[Group]:
        """The usual rollout: one checked group for each task."""
        return await self.solver.solve(self.tasks, self.samples, self.seed)


Rollout = Callable[[Draw], Awaitable[list[Group]]]
"""Returns every group that it sampled, so that all are stored and counted as cost."""

Credit = Callable[[Sequence[Group]], list[Example]]
"""It runs on the engine's thread, so it may use the model. It must not change anything."""


class Part(Protocol):
    """Something besides the model's weights that changes in training, and is checkpointed."""

    def state(self) -> dict[str, Tensor]: ...

    def restore(self, tensors: Mapping[str, Tensor]) -> None: ...


@dataclass(frozen=True)
class Method:
    """A way of learning from checked attempts: how to sample, give credit and take the loss."""

    credit: Credit
    """From a step's checked groups to examples with their advantages."""
    loss: Loss
    """What is minimised over those examples."""
    rollout: Rollout = Draw.solve
    """From a step's `Draw` to every group that it sampled."""
    after_step: Callable[[Sequence[Group]], dict[str, float]] = lambda groups: {}
    """Trains the method's own `parts`, on the engine's thread, and returns what to record."""
    parts: Mapping[str, Part] = field(default_factory=dict)
    """What else changes in training, such as a critic. Checkpoints hold each by its name."""
    review: Callable[[Draw], Awaitable[dict[str, Any]]] | None = None
    """Looks at the model that is kept. What it finds goes into the result."""
    strategy: str | None = None
    """How the model is meant to answer. By default once, or act with tools or an environment."""
    keeps_scale: bool = False
    """Whether a reward that is three times as large gives three times the advantage."""
    minibatch: int | None = None
    """Examples in each optimiser step, if not all of the step's. Only for a loss that does not
    read `old_logprobs`, since later minibatches meet weights that have changed."""
    lr_scale: float = 1.0
    """Multiplies the learning rate. A supervised loss bears more than a policy gradient."""


@dataclass(frozen=True)
class Update:
    """A step that is ready. Until `apply` is called, stopping loses nothing."""

    apply: Callable[[float], Awaitable[Mapping[str, float | None]]]
    """Takes the learning rate, changes the weights, and returns the step's metrics."""
    groups: Sequence[Group] = ()
    after: Callable[[], Mapping[str, float]] = dict
    """Runs on the engine's thread and gives more metrics. If it fails, the step still counts."""


Callback = Callable[[Step, Sequence[Group]], Awaitable[bool]]
"""Gets each step once it is stored. True ends the training."""


@dataclass(frozen=True)
class Stage:
    """Steps of one kind. Each stage has its own schedule, and starts Adam afresh."""

    label: str
    steps: int
    """Under a time budget, the most that it takes."""
    lr: float
    prepare: Callable[[int], Awaitable[Update]]
    """Takes the step's number within the stage, from 1."""
    at_end: Callable[[int], Awaitable[None]] | None = None
    """Takes the run's steps so far. It may be called again after a resume."""
    time_share: float = 1.0
    """The most that it takes of the time that is left for training when it begins."""
    answers_a_step: float | None = None
    """The time of a step, in greedy answers, if the starting model would not show it."""
    validates_within: bool = True
    """False if only its end is worth validating. A few validation tasks would often choose an
    earlier step by chance, although the model improves as the learning rate falls."""
    must_gain: bool = False
    """Whether it begins from the best step so far, which stays unless this stage beats it."""
