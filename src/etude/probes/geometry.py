"""Whether hidden states hold a context apart from the stimulus that it comes with.

States are `[sequences, stimuli, 2 contexts, width]`.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
FOLDS, RIDGE = 4, 0.1


def cross_condition(states: Floats, sides: Sequence[int]) -> Floats:
    """For each sequence, how often a ridge decoder of the context is right on a stimulus and a
    sequence that it was not fitted on. Both `sides` weigh the same in the fit, or else a decoder of
    the response would pass for one of the context."""
    sequences, stimuli, _, width = states.shape
    spread = states.reshape(-1, width).std(0) + 1e-9
    flat = ((states - states.mean((0, 1, 2))) / spread).reshape(-1, width)
    sequence, stimulus, context = np.indices(states.shape[:3]).reshape(3, -1)
    kernel, side, sign = flat @ flat.T / width + 1, np.array(sides)[stimulus], 2.0 * context - 1
    is_right = np.zeros(len(flat))
    for fold in range(min(FOLDS, sequences)):
        is_in_fold = sequence * min(FOLDS, sequences) // sequences == fold
        for held_out in range(stimuli):
            fitted = ~is_in_fold & (stimulus != held_out)
            tested = is_in_fold & (stimulus == held_out)
            counts = np.bincount(side[fitted])[side[fitted]]
            system = kernel[np.ix_(fitted, fitted)] + np.diag(RIDGE * counts / counts.mean())
            guesses = kernel[np.ix_(tested, fitted)] @ np.linalg.solve(system, sign[fitted])
            is_right[tested] = guesses * sign[tested] > 0
    shares: Floats = is_right.reshape(sequences, -1).mean(1)
    return shares


def parallelism(states: Floats) -> Floats:
    """The cosine between one stimulus's context difference and another's in other sequences, with
    each pair of sequences' part in its error: the jackknife's values, around the estimate.

    Neighbouring sequences begin in opposite contexts. Their differences are summed, which cancels
    what only tells a switch from none.
    """
    count = len(states) // 2
    of_each = (states[:, :, 1] - states[:, :, 0])[: 2 * count]
    differences = of_each[::2] + of_each[1::2]
    if count < 3:
        return np.zeros(0)
    total, own = differences.sum(0), differences @ differences.transpose(0, 2, 1)
    estimate = _mean_cosine(total, own.sum(0), count)
    rests = zip(total - differences, own.sum(0) - own, strict=True)
    without = np.array([_mean_cosine(*rest, count - 1) for rest in rests])
    values: Floats = estimate + (count - 1) * (without.mean() - without)
    return values


def _mean_cosine(total: Floats, own_products: Floats, count: int) -> float:
    """A sequence's stimuli share its trials, so only products across sequences count."""
    lengths = np.sqrt(own_products.diagonal() / count) + 1e-12
    products = (total @ total.T - own_products) / (count * (count - 1))
    return float((products / np.outer(lengths, lengths))[np.triu_indices(len(total), 1)].mean())
