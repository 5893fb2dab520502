"""Finds passages that overlap, as they do when two versions of a document are cut differently."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import combinations

from etude.tasks.graph import Link

LEAST_SENTENCE, LEAST_OVERLAP = 30, 200
"""Characters."""
LEAST_SHARE = 0.25
"""Of the shorter passage."""
MOST_USES = 8
"""A sentence in more passages is boilerplate, such as a licence."""
_SENTENCE_END = re.compile(r"[.!?。](?:\s|$)|[。\n]")


def overlapping_passages(passages: Mapping[int, str]) -> list[Link]:
    """Pairs of their keys."""
    users = defaultdict(list)
    for place, passage in passages.items():
        for sentence in {" ".join(part.split()) for part in _SENTENCE_END.split(passage)}:
            if len(sentence) >= LEAST_SENTENCE:
                users[sentence].append(place)
    shared: Counter[Link] = Counter()
    for sentence, places in users.items():
        if len(places) <= MOST_USES:
            for pair in combinations(places, 2):
                shared[pair] += len(sentence)
    return [
        pair
        for pair, size in shared.items()
        if size >= max(LEAST_OVERLAP, LEAST_SHARE * min(len(passages[place]) for place in pair))
    ]
