"""How well the other rows predict each row's label.

Kernel ridge regression gives every row's prediction from all the others in closed form, for the
cost of one matrix inverse.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from etude.stats.linear import Array

MAX_ROWS = 2_000
"""The cost grows with the cube."""
MAX_CLASS_WEIGHT = 2


class LeaveOneOut:
    def __init__(self, similarities: NDArray[Any], penalty: float) -> None:
        # The 1 is the intercept.
        inverse = np.linalg.inv(similarities + 1 + penalty * np.eye(len(similarities)))
        self._weights = -inverse / np.diag(inverse)[:, None]
        np.fill_diagonal(self._weights, 0)

    def scores(self, classes: NDArray[Any]) -> Array:
        """By row and class. Ridge regression neglects rare classes, so they count for more."""
        sizes = np.bincount(classes)
        weights = np.minimum(np.sqrt(sizes[classes].mean() / sizes), MAX_CLASS_WEIGHT)
        targets = np.diag(weights)[classes]
        return np.asarray(self._weights @ targets)


def cosines(rows: Any) -> NDArray[Any]:
    """Of every pair of rows, dense or sparse."""
    products = rows @ rows.T
    return products if isinstance(products, np.ndarray) else np.asarray(products.toarray())
