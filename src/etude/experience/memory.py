"""Memento's case memory: past tasks with their outcomes, and which of them suit a new one."""

import math
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from etude.embed.encoder import Vectors, nearest
from etude.stats.linear import Array, Logistic

CANDIDATES, NEAR_COPY = 24, 0.95
"""So many of the most similar cases are ranked by their usefulness."""


@dataclass(frozen=True)
class Case:
    """
    Attributes:
        key: The same for prompts that differ only in case and spacing.
        reply: What was replied, if anything was. After an episode, its steps.
        answer: The right one, if it is known.
        time: Seconds since 1970, for tasks in time order.
    """

    id: str
    key: str
    question: str
    reply: str
    right: bool
    answer: str | None = None
    time: float | None = None


@dataclass(frozen=True)
class Query:
    """A case is never recalled if it has this `id` or `key`, or is from `time` or later. Between
    two that both have a time the key does not count, since one question may come up every day."""

    vector: Vectors
    id: str | None = None
    key: str | None = None
    time: float | None = None


class Memory:
    def __init__(
        self, cases: Sequence[Case], vectors: Vectors, usefulness: Logistic | None = None
    ) -> None:
        self.cases: list[Case] = []
        self.usefulness = usefulness
        self._vectors, self._times = vectors[:0], np.zeros(0)
        self._by_id: dict[str, list[int]] = defaultdict(list)
        self._by_key: dict[str, list[int]] = defaultdict(list)
        self.add(cases, vectors)

    @property
    def vectors(self) -> Vectors:
        return self._vectors[: len(self.cases)]

    def add(self, cases: Sequence[Case], vectors: Vectors) -> None:
        start, end = len(self.cases), len(self.cases) + len(cases)
        if end > len(self._vectors):  # With room to spare, so that growing costs little each time.
            self._vectors = np.resize(self._vectors, (end + start // 2, vectors.shape[1]))
            self._times = np.resize(self._times, len(self._vectors))
        self._vectors[start:end] = vectors
        self._times[start:end] = [-math.inf if c.time is None else c.time for c in cases]
        for place, case in enumerate(cases, start):
            self._by_id[case.id].append(place)
            self._by_key[case.key].append(place)
        self.cases += cases

    def correct(self, cases: Sequence[Case], vectors: Vectors) -> None:
        """Each replaces any earlier case of its question."""
        for case, vector in zip(cases, vectors, strict=True):
            repeats = [i for i in self._by_key.get(case.key, ()) if self._is_repeat(i, case)]
            earlier = [*self._by_id.get(case.id, ()), *repeats]
            if not (case.right or case.answer):  # "That was wrong" erases no other, right reply.
                right = (self.cases[i] for i in earlier if self._times[i] < math.inf)
                known = (c.answer or c.reply for c in right if c.answer or c.right)
                case = replace(case, answer=next((a for a in known if a != case.reply), None))
            self._times[earlier] = math.inf  # Later than any query, so never recalled.
            self.add([case], vector[None])

    def _is_repeat(self, place: int, other: Case | Query) -> bool:
        return self.cases[place].time is None or other.time is None

    def similarities(self, query: Query) -> Vectors:
        """Minus infinity for those that may not be recalled."""
        scores = self.vectors @ query.vector
        now = math.inf if query.time is None else query.time
        scores[self._times[: len(scores)] >= now] = -math.inf
        repeats = [i for i in self._by_key.get(query.key or "", ()) if self._is_repeat(i, query)]
        scores[[*self._by_id.get(query.id or "", ()), *repeats]] = -math.inf
        return np.asarray(scores)

    def candidates(self, scores: Vectors, most: int = CANDIDATES) -> list[int]:
        return [place for place in nearest(scores, most) if scores[place] > -math.inf]

    def features(self, scores: Vectors, places: Sequence[int]) -> Array:
        """For each candidate: its similarity, whether it went right, and the share of the other
        candidates, weighted by rank, that give its answer. All are taken against their mean, or an
        easy task would make each of its candidates look useful."""
        near, cases = scores[list(places)].astype(float), [self.cases[i] for i in places]
        said = np.unique([case.answer or case.reply for case in cases], return_inverse=True)[1]
        weights = 1 / (2 + np.arange(len(near)))  # Embedders differ in the scale of similarity.
        support = (np.bincount(said, weights)[said] - weights) / (weights.sum() - weights + 1e-9)
        columns = np.column_stack([near, [case.right for case in cases], support])
        return np.asarray(columns - columns.mean(0))

    def recall(self, query: Query, most: int, by: str, seed: int = 0) -> list[tuple[Case, float]]:
        """The best first, each with its similarity."""
        scores = self.similarities(query)
        if by == "random":
            allowed = np.flatnonzero(scores > -math.inf)
            drawn = random.Random(seed).sample(range(len(allowed)), min(most, len(allowed)))
            places = allowed[drawn].tolist()
        else:
            places = self.candidates(scores, max(most, CANDIDATES))
        if by == "learned" and self.usefulness is not None and places:
            chances = self.usefulness(self.features(scores, places))
            places = [places[i] for i in nearest(chances, most)]
        return [(self.cases[place], float(scores[place])) for place in places[:most]]
