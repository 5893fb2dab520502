"""Small linear models, which are stored as plain numbers."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, logit

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Logistic:
    """A logistic regression on standardised features."""

    mean: Array
    scale: Array
    weights: Array
    bias: float

    @classmethod
    def fit(cls, features: ArrayLike, labels: ArrayLike, penalty: float | None = None) -> Self:
        """Minimises the mean loss plus `penalty` * |weights|². By default that fades with n."""
        from sklearn.linear_model import LogisticRegression

        x, y = np.asarray(features, float), np.asarray(labels, bool)
        mean, spread = x.mean(0), x.std(0)
        scale = np.where(spread > 1e-9, spread, np.inf)
        if y.all() or not y.any():
            return cls(mean, scale, 0 * mean, float(logit((y.sum() + 1) / (len(y) + 2))))
        strength = 1.0 if penalty is None else 1 / (2 * penalty * len(y))
        fitted = LogisticRegression(C=strength, max_iter=2000).fit((x - mean) / scale, y)
        return cls(mean, scale, fitted.coef_[0], float(fitted.intercept_[0]))

    def standardised(self, features: ArrayLike) -> Array:
        return np.asarray((np.asarray(features, float) - self.mean) / self.scale)

    def __call__(self, features: ArrayLike) -> Array:
        return np.asarray(expit(self.standardised(features) @ self.weights + self.bias))

    def arrays(self) -> dict[str, Any]:
        return {name: np.asarray(value) for name, value in vars(self).items()}

    @classmethod
    def of(cls, arrays: dict[str, Any]) -> Self:
        return cls(arrays["mean"], arrays["scale"], arrays["weights"], float(arrays["bias"]))


def out_of_fold(
    features: ArrayLike, labels: ArrayLike, folds: ArrayLike, penalty: float | None = None
) -> Array:
    """Each row's chance, by a fit on the other folds."""
    x, y, of = np.asarray(features), np.asarray(labels), np.asarray(folds)
    chances = np.zeros(len(y))
    for fold in np.unique(of):
        chances[of == fold] = Logistic.fit(x[of != fold], y[of != fold], penalty)(x[of == fold])
    return chances


def principal_axes(vectors: Array, most: int) -> Array:
    """As columns. They are not centred on use, since what follows standardises anyway."""
    centred = vectors - vectors.mean(0)
    values, axes = np.linalg.eigh(centred.T @ centred)
    return np.asarray(axes[:, values > 1e-6][:, ::-1][:, :most])
