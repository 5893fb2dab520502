"""Logistic regression on the frozen features of a task's images."""

import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from etude.core.images import Image
from etude.core.task import Task
from etude.stats.linear import Array
from etude.tasks.image_copies import asked_about


class ImageRival:
    """Where the tasks have different questions, it has their words too."""

    name = "logistic regression on the image's features"
    kind: Literal["images"] = "images"

    def __init__(
        self, tasks: Sequence[Task], labels: Sequence[str], features: Callable[[Image], Array]
    ) -> None:
        """`features` gives the mean over an image's tokens."""
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.feature_extraction.text import CountVectorizer
        from sklearn.linear_model import LogisticRegression
        from sklearn.preprocessing import StandardScaler

        self._features = features
        self._scaler = StandardScaler().fit(self._means(tasks))
        self._words = CountVectorizer(token_pattern=r"^|\w+", binary=True)
        self._words.fit([task.prompt for task in tasks])
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            self._model = LogisticRegression(max_iter=1000).fit(self._rows(tasks), labels)

    def replies(self, tasks: Sequence[Task]) -> list[str]:
        return list(map(str, self._model.predict(self._rows(tasks))))

    def seconds_per_answer(self, tasks: Sequence[Task]) -> float:
        """Without the vision tower's."""
        started = time.perf_counter()
        self.replies(tasks[:1])
        return time.perf_counter() - started

    def _means(self, tasks: Sequence[Task]) -> Array:
        return np.array([np.mean(list(map(self._features, asked_about(t))), 0) for t in tasks])

    def _rows(self, tasks: Sequence[Task]) -> Any:
        from scipy.sparse import hstack

        words = self._words.transform([task.prompt for task in tasks])
        return hstack([self._scaler.transform(self._means(tasks)), words]).tocsr()
