"""Agora's scores over a graph of contributions: evidence, attention, and the three slots."""

import math
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import TopologicalSorter

import numpy as np

from etude.store.contribution import WORKER, Node

BUILT_ON = {"result": 5, "insight": 5, "hypothesis": 5, "report": 5}
VERDICTS = {"confirmed": 20, "partial": 10, "failed": -20}
CANDIDATES = ("result", "insight", "hypothesis")
QUALITY, EXPLORATION, DIVERSITY = 100, 15, 100
ALIKE = 0.95
ROWS_AT_ONCE = 500


def attention(quality: float, contributions: int, descendants: int, alike: int) -> float:
    """Agora's U = 100·Q + 15·sqrt(ln(N+1)/(n+1)) + 100/sqrt(1+alike)."""
    exploration = math.sqrt(math.log(contributions + 1) / (descendants + 1))
    return QUALITY * quality + EXPLORATION * exploration + DIVERSITY / math.sqrt(1 + alike)


@dataclass(frozen=True)
class Slots:
    """What to build on, by id.

    Attributes:
        exploit: The best metric.
        explore_known: The most attention, of what others have built on.
        explore_novel: The most attention, of what nobody else has.
    """

    exploit: str | None
    explore_known: str | None
    explore_novel: str | None


def _voice(node: Node) -> str:
    """Nobody's own work counts for them. A worker gains nothing from a score, and may be alone, so
    each of its trials counts as another's."""
    return node.id if node.content.account == WORKER else node.content.account


class Graph:
    def __init__(self, nodes: Sequence[Node]) -> None:
        """`nodes` are oldest first. A parent that is not among them is left out."""
        known = {node.id for node in nodes}
        self.nodes = {
            node.id: replace(node, parents=tuple(each for each in node.parents if each in known))
            for node in nodes
        }
        self.children: dict[str, list[Node]] = {each: [] for each in self.nodes}
        for node in self.nodes.values():
            for parent in node.parents:
                self.children[parent].append(node)

    def evidence(self, node: Node) -> int:
        others = (child for child in self.children[node.id] if _voice(child) != _voice(node))
        return sum(BUILT_ON.get(child.content.kind, 0) for child in others) + self._verdicts(node)

    def _verdicts(self, node: Node) -> int:
        newest = {
            _voice(child): VERDICTS[child.content.verdict]
            for child in self.children[node.id]
            if child.content.kind == "verification" and child.content.verdict
        }
        newest.pop(_voice(node), None)
        return sum(newest.values())

    @cached_property
    def candidates(self) -> list[Node]:
        """What can be built on: no trial that failed or was stopped, and nothing refuted."""
        return [
            node
            for node in self.nodes.values()
            if node.content.kind in CANDIDATES
            and (node.content.trial is None or node.content.trial.status == "finished")
            and self._verdicts(node) >= 0
        ]

    @cached_property
    def descendants(self) -> dict[str, int]:
        """How many each has by other accounts. A set of nodes is the bits of a number."""
        bit = {each: 1 << place for place, each in enumerate(self.nodes)}
        by_voice: dict[str, int] = defaultdict(int)
        for node in self.nodes.values():
            by_voice[_voice(node)] |= bit[node.id]
        edges = {each: [child.id for child in self.children[each]] for each in self.nodes}
        below: dict[str, int] = defaultdict(int)
        for each in TopologicalSorter(edges).static_order():
            for child in edges[each]:
                below[each] |= bit[child] | below[child]
        return {
            each: (below[each] & ~by_voice[_voice(node)]).bit_count()
            for each, node in self.nodes.items()
        }

    @cached_property
    def attention(self) -> dict[str, float]:
        """Of each candidate."""
        contents = [node.content for node in self.candidates]
        metrics = sorted(each.metric for each in contents if each.metric is not None)
        alike = _alike([each.description for each in contents])
        found = {}
        for node, others_alike in zip(self.candidates, alike, strict=True):
            quality = 0.0
            if node.content.metric is not None and len(metrics) > 1:
                quality = bisect_left(metrics, node.content.metric) / (len(metrics) - 1)
            found[node.id] = attention(
                quality, len(self.nodes), self.descendants[node.id], others_alike
            )
        return found

    def slots(self, is_usable: Callable[[Node], bool] = lambda node: True) -> Slots:
        """Of equal ones, the oldest."""
        usable = [node for node in self.candidates if is_usable(node)]
        metrics = {n.id: n.content.metric for n in usable if n.content.metric is not None}
        known = [node.id for node in usable if self.descendants[node.id]]
        novel = [node.id for node in usable if not self.descendants[node.id]]
        return Slots(
            exploit=max(metrics, key=metrics.__getitem__, default=None),
            explore_known=max(known, key=self.attention.__getitem__, default=None),
            explore_novel=max(novel, key=self.attention.__getitem__, default=None),
        )


def _alike(descriptions: Sequence[str]) -> list[int]:
    """How many of the others each is nearly the same as, by the cosine of their counts of words.
    An embedder would take lr=1e-05 and lr=4e-05 for the same."""
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.preprocessing import normalize

    if not descriptions:
        return []
    words = [re.findall(r"\w(?:\S*\w)?", each.casefold()) or [each] for each in descriptions]
    vectors = normalize(CountVectorizer(analyzer=list).fit_transform(words))
    counts: list[int] = []
    for start in range(0, len(descriptions), ROWS_AT_ONCE):
        cosines = vectors[start : start + ROWS_AT_ONCE] @ vectors.T
        counts += (np.ravel((cosines >= ALIKE).sum(axis=1)) - 1).tolist()
    return counts
