"""Reads a description by rule, and chooses among the instances in a frame."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from etude.core.errors import InputError
from etude.lab.pictures import Array

BESIDE = {"nearest": "near|nearest|closest|next to|beside", "farthest": "far|farthest|furthest"}
ALONE = {
    "largest": "largest|biggest",
    "smallest": "smallest",
    "highest": "highest",
    "lowest": "lowest",
}


@dataclass(frozen=True)
class Query:
    """The first class that is named is wanted, and the second is its `landmark`."""

    name: str
    relation: str | None = None
    landmark: str | None = None
    is_whole: bool = True
    """Not if the description has a relation that no rule reads."""

    @classmethod
    def parse(cls, text: str, classes: Collection[str]) -> "Query":
        words = " ".join(text.casefold().split())
        longest_first = "|".join(map(re.escape, sorted(classes, key=len, reverse=True)))
        if not (named := re.findall(rf"\b({longest_first})(?:e?s)?\b", words)):
            raise InputError(f"{text!r:.80} names none of the classes: {', '.join(classes):.900}.")
        others = [name for name in named if name != named[0]]
        for relation, spellings in (BESIDE | ALONE).items():
            if re.search(rf"\b({spellings})\b", words):
                if relation in BESIDE and not others:
                    return cls(named[0], is_whole=False)
                return cls(named[0], relation, others[0] if relation in BESIDE else None)
        return cls(named[0], is_whole=len(named) == 1)

    def choose(self, instances: Sequence[Array], landmarks: Sequence[Array]) -> int:
        """From each one's points. Up is z. With no relation to go by, the best seen is chosen."""
        middles = np.array([np.median(points, 0) for points in instances])
        merits = np.array([len(points) for points in instances], float)
        if self.relation in BESIDE and landmarks:
            merits = np.linalg.norm(middles - np.median(max(landmarks, key=len), 0), axis=1)
        elif self.relation in ("highest", "lowest"):
            merits = middles[:, 2]
        elif self.relation in ALONE:
            merits = np.array([np.linalg.norm(points.std(0)) for points in instances])
        is_least = self.relation in ("smallest", "lowest") or (
            self.relation == "nearest" and landmarks
        )
        return int(merits.argmin() if is_least else merits.argmax())
