"""Learning from the reference when a whole group fails."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from torch import Tensor

from etude.core.attempt import Group, Outcome
from etude.core.sampling import TokenSequence
from etude.core.task import Task
from etude.training.seams import Example, Loss, Method, Tokens

NOT_WRONG = (Outcome.RIGHT, Outcome.ABSTAINED, Outcome.SCORED)


@dataclass(frozen=True)
class AsIfSampled(Loss):
    """A method's loss for a reply that the present weights had just sampled. Its ratio is always
    1, so its gradient is the supervised one, averaged in the method's own way."""

    loss: Loss

    def __post_init__(self) -> None:
        object.__setattr__(self, "needs_entropy", self.loss.needs_entropy)

    def denominator(self, lengths: Sequence[int]) -> float:
        return self.loss.denominator(lengths)

    def __call__(self, tokens: Tokens) -> Tensor:
        now = tokens.logprobs.detach()
        start = now if self.loss.needs_start else None
        return self.loss(replace(tokens, old_logprobs=now, start_logprobs=start))


def with_references(
    method: Method, reference: Callable[[Task], Sequence[TokenSequence]], score: float, tasks: int
) -> Method:
    """Adds a term for each group whose attempts are all wrong, among a step's first `tasks`.

    The reference, which would earn `score`, weighs what one such attempt among the group would
    have. So a task is pushed about as hard before the model first solves it as just after.
    """

    def weight(group: Group) -> float:
        size = len(group.attempts)
        if method.keeps_scale:
            return max(0.5, 1 - 1 / size) * max(0.0, score - fmean(group.scores))
        return max(1.0, (size - 1) / float(size**0.5))

    def credit(groups: Sequence[Group]) -> list[Example]:
        examples = method.credit(groups)
        for group in groups[:tasks]:
            outcomes = {verdict.outcome for verdict in group.verdicts}
            is_all_wrong = group.scores and outcomes.isdisjoint(NOT_WRONG)
            sequences = reference(group.task) if is_all_wrong else ()
            lengths = tuple(len(sequence.targets) for sequence in sequences)
            for place, sequence in enumerate(sequences):
                loss = AsIfSampled(method.loss)
                examples.append(Example(sequence, weight(group), loss, among=lengths, place=place))
        return examples

    return replace(method, credit=credit)
