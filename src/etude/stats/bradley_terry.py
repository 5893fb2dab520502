"""Strengths from games between pairs, where i beats j with the chance s_i / (s_i + s_j)."""

import numpy as np
from numpy.typing import ArrayLike

from etude.stats.linear import Array

TOLERANCE, MOST_ROUNDS = 1e-10, 100_000


def log_strengths(wins: ArrayLike) -> Array:
    """`wins[i][j]` counts i's wins over j, and a tie is half of one for each. Everyone also draws
    one game against a dummy of strength 1, which keeps the unbeaten finite."""
    won = np.asarray(wins, float)
    games, strengths = won + won.T, np.ones(len(won))
    for _ in range(MOST_ROUNDS):
        exposure = (games / np.add.outer(strengths, strengths)).sum(1) + 1 / (strengths + 1)
        strengths, old = (won.sum(1) + 0.5) / exposure, strengths
        if np.abs(strengths / old - 1).max() < TOLERANCE:
            break
    return np.log(strengths)
