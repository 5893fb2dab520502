"""How many calls to models a job may make, and the most that its parts can take."""

from collections.abc import Sequence

from etude.checkers.specs import Spec
from etude.config.improve import LEARNING_CALLS, ImproveSettings
from etude.strategies.table import replies_in


def attempt_cost(settings: ImproveSettings, specs: Sequence[Spec]) -> int:
    """For one task's samples, with their checks."""
    judges = sum(spec.name.partition(":")[0] == "judge" for spec in specs)
    return settings.samples * (replies_in(settings.strategy, settings.turns) + judges)


def result_cost(settings: ImproveSettings, specs: Sequence[Spec]) -> int:
    """For one held-out task at the end. With no checker, a judge rules twice on each pair."""
    rulings = 0 if specs else 2 * settings.samples
    return attempt_cost(settings, specs) + rulings


def measuring_cost(settings: ImproveSettings, specs: Sequence[Spec]) -> int:
    """For one held-out task, at the start and at the end."""
    return attempt_cost(settings, specs) + result_cost(settings, specs)


def budget_of(settings: ImproveSettings, specs: Sequence[Spec], held_out: int) -> int:
    return settings.budget or held_out * measuring_cost(settings, specs) + LEARNING_CALLS
