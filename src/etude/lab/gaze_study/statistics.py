"""Tests of one feature, and predictions from many, for windows that come in clusters."""

import warnings

import numpy as np
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from statsmodels.genmod.cov_struct import Exchangeable
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_estimating_equations import GEE

from etude.lab.pictures import Array
from etude.lab.scores import Floats


def clustered(feature: Floats, labels: Array, clusters: Array) -> tuple[float, float]:
    """A logistic GEE's log-odds for one deviation, and its p-value. NaN if it cannot be fitted.

    The robust variance is too small with few clusters, so it is scaled, and read against Student's
    distribution.
    """
    count = len(set(clusters))
    if np.ptp(feature) <= 1e-9 * np.abs(feature).max() or count < 3:
        return np.nan, np.nan
    inputs = np.column_stack([np.ones(len(feature)), stats.zscore(feature)])
    model = GEE(labels, inputs, clusters, family=Binomial(), cov_struct=Exchangeable())
    try:
        with warnings.catch_warnings(action="ignore"):
            fitted = model.fit()
            slope, error = fitted.params[1], fitted.bse[1] * (count / (count - 1)) ** 0.5
            p = 2 * stats.t.sf(abs(slope / error), count - 2)
    except (np.linalg.LinAlgError, ValueError, AttributeError):
        return np.nan, np.nan
    return (float(slope), float(p)) if fitted.converged else (np.nan, np.nan)


def predicted(features: Floats, labels: Array, groups: Array, folds: int) -> Array:
    """Each group's labels, by a regression that was scaled and fitted without it."""
    regression = LogisticRegression(max_iter=1000, class_weight="balanced")
    splitter = GroupKFold(min(folds, len(set(groups))))
    model = make_pipeline(StandardScaler(), regression)
    return np.asarray(cross_val_predict(model, features, labels, groups=groups, cv=splitter))


def confusions(labels: Array, found: Array, groups: Array) -> Floats:
    """`[groups, true, found]`."""
    names, places = np.unique(groups, return_inverse=True)
    counts = np.zeros((len(names), 2, 2))
    np.add.at(counts, (places, labels, found), 1)
    return counts


def macro_f1(confusion: Floats) -> float:
    totals = np.maximum(confusion.sum(0) + confusion.sum(1), 1)
    return float(np.mean(2 * confusion.diagonal() / totals))
