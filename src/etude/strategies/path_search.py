"""Finds, from a question's answers alone, the path that a chain should have taken."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from etude.checkers.entities import is_whole_set, may_be_among
from etude.core.task import Task
from etude.strategies.chains import MOST_CHAINS, Chain
from etude.tools.graph import Edge, Graph

MOST_HOPS, MOST_PATHS, MOST_VISITS = 3, 50, 10_000
"""Of the search for one task. The last counts the edges that are followed at each hop."""
ROUNDS, SHARPNESS, PRIOR_A_HOP = 3, 4, 0.5
Path = tuple[str, ...]


class _Step(NamedTuple):
    chain: Chain
    relation: str
    edges: list[list[Edge]]
    """From each name that the chain has reached."""
    size: int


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
    may_be_answer, found = may_be_among(task.answers), list[Path]()
    for left in reversed(range(min(hops, MOST_HOPS))):
        steps = [step for chain in latest for step in _steps_from(chain, graph)]
        for step in steps:
            targets = (edge.target for edges in step.edges for edge in edges)
            if all(name == step.chain.path[0] or may_be_answer(name) for name in targets):
                longer = step.chain.following(step.relation, graph)
                if is_whole_set(longer.reached, task.answers):
                    found.append(longer.path)
                if len(found) == MOST_PATHS:
                    return found
        latest, visits = [], 0
        for step in sorted(steps if left else (), key=lambda step: step.size):
            if (visits := visits + step.size) > MOST_VISITS:  # What is left leads through hubs.
                break
            latest.append(step.chain.following(step.relation, graph))
    return found


def _steps_from(chain: Chain, graph: Graph) -> list[_Step]:
    edges: dict[str, list[list[Edge]]] = {relation: [] for relation in chain.relations(graph)}
    for name in chain.reached:
        for relation, own in graph.edges(name).items():
            if relation in edges:
                edges[relation].append(own)
    return [_Step(chain, relation, own, sum(map(len, own))) for relation, own in edges.items()]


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
