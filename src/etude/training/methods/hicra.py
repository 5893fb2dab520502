"""HICRA: more credit, and less blame, for the tokens that plan.

The paper finds its phrases by clustering. These are a fixed list, which an option replaces.
"""

import math
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Annotated

from pydantic import Field

from etude.core.attempt import Group
from etude.training.credit.relative import centre, within_groups
from etude.training.losses.clipped import Clipped
from etude.training.seams import Example, Method, Setup

DEDUCING = ("therefore", "this means", "it follows that", "so we", "we know that", "notice that")
PLANNING = ("first", "next", "we need to", "to find", "start by", "let's", "let me")
BRANCHING = ("let's try", "alternatively", "another way", "what if", "suppose", "instead")
BACKTRACKING = ("but wait", "wait", "however", "actually", "let me check", "that is wrong")
PHRASES = DEDUCING + PLANNING + BRANCHING + BACKTRACKING


def matcher(phrases: Collection[str]) -> re.Pattern[str]:
    """Of whole words in any case. The longest phrase wins."""
    names = "|".join(map(re.escape, sorted(phrases, key=len, reverse=True)))
    return re.compile(rf"(?<!\w)(?:{names})(?!\w)".replace("'", "['’]"), re.IGNORECASE)


def planning_tokens(pieces: Sequence[str], pattern: re.Pattern[str]) -> set[int]:
    """The places of the pieces that overlap a phrase."""
    ends = list(accumulate(map(len, pieces)))
    places: set[int] = set()
    for match in pattern.finditer("".join(pieces)):
        first = bisect_right(ends, match.start())
        last = bisect_right(ends, match.end() - 1)
        places.update(range(first, last + 1))
    return places


def semantic_entropy(counts: Collection[int]) -> float:
    return -sum(n / sum(counts) * math.log(n / sum(counts)) for n in counts)


def hicra(
    run: Setup,
    *,
    clip: float = 0.2,
    clip_high: float | None = None,
    kl: float = 0,
    alpha: Annotated[float, Field(ge=0, le=1)] = 0.2,
    phrases: Annotated[
        tuple[Annotated[str, Field(min_length=1)], ...], Field(min_length=1)
    ] = PHRASES,
) -> Method:
    pattern = matcher(phrases)

    def stress(example: Example) -> Example:
        sequence, advantages = example.sequence, example.advantages
        ids = tuple(sequence.ids[place] for place in sequence.targets)
        marked = planning_tokens(run.model.chat.pieces(ids), pattern) if any(advantages) else set()
        stressed = (a + alpha * abs(a) if i in marked else a for i, a in enumerate(advantages))
        return replace(example, advantage=tuple(stressed))

    def measure(groups: Sequence[Group]) -> dict[str, float]:
        texts = [made.text.replace("’", "'") for group in groups for made in group.completions]
        found = Counter(phrase.lower() for text in texts for phrase in pattern.findall(text))
        measures = {"planning_phrases": found.total() / len(texts)}
        if found:
            measures["semantic_entropy"] = semantic_entropy(found.values())
        return measures

    return Method(
        lambda groups: [stress(example) for example in within_groups(centre)(groups)],
        Clipped(clip, clip_high, kl=kl),
        after_step=measure,
        keeps_scale=True,
    )
