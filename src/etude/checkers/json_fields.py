"""The fields of a JSON value, and how many of them two values share."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from etude.core.attempt import Verdict

CREDIT = "json by field"
"""The name of a verdict's only part, if its score is credit by field."""

Fields = dict[str, list[str]]
"""By path, as in `slots.city` or `items[].price`, the values that stand there, as JSON."""


@dataclass(frozen=True)
class Counts:
    """Of values: those in the reference, those in the reply, and those in both."""

    wanted: int = 0
    given: int = 0
    right: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.wanted + other.wanted, self.given + other.given, self.right + other.right
        )

    @property
    def errors(self) -> int:
        """A wrong value is both a missed and an invented one."""
        return self.wanted + self.given - 2 * self.right

    @property
    def f1(self) -> float:
        return 2 * self.right / max(1, self.wanted + self.given)


def has_field_credit(verdict: Verdict) -> bool:
    """Such a score guides learning. Results still go by whether the reply is right."""
    return [part.name for part in verdict.parts] == [CREDIT]


def fields_of(value: Any, *, as_calls: bool = False) -> Fields:
    """Null and an empty array or object say that there is no value, and so are no fields.

    With `as_calls`, an array holds calls, whose order does not matter.
    """
    fields: Fields = defaultdict(list)
    waiting = [("", item) for item in (value if as_calls and isinstance(value, list) else [value])]
    while waiting:
        path, inner = waiting.pop()
        if isinstance(inner, dict):
            waiting += [(f"{path}.{n}" if path else n, inner[n]) for n in reversed(inner)]
        elif isinstance(inner, list):
            waiting += [(f"{path}[]", item) for item in reversed(inner)]
        elif inner is not None and path:
            fields[path].append(json.dumps(inner, ensure_ascii=False))
    if as_calls and isinstance(value, list):
        return {path: sorted(values) for path, values in fields.items()}
    return dict(fields)


def counts_by_field(wanted: Fields, given: Fields) -> dict[str, Counts]:
    counts = {}
    for path in wanted | given:
        ours, theirs = wanted.get(path, []), given.get(path, [])
        counts[path] = Counts(len(ours), len(theirs), _in_common(ours, theirs))
    return counts


def total(wanted: Fields, given: Fields) -> Counts:
    return sum(counts_by_field(wanted, given).values(), Counts())


def _in_common(one: Sequence[str], other: Sequence[str]) -> int:
    """The length of the longest common subsequence, a row of its table at a time in the bits of an
    integer. So order counts in an array, and one missing item does not spoil those after it."""
    shorter, longer = sorted((one, other), key=len)
    places: dict[str, int] = defaultdict(int)
    for place, value in enumerate(shorter):
        places[value] |= 1 << place
    row = every = (1 << len(shorter)) - 1
    for value in longer:
        matches = row & places.get(value, 0)
        row = ((row + matches) | (row - matches)) & every
    return len(shorter) - row.bit_count()
