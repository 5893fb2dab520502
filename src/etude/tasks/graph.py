"""Groups the places of a list: by a key, or by the links between them."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import TypeVar

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

K = TypeVar("K", bound=Hashable)
Link = tuple[int, int]


def places_by(keys: Iterable[K]) -> dict[K, list[int]]:
    places = defaultdict(list)
    for place, key in enumerate(keys):
        places[key].append(place)
    return dict(places)


def links_by(keyed: Iterable[tuple[int, Hashable]]) -> list[Link]:
    """Enough links to connect all the places that share a key."""
    first: dict[Hashable, int] = {}
    return [(first[key], place) for place, key in keyed if first.setdefault(key, place) != place]


def components(size: int, links: Iterable[Link]) -> list[int]:
    """For each place, the number of its connected component, counted from 0."""
    left, right = np.array(list(links), dtype=np.int64).reshape(-1, 2).T
    graph = coo_array((np.ones(len(left), dtype=bool), (left, right)), shape=(size, size))
    numbers: list[int] = connected_components(graph, directed=False)[1].tolist()
    return numbers
