"""M3-Agent's memory: a search over a stream that knows who is who, as of a time."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache

from scipy.cluster.hierarchy import DisjointSet

from etude.core.clips import Clip
from etude.embed.encoder import Encoder
from etude.tools.index import Index
from etude.tools.names import Names

MOST_ENTITIES, MOST_FACTS = 3, 3
"""That a search describes, and of each."""


class EntityMemory:
    """`clips` are in order of time. A question sees no later clip, and no name or merge that only a
    later one tells. BM25's weights of words are those of the whole stream."""

    def __init__(self, clips: Sequence[Clip], encoder: Encoder | None, results: int) -> None:
        self._clips, self._results = clips, results
        self._times = [clip.time or datetime.min for clip in clips]
        self._index = Index([clip.text for clip in clips], encoder)
        self._names = Names(name.casefold() for clip in clips for name in _names_in(clip))
        self._spellings: dict[str, str] = {}
        self._first_noted: dict[str, int] = {}
        for place, clip in enumerate(clips):
            for name in _names_in(clip):
                self._spellings.setdefault(name.casefold(), name)
                self._first_noted.setdefault(name.casefold(), place)
        # A clip is linked to every name that it has, also one that was noted only in another.
        self._places: dict[str, list[int]] = defaultdict(list)
        for place, clip in enumerate(clips):
            occurring = self._names.occurring(clip.text.casefold())
            later = [name for name in occurring if self._first_noted[name] > place]
            for name in [*self._mentions(clip.text, place + 1), *later]:
                self._places[name].append(place)
        self._entities = lru_cache(16)(self._merged)

    def _mentions(self, text: str, known: int) -> list[str]:
        return self._names.mentions(text.casefold(), lambda name: self._first_noted[name] < known)

    def _merged(self, known: int) -> DisjointSet:
        """From so many clips. An alias keeps its heaviest link, or the latest of equal ones."""
        links: dict[str, Counter[str]] = defaultdict(Counter)
        for clip in reversed(self._clips[:known]):
            for alias, name in clip.aliases:
                links[alias.casefold()][name.casefold()] += 1
        entities = DisjointSet(self._names.all)
        for alias, weights in links.items():
            entities.merge(alias, weights.most_common(1)[0][0])
        return entities

    def search(self, query: str, as_of: datetime) -> str:
        """Finds what has happened, and what is known of those that you name."""
        if not query.strip():
            raise ValueError("the query is empty")
        known = bisect_left(self._times, as_of)
        named = self._mentions(query, known)
        merged = (tuple(sorted(self._entities(known).subset(name))) for name in named)
        entities = list(dict.fromkeys(merged))[:MOST_ENTITIES]
        names = [name for entity in entities for name in entity]
        linked = self._linked(names, known)
        # The names have chosen these clips, so only the other words need tell them apart.
        rest = query.casefold()
        for name in named:
            rest = rest.replace(name, " ")
        ranked = [*self._index.ranked(rest, linked), *reversed(linked)]
        if not linked:  # Otherwise, a clip about someone else would be taken for one about them.
            ranked = self._index.ranked(query, range(known))
        best = list(dict.fromkeys(ranked))[: self._results]
        found = [self._about(entity, best, known) for entity in entities]
        found += [f"[{self._when(place)}]\n{self._clips[place].text}" for place in sorted(best)]
        return "\n\n".join(filter(None, found)) or "Nothing was found."

    def _linked(self, names: Sequence[str], known: int) -> list[int]:
        return sorted({place for name in names for place in self._places[name] if place < known})

    def _about(self, entity: Sequence[str], shown: Sequence[int], known: int) -> str:
        """Its names, and its heaviest facts that the clips which are shown do not tell. Only equal
        words strengthen a fact, so one that denies another is kept beside it, with its time."""
        places: dict[str, list[int]] = defaultdict(list)
        for place in reversed(self._linked(entity, known)):
            for fact in dict.fromkeys(self._clips[place].facts):
                if not set(entity).isdisjoint(self._mentions(fact, known)):
                    places[" ".join(fact.casefold().rstrip(".").split())].append(place)
        first, *others = (self._spellings[name] for name in entity)
        lines = [f"{first} is also called {' and '.join(others)}."] if others else []
        unshown = [(fact, own) for fact, own in places.items() if own[0] not in shown]
        for fact, own in sorted(unshown, key=lambda pair: -len(pair[1]))[:MOST_FACTS]:
            times = f"{len(own)} times, last " if len(own) > 1 else ""
            lines.append(f"{fact} ({times}{self._when(own[0])})")
        return "\n".join([f"[About {first}]", *lines]) if lines else ""

    def _when(self, place: int) -> str:
        time = self._clips[place].time
        return f"Clip {place + 1}" if time is None else str(time).removesuffix(" 00:00:00")


def _names_in(clip: Clip) -> list[str]:
    return [*clip.names, *(name for pair in clip.aliases for name in pair)]
