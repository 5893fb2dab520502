"""What two people did in a window of time, from coded intervals."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from etude.core.errors import InputError
from etude.lab.tables import keys, numbers
from etude.tasks.table import Table

CATEGORIES = PARTNER, TASK, AWAY = ("partner", "task", "away")
LEAST_TASK_SHARE, JOINED_GAP = 0.02, 0.01


class Span(NamedTuple):
    start: float
    end: float
    category: str


class Track:
    """One person's spans, in order. Where two overlap, the later one begins on time."""

    def __init__(self, spans: Sequence[Span]) -> None:
        edges = sorted({edge for span in spans for edge in span[:2]})
        categories = np.full(max(0, len(edges) - 1), "", object)
        for span in sorted(spans, key=lambda each: (each.start, -each.end)):
            categories[slice(*np.searchsorted(edges, span[:2]))] = span.category
        pieces = zip(itertools.pairwise(edges), categories, strict=True)
        self._spans = [Span(*ends, category) for ends, category in pieces if category]
        self._ends = np.array([span.end for span in self._spans])

    def within(self, start: float, end: float) -> list[Span]:
        """Its runs: spans of one category that all but touch are joined."""
        runs: list[Span] = []
        for place in range(np.searchsorted(self._ends, start, "right"), len(self._spans)):
            if (span := self._spans[place]).start >= end:
                break
            begins = max(span.start, start)
            if runs and runs[-1].category == span.category and begins - runs[-1].end <= JOINED_GAP:
                begins = runs.pop().start
            runs.append(Span(begins, min(span.end, end), span.category))
        return runs


def of_person(runs: Sequence[Span], length: float) -> dict[str, float]:
    """Shares are of the whole window, and the entropy of the time that was observed."""
    lengths = {c: [r.end - r.start for r in runs if r.category == c] for c in CATEGORIES}
    shares = {category: sum(own) / length for category, own in lengths.items()}
    observed = sum(shares.values())
    pairs = itertools.pairwise(run.category for run in runs)
    changes = Counter(pair for pair in pairs if pair[0] != pair[1])
    found = {f"share_{category}": share for category, share in shares.items()}
    found["coverage"] = observed
    found["entropy"] = sum(s / observed * math.log2(observed / s) for s in shares.values() if s)
    found["changes"] = changes.total()
    for pair in itertools.permutations(CATEGORIES, 2):
        found["_to_".join(pair)] = changes[pair] / max(1, changes.total())
    for category, own in lengths.items():
        found[f"runs_{category}"] = len(own)
        found[f"mean_run_{category}"] = sum(own) / max(1, len(own))
        found[f"longest_run_{category}"] = max(own, default=0)
    return found | {"partner_task_ratio": shares[PARTNER] / max(shares[TASK], LEAST_TASK_SHARE)}


def mutual(first: Sequence[Span], second: Sequence[Span], length: float) -> float:
    looks = ([run for run in runs if run.category == PARTNER] for runs in (first, second))
    pairs = itertools.product(*looks)
    return sum(max(0, min(a.end, b.end) - max(a.start, b.start)) for a, b in pairs) / length


def read_tracks(
    table: Table, dialogues: list[str], renamed: Mapping[str, str]
) -> dict[str, dict[str, Track]]:
    """By dialogue and person."""
    spans: dict[str, dict[str, list[Span]]] = defaultdict(lambda: defaultdict(list))
    people, categories = keys(table, "who", "participant", "person"), keys(table, "category")
    starts, ends = numbers(table, "start"), numbers(table, "end")
    for row, number in enumerate(table.numbers):
        if (category := renamed.get(categories[row], categories[row])) not in CATEGORIES:
            raise InputError(
                f"{table.origin(number)}: the category {category!r} is none of partner, task and "
                f"away. Say which it is, as in --categories {category}=task."
            )
        if ends[row] < starts[row]:
            raise InputError(f"{table.origin(number)} ends before it starts.")
        spans[dialogues[row]][people[row]].append(Span(starts[row], ends[row], category))
    for dialogue, own in spans.items():
        if len(own) > 2:
            raise InputError(f"The dialogue {dialogue} has {len(own)} people, and may have two.")
    return {
        dialogue: {person: Track(own[person]) for person in sorted(own)}
        for dialogue, own in spans.items()
    }


def of_window(
    tracks: Mapping[str, Track], who: str | None, start: float, end: float, coverage: float
) -> dict[str, float] | None:
    """None unless both people were observed for that share of it. `who` is the first."""
    if len(tracks) < 2 or end <= start:
        return None
    runs = [tracks[name].within(start, end) for name in sorted(tracks, key=lambda n: n != who)]
    found = {"mutual_gaze": mutual(runs[0], runs[1], end - start)}
    for role, own in zip(("first", "second"), runs, strict=True):
        features = of_person(own, end - start)
        if features["coverage"] < coverage - 1e-9:
            return None
        found |= {f"{role}_{name}": value for name, value in features.items()}
    return {name: round(value, 9) for name, value in found.items()}
