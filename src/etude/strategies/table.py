"""The strategies, by name."""

from collections.abc import Callable

from etude.core.attempt import Strategy
from etude.core.sampling import Sampling
from etude.strategies.once import once

STRATEGIES: dict[str, Callable[[Sampling], Strategy]] = {"once": once}
