"""The baselines, their blend, and the trial that chooses among all the ways to fill a column."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from sklearn import ensemble
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV

from etude.core.progress import Progress
from etude.lab.pictures import Array

MEAN, ITERATIVE, LINEAR, TREES = "the mean", "IterativeImputer", "a linear model", "boosted trees"
BLEND = "the imputer with extra trees"
FOLDS, MOST_TRIED_ROWS, MOST_NEIGHBOURS = 10, 2000, 40
MOST_BLENDED_ROWS, MOST_SPLITS_TRIED = 20_000, 16
Guess = Callable[["Gaps", int], Array | None]
"""Values for a column's gaps, or None if it cannot fill this one."""


class Gaps:
    """`cells` has NaN for a gap. `classes` counts each column's, or is 0 for numbers."""

    def __init__(self, cells: Array, classes: Array) -> None:
        self.cells, self.classes = cells, classes
        self.mean, self.deviation = np.nanmean(cells, 0), np.nanstd(cells, 0)
        self.deviation[self.deviation == 0] = 1
        parts = [
            np.where(np.isnan(own), np.nan, own == np.arange(count))
            if count
            else (own - self.mean[n]) / self.deviation[n]
            for n, (own, count) in enumerate(zip(cells.T[..., None], classes, strict=True))
        ]
        self.encoded = np.hstack(parts)
        self.owner = np.repeat(np.arange(len(classes)), np.maximum(classes, 1))
        self._imputed: Array | None = None

    def imputed(self) -> Array:
        if self._imputed is None:
            nearest = MOST_NEIGHBOURS if len(self.owner) > MOST_NEIGHBOURS else None
            imputer = IterativeImputer(
                n_nearest_features=nearest, random_state=0, skip_complete=True
            )
            self._imputed = imputer.fit_transform(self.encoded)
        return self._imputed

    def decoded(self, encoded: Array, column: int) -> Array:
        if self.classes[column]:
            return np.asarray(encoded.argmax(1))
        return np.asarray(encoded[:, 0] * self.deviation[column] + self.mean[column])


def _mean(gaps: Gaps, column: int) -> Array:
    own = gaps.cells[:, column]
    known = own[~np.isnan(own)]
    usual = np.bincount(known.astype(int)).argmax() if gaps.classes[column] else known.mean()
    return np.full(len(own) - len(known), usual)


def _imputed(gaps: Gaps, column: int) -> Array:
    """A class's indicators predict each other, so the imputer leaves them at their means. They are
    regressed once more, on the other columns alone."""
    is_gap, is_own = np.isnan(gaps.cells[:, column]), gaps.owner == column
    own, others = gaps.imputed()[:, is_own], gaps.imputed()[:, ~is_own]
    if others.shape[1] and own.shape[1] > 1:
        own = Ridge().fit(others[~is_gap], own[~is_gap]).predict(others)
    return np.asarray(own[is_gap])


def _iterative(gaps: Gaps, column: int) -> Array:
    return gaps.decoded(_imputed(gaps, column), column)


def blended(gaps: Gaps, column: int) -> Array | None:
    """The imputer is linear and trees cannot extrapolate, so their errors partly cancel."""
    is_gap, others = np.isnan(gaps.cells[:, column]), gaps.imputed()[:, gaps.owner != column]
    if not others.shape[1]:
        return None
    known = np.random.default_rng(0).permutation(np.flatnonzero(~is_gap))[:MOST_BLENDED_ROWS]
    own, linear = gaps.encoded[known][:, gaps.owner == column], _imputed(gaps, column)
    tried = min(0.7, MOST_SPLITS_TRIED / others.shape[1])
    trees = ensemble.ExtraTreesRegressor(50, min_samples_leaf=2, max_features=tried, random_state=0)
    trees.fit(others[known], own if own.shape[1] > 1 else own[:, 0])
    return gaps.decoded((linear + trees.predict(others[is_gap]).reshape(linear.shape)) / 2, column)


