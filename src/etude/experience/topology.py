"""Tells ill-posed questions from the shape of their hidden states."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import pdist, squareform
from scipy.special import entr

from etude.experience.findings import Detection
from etude.stats.calibration import auroc
from etude.stats.intervals import clustered_share
from etude.stats.linear import Array, out_of_fold

FOLDS, PENALTY = 5, 0.005


def lifetimes(points: ArrayLike) -> Array:
    """Of the components, in persistent homology: the edges of a minimum spanning tree."""
    # SciPy reads a distance of 0 as no edge, and repeated tokens coincide.
    return np.asarray(
        minimum_spanning_tree(squareform(pdist(np.asarray(points, float)) + 1)).data - 1
    )


def descriptors(lengths: Array) -> tuple[float, float, float]:
    """The mean lifetime, the entropy of their shares from 0 to 1, and the largest share."""
    if not lengths.sum() > 0:
        return 0, 0, 0
    shares = lengths / lengths.sum()
    spread = entr(shares).sum() / math.log(len(lengths)) if len(lengths) > 1 else 0
    return float(lengths.mean()), float(spread), float(shares.max())


def views(states: NDArray[Any]) -> dict[str, Array]:
    """A question's features for each detector, from its `[tokens, layers, width]` states."""
    layers = np.swapaxes(states, 0, 1)
    return {
        "topology": np.array([descriptors(lifetimes(points)) for points in layers]).ravel(),
        "pooled": layers[len(layers) // 2].mean(0, dtype=float),
        "length": np.array([len(states), math.log(len(states))]),
    }


def by_words(questions: Sequence[str], labels: NDArray[np.bool_], folds: NDArray[Any]) -> Array:
    """A baseline that needs no model: TF-IDF of words, signs and their pairs."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import PredefinedSplit, cross_val_predict
    from sklearn.pipeline import make_pipeline

    words = TfidfVectorizer(token_pattern=r"\w+|\S", ngram_range=(1, 2))
    pipeline, split = make_pipeline(words, LogisticRegression(C=10)), PredefinedSplit(folds)
    return np.asarray(
        cross_val_predict(pipeline, questions, labels, cv=split, method="predict_proba")[:, 1]
    )


def measure(
    features: dict[str, Array],
    questions: Sequence[str],
    ill_posed: Sequence[bool],
    groups: Sequence[int],
) -> dict[str, Detection]:
    """By cross-validation. The rows of a group share a fold, and count as one in the interval."""
    labels, of = np.asarray(ill_posed), np.asarray(groups)
    chances = {name: out_of_fold(x, labels, of % FOLDS, PENALTY) for name, x in features.items()}
    chances["words"] = by_words(questions, labels, of % FOLDS)

    def detection(found: Array) -> Detection:
        shares = np.bincount(of, (found > 0.5) == labels) / np.bincount(of)
        share = clustered_share(shares.tolist(), len(labels))
        return Detection(share.value, share.low, share.high, auroc(found, labels))

    return {name: detection(found) for name, found in chances.items()}
