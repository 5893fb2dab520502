"""When one way of answering may replace another."""

import numpy as np
from numpy.typing import ArrayLike

from etude.stats.paired import LEVEL, mcnemar


def is_clearly_better(one: ArrayLike, other: ArrayLike) -> bool:
    """By a one-sided sign test at 5%. Each says, for the same tasks, whether it was right."""
    differences = np.asarray(one, int) - np.asarray(other, int)
    wins, losses = int((differences > 0).sum()), int((differences < 0).sum())
    return wins > losses and mcnemar(wins, losses) / 2 < LEVEL
