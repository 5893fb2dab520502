"""The `regions` checker: named boxes and masks, scored by PANORAMA's gPQ."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np

from etude.checkers.base import AnswerChecker
from etude.checkers.json_value import JsonChecker
from etude.core.attempt import Outcome, Part, Verdict
from etude.core.regions import Region, regions_in
from etude.core.task import Task
from etude.core.text import count
from etude.embed.encoder import Encoder
from etude.stats.linear import Array

SAME_OVERLAP, LEAST_OVERLAP, LEAST_SIMILARITY = 0.9, 0.5, 0.5
SPARE_REGIONS = 50
"""Merging makes repeats free, so a reply may have only so many regions more than its reference."""
GPQ = "regions by gPQ"
"""The name of a verdict's only part, if its score is an image's gPQ."""
_ARTICLE = re.compile(r"^(?:an?|the) ")

Similarity = Callable[[Region, Region], float]


@dataclass(frozen=True)
class Matching:
    """`quality` is the sum of overlap times similarity over the `found` pairs."""

    quality: float
    found: int
    wanted: int
    given: int

    @property
    def gpq(self) -> float:
        """TP + FP/2 + FN/2 is half of all the regions."""
        regions = self.wanted + self.given
        return 2 * self.quality / regions if regions else 1.0


def match(overlaps: Array, similarities: Array) -> Matching:
    """Each has a row for each reference. As in PANORAMA, the thresholds follow the matching."""
    from scipy.optimize import linear_sum_assignment

    pairs = linear_sum_assignment(overlaps + similarities, maximize=True)
    kept = (overlaps[pairs] >= LEAST_OVERLAP) & (similarities[pairs] >= LEAST_SIMILARITY)
    quality = float((overlaps * similarities)[pairs][kept].sum())
    return Matching(quality, int(kept.sum()), *overlaps.shape)


def _table(measure: Similarity, rows: Sequence[Region], columns: Sequence[Region]) -> Array:
    cells = [measure(row, column) for row in rows for column in columns]
    return np.array(cells, float).reshape(len(rows), len(columns))


def _phrase(label: str) -> str:
    return _ARTICLE.sub("", " ".join(label.casefold().replace("_", " ").split()))


def _spelled(regions: Sequence[Region]) -> str:
    return json.dumps([region.as_dict() for region in regions], ensure_ascii=False)


def _verdict(score: float, outcome: Outcome, extracted: str, reason: str) -> Verdict:
    return Verdict(score, outcome, extracted, reason, (Part(GPQ, score, outcome),))


def is_of_regions(verdict: Verdict) -> bool:
    return [part.name for part in verdict.parts] == [GPQ]


@cache
def _embedding(embedder: str) -> Callable[[str], Array]:
    encoder = Encoder(embedder)
    return lru_cache(4096)(lambda phrase: encoder.queries([phrase])[0])


class RegionsChecker(AnswerChecker):
    """The score is the image's gPQ. A reply is right if it finds every region and no other. Labels
    must be equal, or with an `embedder` count by their cosine."""

    name = "regions"

    def __init__(self, embedder: str = "") -> None:
        self._embedder = embedder

    def extract(self, text: str, prompt: str) -> str | None:
        try:
            return _spelled(regions_in(json.loads(JsonChecker().extract(text, prompt) or "")))
        except ValueError:
            return None

    def reference(self, answer: str, prompt: str) -> str:
        try:
            regions = regions_in(json.loads(answer))
        except (json.JSONDecodeError, RecursionError):
            raise ValueError("it is no JSON list of regions") from None
        if not all(region.area for region in regions):
            raise ValueError("a box has no area. It is [x1, y1, x2, y2], not a corner and a size")
        return _spelled(regions)

    def mentions(self, text: str, task: Task) -> list[str]:
        values = JsonChecker().mentions(text, task)
        return [found for value in values if (found := self.extract(value, task.prompt))]

    async def check_text(self, text: str, task: Task) -> Verdict:
        try:
            value = JsonChecker().extract(text, task.prompt)
            if value is None:
                raise ValueError("the reply holds no single list of regions in JSON")
            extracted = _spelled(regions_in(json.loads(value)))
        except ValueError as error:
            return Verdict(0.0, Outcome.NO_ANSWER, reason=str(error))
        return await self.compare(extracted, task)

    async def compare(self, extracted: str, task: Task) -> Verdict:
        """What the verdict has as extracted is without repeats."""
        given = regions_in(json.loads(extracted))
        accepted = [regions_in(json.loads(answer)) for answer in task.answers]
        if len(given) > max(map(len, accepted)) + SPARE_REGIONS:
            return _verdict(0.0, Outcome.WRONG, extracted, f"it lists {len(given)} regions")
        # Several names would each be a free guess.
        if any(len(region.labels) > 1 and region not in accepted[0] for region in given):
            return Verdict(0.0, Outcome.NO_ANSWER, reason="a region has several labels")
        merged = self._merged(given)
        matchings = (self._match(self._merged(wanted), merged) for wanted in accepted)
        best = max(matchings, key=lambda matching: matching.gpq)
        reason = (
            f"it finds {best.found} of {count(best.wanted, 'region')}, "
            f"and has {best.given - best.found} more"
        )
        is_right = best.found == best.wanted == best.given
        outcome = Outcome.RIGHT if is_right else Outcome.WRONG
        return _verdict(best.gpq, outcome, _spelled(merged), reason)

    def _match(self, wanted: Sequence[Region], given: Sequence[Region]) -> Matching:
        return match(_table(Region.overlap, wanted, given), _table(self._similarity, wanted, given))

    def _merged(self, regions: Sequence[Region]) -> list[Region]:
        kept: list[Region] = []
        for region in regions:
            alike = (each for each in kept if self._similarity(each, region) >= LEAST_SIMILARITY)
            if not any(each.overlap(region) >= SAME_OVERLAP for each in alike):
                kept.append(region)
        return kept

    def _similarity(self, one: Region, other: Region) -> float:
        ours, theirs = set(map(_phrase, one.labels)), set(map(_phrase, other.labels))
        if ours & theirs or not self._embedder:
            return float(bool(ours & theirs))
        vector = _embedding(self._embedder)
        return max(float(vector(a) @ vector(b)) for a in ours for b in theirs)
