"""Finds, from a question's answers alone, the path that a chain should have taken."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from etude.checkers.entities import is_whole_set
from etude.core.task import Task
from etude.strategies.chains import MOST_CHAINS, Chain
from etude.tools.graph import Graph

MOST_HOPS, MOST_VISITS = 3, 50_000
"""Of the search for one task. A visit is a name that some chain reaches."""
ROUNDS, SHARPNESS, PRIOR_A_HOP = 3, 4, 0.5
Path = tuple[str, ...]


class _Candidate(NamedTuple):
    task: int
    words: str
    """The question, without the name that the path starts from."""
    path: Path

    @property
    def relations(self) -> str:
        return "\n".join(self.path[1:])


def fitting_paths(graph: Graph, task: Task, hops: int) -> list[Path]:
    """Those from one name in its question that end in exactly its answers, the shortest first."""
    latest = [Chain.at(name) for name in graph.names.mentions(task.prompt)[:MOST_CHAINS]]
    found, visits = list[Path](), 0
    for _ in range(min(hops, MOST_HOPS)):
        shorter, latest = latest, []
        for chain in sorted(shorter, key=lambda chain: len(chain.reached)):
            for relation in chain.relations(graph):
                if visits > MOST_VISITS:
                    return found
                latest.append(longer := chain.following(relation, graph))
                visits += len(longer.reached)
                if is_whole_set(longer.reached, task.answers):
                    found.append(longer.path)
    return found


def likeliest_paths(tasks: Sequence[Task], fitting: Sequence[Sequence[Path]]) -> list[Path | None]:
    """A path may fit by chance, as when a film's writer also directed it. So each task takes the
    one that fits most of the other questions that are worded like it."""

    from sklearn.feature_extraction.text import TfidfVectorizer

    candidates = [
        _Candidate(place, f"? {tasks[place].prompt.replace(path[0], '_')}", path)
        for place, paths in enumerate(fitting)
        for path in paths
    ]
    if not candidates:
        return [None] * len(tasks)
    vectorizer = TfidfVectorizer(token_pattern=r"\w+|\?", ngram_range=(1, 2))
    words = vectorizer.fit_transform([each.words for each in candidates])
    owners = np.array([each.task for each in candidates])
    kinds = np.unique([each.relations for each in candidates], return_inverse=True)[1]
    priors = PRIOR_A_HOP ** np.array([len(each.path) for each in candidates])
    weights = priors / np.bincount(owners, priors)[owners]
    for _ in range(ROUNDS):  # Expectation maximisation, with a centroid for each kind of path.
        members = csr_array((weights, (kinds, np.arange(len(kinds)))))
        sums = members @ words
        lengths = np.sqrt(np.asarray(sums.multiply(sums).sum(axis=1)).ravel())
        shared = _row_products(words, sums, kinds) - weights  # Without its own part.
        scores = priors * (shared.clip(0) / lengths[kinds] + 1e-6) ** SHARPNESS
        weights = scores / np.bincount(owners, scores)[owners]
    best: dict[int, int] = {}
    for place, owner in enumerate(owners.tolist()):
        if owner not in best or weights[place] > weights[best[owner]] + 1e-9:
            best[owner] = place
    return [candidates[best[task]].path if task in best else None for task in range(len(tasks))]


def _row_products(words: Any, sums: Any, kinds: Any) -> Any:
    """Of each row of `words` with its kind's row of `sums`, which is too wide to repeat."""
    cells = words.tocoo()
    products = cells.data * np.asarray(sums[kinds[cells.row], cells.col]).ravel()
    return np.bincount(cells.row, products, minlength=len(kinds))