def _fitted(is_linear: bool) -> Guess:
    def guess(gaps: Gaps, column: int) -> Array | None:
        own, is_class = gaps.cells[:, column], gaps.classes[column] > 0
        is_gap, others = np.isnan(own), gaps.encoded[:, gaps.owner != column]
        others = others[:, ~np.isnan(others[~is_gap]).all(0)]
        if len(np.unique(own[~is_gap])) < 2 or not others.shape[1]:
            return None
        if is_linear:
            others = np.where(np.isnan(others), np.nanmean(others, 0), others)
            model = LogisticRegression() if is_class else RidgeCV(np.logspace(-1, 3, 9))
        else:
            kind = ensemble.HistGradientBoostingRegressor
            if is_class:
                kind = ensemble.HistGradientBoostingClassifier
            model = kind(max_iter=40, learning_rate=0.15, max_leaf_nodes=8, max_bins=63)
            model.set_params(early_stopping=False, min_samples_leaf=10, random_state=0)
        return np.asarray(model.fit(others[~is_gap], own[~is_gap]).predict(others[is_gap]))

    return guess


BASELINES = {ITERATIVE: _iterative, MEAN: _mean, LINEAR: _fitted(True), TREES: _fitted(False)}


def guessed(method: Guess, gaps: Gaps, column: int) -> Array:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        found = method(gaps, column)
    return _mean(gaps, column) if found is None else found


@dataclass(frozen=True)
class Trial:
    """For each known cell that was hidden: its row, column and fold, and each method's error. That
    is squared, in the column's deviations, or 1 for a wrong class."""

    rows: Array
    columns: Array
    folds: Array
    errors: dict[str, Array]

    def winner(self, column: int, without_fold: int = -1) -> str:
        """The blend, unless another leads it by over a standard error."""
        own = (self.columns == column) & (self.folds != without_fold)
        if own.sum() < 2:
            return BLEND
        best = min(self.errors, key=lambda name: self.errors[name][own].mean())
        lead = (self.errors[BLEND] - self.errors[best])[own]
        return best if lead.mean() > lead.std(ddof=1) / len(lead) ** 0.5 else BLEND

    def errors_of_winners(self) -> Array:
        """Each fold's cells are filled by the winners of the other folds."""
        found = np.zeros(len(self.rows))
        for column, fold in set(zip(self.columns, self.folds, strict=True)):
            own = (self.columns == column) & (self.folds == fold)
            found[own] = self.errors[self.winner(column, fold)][own]
        return found


def try_methods(
    gaps: Gaps, methods: Mapping[str, Guess], columns: list[int], seed: int, progress: Progress
) -> Trial:
    """Each fold hides a tenth of those columns' known cells, and never a column's last."""
    chance = np.random.default_rng(seed)
    is_known = ~np.isnan(gaps.cells)
    kept = np.union1d(chance.permutation(len(is_known))[:MOST_TRIED_ROWS], is_known.argmax(0))
    cells, fold_of = gaps.cells[kept], np.full((len(kept), len(gaps.classes)), -1)
    for column in columns:
        if len(known := chance.permutation(np.flatnonzero(is_known[kept, column]))) > 1:
            fold_of[known, column] = np.arange(len(known)) % FOLDS
    found = {name: np.full(cells.shape, np.nan) for name in methods}
    progress.begin("Trying each method on the known cells", FOLDS * len(columns))
    for fold in range(FOLDS):
        hidden = Gaps(np.where(fold_of == fold, np.nan, cells), gaps.classes)
        for column in columns:
            is_hidden, is_gap = fold_of[:, column] == fold, np.isnan(hidden.cells[:, column])
            for name, method in methods.items() if is_hidden.any() else ():
                found[name][is_hidden, column] = guessed(method, hidden, column)[is_hidden[is_gap]]
            progress.advance()
    tried = np.nonzero(fold_of >= 0)
    errors = {
        name: np.where(gaps.classes > 0, own != cells, ((own - cells) / gaps.deviation) ** 2)[tried]
        for name, own in found.items()
    }
    return Trial(tried[0], tried[1], fold_of[tried], errors)
