"""A linear classifier of texts, on embeddings or on n-grams, whichever suits them."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from etude.core.progress import Progress
from etude.embed.encoder import Encoder, Vectors
from etude.rivals.contest import is_clearly_better
from etude.rivals.features import Ngrams, embed
from etude.rivals.leave_one_out import MAX_ROWS, LeaveOneOut, cosines
from etude.stats.linear import Array

C = 10
MARGIN_TO_LOGIT = 5
"""Scales an SVM's margins so that their softmax is about as sure as it is right."""


@dataclass(frozen=True)
class Classifier:
    """`weights` has a row for each feature and a column for each label."""

    features: Encoder | Ngrams
    labels: Sequence[str]
    weights: Vectors
    bias: Vectors

    @property
    def name(self) -> str:
        if isinstance(self.features, Ngrams):
            return "a linear SVM on TF-IDF"
        return "logistic regression on embeddings"

    def probabilities(self, texts: Sequence[str]) -> Array:
        features = self.features
        rows = features(texts) if isinstance(features, Ngrams) else features.queries(texts)
        return np.asarray(softmax(np.asarray(rows @ self.weights + self.bias, float), axis=1))

    def predict(self, texts: Sequence[str]) -> list[str]:
        return [self.labels[best] for best in self.probabilities(texts).argmax(1)]


def fit_classifiers(
    texts: Sequence[str],
    columns: Sequence[Sequence[str]],
    encoder: Encoder | None,
    progress: Progress,
) -> list[Classifier]:
    """One for each column of labels. The first texts decide on its features, so shuffle them."""
    by_ngrams = [True] * len(columns)
    if encoder is not None:
        vectors = embed(encoder, texts, progress)
        by_ngrams = _prefer_ngrams(texts[:MAX_ROWS], vectors[:MAX_ROWS], columns)
    if any(by_ngrams):
        ngrams, rows = Ngrams.fit(texts)
    return [
        _fit(ngrams, rows, column) if encoder is None or wanted else _fit(encoder, vectors, column)
        for column, wanted in zip(columns, by_ngrams, strict=True)
    ]


def _prefer_ngrams(
    texts: Sequence[str], vectors: Vectors, columns: Sequence[Sequence[str]]
) -> list[bool]:
    """For each column, whether they clearly beat the embeddings, as on codes, or on a language that
    the embedder does not know."""
    sides = [LeaveOneOut(cosines(rows), penalty=1) for rows in (Ngrams.fit(texts)[1], vectors)]
    preferred = []
    for column in columns:
        _, classes = np.unique(column[: len(texts)], return_inverse=True)
        by_ngrams, by_embeddings = (side.scores(classes).argmax(1) == classes for side in sides)
        preferred.append(is_clearly_better(by_ngrams, by_embeddings))
    return preferred


def _fit(features: Encoder | Ngrams, rows: Any, column: Sequence[str]) -> Classifier:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.svm import LinearSVC

    labels = sorted(set(column))
    weights = np.zeros((rows.shape[1], len(labels)), np.float32)
    bias = np.zeros(len(labels), np.float32)
    if len(labels) > 1:
        # On so many features the SVM is fitted several times as fast as the regression.
        if isinstance(features, Ngrams):
            model, scale = LinearSVC(random_state=0), MARGIN_TO_LOGIT
        else:
            model, scale = LogisticRegression(C=C, max_iter=1000), 1
        places = {label: place for place, label in enumerate(labels)}
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(rows, [places[label] for label in column])
        # Of two labels, scikit-learn scores only the second.
        scored = len(model.coef_)
        weights[:, -scored:], bias[-scored:] = scale * model.coef_.T, scale * model.intercept_
    return Classifier(features, labels, weights, bias)
