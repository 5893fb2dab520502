"""Learning from the reference when a whole group fails."""

from collections.abc import Callable, Sequence

from etude.core.attempt import Group, Outcome
from etude.core.sampling import TokenSequence
from etude.core.task import Task
from etude.training.losses.supervised import CrossEntropy
from etude.training.seams import Credit, Example


def with_references(credit: Credit, reference: Callable[[Task], TokenSequence | None]) -> Credit:
    """Adds a supervised term for each group whose judged attempts are all wrong.

    The reference weighs what one right attempt among the group would have under GRPO, so a task
    is pushed about as hard before the model first solves it as just after.
    """

    def credit_with_references(groups: Sequence[Group]) -> list[Example]:
        examples = credit(groups)
        for group in groups:
            outcomes = {verdict.outcome for verdict in group.verdicts}
            dead = group.scores and not outcomes & {Outcome.RIGHT, Outcome.ABSTAINED}
            if dead and (sequence := reference(group.task)) is not None:
                size = len(group.attempts)
                examples.append(Example(sequence, max(1.0, (size - 1) / size**0.5), CrossEntropy()))
        return examples

    return credit_with_references
