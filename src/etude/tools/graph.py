"""A knowledge graph whose edges are followed both ways, and MIRAGE's two tools over it."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from etude.core.task import column_key
from etude.embed.encoder import Encoder, Vectors
from etude.tools.names import Names

REVERSE = "reverse "
"""Before a relation that is followed from its object to its subject."""
LEAST_COSINE = 0.7
NEIGHBOURS_A_RELATION, MOST_PATHS, MOST_HOPS = 10, 5, 3


class Edge(NamedTuple):
    target: str
    triple: int
    """Its number in the file, from 1, by which it is cited."""


class Graph:
    """`load_encoder` is called only if a name is ever not found by its spelling."""

    def __init__(
        self,
        triples: Sequence[tuple[str, str, str]],
        load_encoder: Callable[[], Encoder] | None = None,
    ) -> None:
        self._triples, self._load_encoder = triples, load_encoder
        self._edges: dict[str, dict[str, list[Edge]]] = defaultdict(dict)
        seen = set()
        for number, triple in enumerate(triples, 1):
            if triple not in seen:
                seen.add(triple)
                subject, relation, target = triple
                self._edges[subject].setdefault(relation, []).append(Edge(target, number))
                self._edges[target].setdefault(REVERSE + relation, []).append(Edge(subject, number))
        self.names = Names(self._edges)
        self._embedded: tuple[Encoder, Vectors] | None = None
        self._lock = threading.Lock()

    def edges(self, name: str) -> dict[str, list[Edge]]:
        """By relation."""
        return self._edges.get(name, {})

    def cited(self, number: int) -> str:
        return f"[{number}] {' | '.join(self._triples[number - 1])}"

    def match(self, mention: str) -> str | None:
        """The name that is spelled so, or else the nearest in meaning, if it is near."""
        if name := self.names.spelled(mention):
            return name
        if self._load_encoder is None or not mention.strip():
            return None
        with self._lock:
            if self._embedded is None:
                encoder = self._load_encoder()
                self._embedded = encoder, encoder.documents(self.names.all)
        encoder, vectors = self._embedded
        cosines = vectors @ encoder.queries([mention])[0]
        return self.names.all[int(cosines.argmax())] if cosines.max() >= LEAST_COSINE else None

    def _require(self, mention: str) -> str:
        if (name := self.match(mention)) is None:
            raise LookupError(f"no name in the graph matches {mention!r:.80}")
        return name

    def neighbours(self, entity: str, relation: str = "") -> str:
        """Shows the facts about an entity, or only those of one relation."""
        by_relation = self.edges(self._require(entity))
        wanted = column_key(relation.removeprefix(REVERSE))
        lines = []
        for label, edges in by_relation.items():
            if wanted in ("", column_key(label.removeprefix(REVERSE))):
                lines += [self.cited(edge.triple) for edge in edges[:NEIGHBOURS_A_RELATION]]
                if (more := len(edges) - NEIGHBOURS_A_RELATION) > 0:
                    lines.append(f"and {more:,} more")
        if not lines:
            relations = dict.fromkeys(label.removeprefix(REVERSE) for label in by_relation)
            raise LookupError(f"its relations are {', '.join(relations)}")
        return "\n".join(lines)

    def paths(self, start: str, end: str) -> str:
        """Shows the shortest chains of facts that link two entities."""
        found = self.shortest_paths(self._require(start), self._require(end))
        shown = ("\n".join(map(self.cited, path)) for path in found)
        return "\n\n".join(shown) or f"No chain of up to {MOST_HOPS} facts links them."

    def shortest_paths(self, start: str, end: str) -> list[list[int]]:
        """Each as the numbers of its triples."""
        distances, frontier = {end: 0}, [end]
        for distance in range(1, MOST_HOPS):  # The last hop is taken from the start's side.
            reached = (edge.target for name in frontier for edge in self._all_edges(name))
            frontier = [name for name in dict.fromkeys(reached) if name not in distances]
            distances |= dict.fromkeys(frontier, distance)

        def onward(name: str, left: int) -> Iterator[list[int]]:
            if not left:
                yield []
                return
            for edge in self._all_edges(name):
                if distances.get(edge.target) == left - 1:
                    yield from ([edge.triple, *rest] for rest in onward(edge.target, left - 1))

        if start == end:
            return []
        return list(islice(onward(start, distances.get(start, MOST_HOPS)), MOST_PATHS))

    def _all_edges(self, name: str) -> Iterator[Edge]:
        return (edge for edges in self.edges(name).values() for edge in edges)
