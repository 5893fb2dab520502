"""Estimates which labels are wrong, from what the other rows predict for each.

A row's true class follows a softmax of its leave-one-out scores, and with some chance its label was
replaced by any other. The softmax's scale and that chance are fitted by maximum likelihood, and
Bayes' rule then gives each row's chance of being wrong. So a clean file accuses few rows.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from etude.rivals.leave_one_out import LeaveOneOut
from etude.stats.linear import Array

Classes = NDArray[Any]
PENALTY, SHARPNESS, NEIGHBOUR_WEIGHT = 3, 10, 0.5
NOISE_RANGE = (0.001, 0.3)
MIN_KAPPA = 0.2
"""Below it, the texts say too little of the labels."""
MAX_SCALE = 150
MIN_RECALL, MANY_ROWS = 0.2, 10
"""A class of many rows that is hardly ever predicted is one such as "other". It is not doubted."""
MIN_CHANCE, MIN_MEAN_CHANCE = 0.1, 0.75


class OtherRows:
    """Scores each row for each class without its own label: by ridge regression, and by a soft
    maximum of its similarity to the class's rows, which tells more where classes are small."""

    def __init__(self, similarities: NDArray[Any]) -> None:
        self._ridge = LeaveOneOut(similarities, PENALTY)
        self._nearness = np.exp(SHARPNESS * similarities)
        np.fill_diagonal(self._nearness, 0)

    def scores(self, classes: Classes) -> Array:
        members = np.eye(classes.max() + 1)[classes]
        means = self._nearness @ members / np.maximum(members.sum(0) - members, 1)
        neighbours = np.log(np.maximum(means, 1)) / SHARPNESS
        return np.asarray(self._ridge.scores(classes) + NEIGHBOUR_WEIGHT * neighbours)


def kappa(predicted: Classes, classes: Classes) -> float:
    """Cohen's: 0 if they agree as often as by chance, and 1 if always."""
    by_chance = (np.bincount(classes) / len(classes))[predicted].mean()
    if by_chance == 1:
        return 0.0
    return float(((predicted == classes).mean() - by_chance) / (1 - by_chance))


def posterior(own: Array, noise: float, num_classes: int) -> tuple[Array, Array]:
    """The chance that each label is wrong, and its likelihood. `own` is its class's probability."""
    replaced = noise * (1 - own) / (num_classes - 1)
    likelihood = (1 - noise) * own + replaced
    return replaced / likelihood, likelihood


def chances_wrong(scores: Array, classes: Classes) -> Array | None:
    """For each row. None if the labels cannot be predicted."""
    from scipy.optimize import minimize

    predicted = scores.argmax(1)
    if (agreement := kappa(predicted, classes)) < MIN_KAPPA:
        return None

    def judged(log_scale: float, noise: float) -> tuple[Array, Array]:
        own = softmax(np.exp(log_scale) * scores, axis=1)[np.arange(len(classes)), classes]
        return posterior(own, noise, scores.shape[1])

    # A flat softmax would explain a habit of confusing two labels as doubt between them. So labels
    # that are well predicted get at least about the scale that is fitted under random flips.
    least_scale = agreement * (8 + 3.5 * np.log(scores.shape[1]))
    fitted = minimize(
        lambda point: -np.log(judged(*point)[1]).mean(),
        x0=[np.log(least_scale), 0.05],
        bounds=[np.log([least_scale, MAX_SCALE]), NOISE_RANGE],
    )
    sizes = np.bincount(classes)
    recalls = np.bincount(classes, predicted == classes) / sizes
    # Of a class with one row, the others can know nothing.
    is_known = (sizes > 1) & ((sizes < MANY_ROWS) | (recalls >= MIN_RECALL))
    return np.asarray(judged(*fitted.x)[0] * is_known[classes])


def worth_listing(chances: Array) -> list[int]:
    """The likeliest rows, for as long as three in four of them are expected to be wrong."""
    order = np.argsort(-chances, kind="stable")
    means = np.cumsum(chances[order]) / np.arange(1, len(order) + 1)
    return [int(row) for row in order[(means >= MIN_MEAN_CHANCE) & (chances[order] >= MIN_CHANCE)]]
