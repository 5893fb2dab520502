"""A knowledge graph whose edges are followed both ways, and MIRAGE's two tools over it."""

import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from etude.core.task import column_key
from etude.embed.encoder import Encoder, Vectors

REVERSE = "reverse "
"""Before a relation that is followed from its object to its subject."""
LEAST_COSINE = 0.7
NEIGHBOURS_A_RELATION, MOST_PATHS, MOST_HOPS = 10, 5, 3
LONGEST_NAME, SEARCHED_WORDS = 24, 2000
"""In words: of a name that can be found in a text, and of the end of that text."""
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]+|[^\w\s]")


class Edge(NamedTuple):
    target: str
    triple: int
    """Its number in the file, from 1, by which it is cited."""


def _words(text: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(text.replace("’", "'")))


def _folded(words: Iterable[str]) -> str:
    return " ".join(words).casefold()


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
        self.names = list(self._edges)
        self._spelled: dict[str, list[str]] = defaultdict(list)
        for name in self.names:
            self._spelled[_folded(_words(name))].append(name)
        self._embedded: tuple[Encoder, Vectors] | None = None
        self._lock = threading.Lock()

    def edges(self, name: str) -> dict[str, list[Edge]]:
        """By relation."""
        return self._edges.get(name, {})

    def cited(self, number: int) -> str:
        return f"[{number}] {' | '.join(self._triples[number - 1])}"

    def mentions(self, text: str) -> list[str]:
        """The names in a text, longest first, but for those that lie within another. One in
        another letter case hides none, and as a single word counts only if there is no other."""
        words = _words(text)[-SEARCHED_WORDS:]
        found: list[tuple[int, int, str, bool]] = []
        for start in range(len(words)):
            for end in range(start + 1, min(len(words), start + LONGEST_NAME) + 1):
                if name := self._by_spelling(words[start:end]):
                    found.append((start, end, name, _words(name) == words[start:end]))
        sure, unsure, hiding = [], [], list[tuple[int, int, bool]]()
        for start, end, name, is_exact in sorted(found, key=lambda span: span[0] - span[1]):
            around = [exact for first, last, exact in hiding if first <= start and end <= last]
            if not any(around) and (is_exact or not around):
                hiding.append((start, end, is_exact))
                (sure if is_exact or end - start > 1 else unsure).append(name)
        return sorted(dict.fromkeys(sure or unsure), key=len, reverse=True)

    def match(self, mention: str) -> str | None:
        """The name that is spelled so, or else the nearest in meaning, if it is near."""
        if name := self._by_spelling(_words(mention)):
            return name
        if self._load_encoder is None or not mention.strip():
            return None
        with self._lock:
            if self._embedded is None:
                encoder = self._load_encoder()
                self._embedded = encoder, encoder.documents(self.names)
        encoder, vectors = self._embedded
        cosines = vectors @ encoder.queries([mention])[0]
        return self.names[int(cosines.argmax())] if cosines.max() >= LEAST_COSINE else None

    def _by_spelling(self, words: tuple[str, ...]) -> str | None:
        names = self._spelled.get(_folded(words), [])
        return next((name for name in names if _words(name) == words), next(iter(names), None))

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
