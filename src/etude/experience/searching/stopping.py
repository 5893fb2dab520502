"""The median stopping rule, with room for noise."""

import math
from collections.abc import Sequence
from statistics import median

import numpy as np

from etude.store.contribution import Trial

Curve = Sequence[tuple[float, float]]
"""The seconds of training and the mean score, at each validation."""
GRACE = 0.2
"""Of the usual time of training, the share that every trial gets."""


def best_by(curve: Curve, seconds: float) -> float:
    """Between two validations, a score is taken to rise evenly."""
    times, scores = zip(*curve, strict=True)
    return float(np.interp(seconds, times, np.maximum.accumulate(scores)))


def is_weak(curve: Curve, finished: Sequence[Trial]) -> bool:
    """Whether its best score so far is more than a standard error below the median of what the
    `finished` trials had after as long. One whose replies were mostly cut off sets no standard."""
    others = [each for each in finished if each.curve and len(each.scores) > 2 * len(each.unscored)]
    if not others or not curve:
        return False
    seconds = curve[-1][0]
    if seconds <= GRACE * median(trial.curve[-1][0] for trial in others):
        return False
    noise = median(float(np.std(trial.scores)) / math.sqrt(len(trial.scores)) for trial in others)
    usual = median(best_by(trial.curve, seconds) for trial in others)
    return best_by(curve, seconds) < usual - noise
