"""Keeping some of a group's attempts."""

import random
from collections.abc import Iterable

from etude.core.attempt import Group
from etude.core.sampling import derive_seed


def only(group: Group, indices: Iterable[int]) -> Group:
    """With these of its judged attempts."""
    judged = group.judged
    pairs = [judged[index] for index in indices]
    return Group(group.task, tuple(a for a, _ in pairs), tuple(v for _, v in pairs))


def rng_for(group: Group) -> random.Random:
    """From what was sampled, so that a step's credit needs no state."""
    return random.Random(derive_seed(group.task.id, repr([c.ids for c in group.completions])))
