"""Is in-context learning learning? Accuracy against shots, wording, and a shift of the strings."""

import math
import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import linear_regression, mode

from etude.core.attempt import Attempt, Group, Outcome, Verdict
from etude.core.task import Task
from etude.core.thinking import without_thinking
from etude.probes.measures import Probe, Series, Values, gap, task_for, values_of
from etude.strategies.once import once

SHOTS, SHIFTS, LENGTH = (0, 2, 5, 10, 20), (0.0, 0.45, 0.85), 8
MOST_STRINGS = 100
FORMAT = "Label each string 0 or 1. Reply with the digit alone."
SALAD = "Lantern gravel under softly, whether biscuit and the orbit hums."
WORDINGS = ("examples only", "described", "random words", "shuffled", "random labels")


@dataclass(frozen=True)
class Language:
    letters: str
    description: str
    accepts: Callable[[str], bool]
    others: str = ""
    """The letters of the strings that it rejects, if those differ."""


CONTROL = Language("ab", "", lambda s: s[0] in "ab", others="xy")
"""Any learner tells two alphabets apart."""
LANGUAGES = {
    "first letter": Language("ab", "It is 1 if it begins with a.", lambda s: s[0] == "a"),
    "parity": Language(
        "ab", "It is 1 if it has an even number of a.", lambda s: s.count("a") % 2 == 0
    ),
    "pattern": Language("abc", "It is 1 if it contains a b c.", lambda s: "abc" in s),
}


def string_of(language: Language, label: int, shift: float, chance: random.Random) -> str:
    """From a chain that repeats its last letter the more often, the greater the shift."""
    letters = language.letters if label else language.others or language.letters
    while True:
        text = chance.choice(letters)
        while len(text) < LENGTH:
            text += text[-1] if chance.random() < shift else chance.choice(letters)
        if language.accepts(text) == label:
            return text


def _distinct(
    language: Language, n: int, shift: float, chance: random.Random, but: set[str]
) -> list[tuple[str, int]]:
    found = []
    for label in (place % 2 for place in range(n)):
        while (text := string_of(language, label, shift, chance)) in but:
            pass
        found.append((text, label))
        but.add(text)
    return found


def _nearest(text: str, examples: Sequence[tuple[str, int]]) -> int:
    distances = [sum(map(str.__ne__, text, other)) for other, _ in examples]
    return mode(
        label for (_, label), d in zip(examples, distances, strict=True) if d == min(distances)
    )


def tasks(items: int, seed: int) -> list[Task]:
    made, most, items = [], SHOTS[-1], min(items, MOST_STRINGS)
    for name, language in (LANGUAGES | {"alphabet": CONTROL}).items():
        chance, pool = random.Random(f"{seed} {name}"), list[tuple[str, int]]()
        while len(pool) < most:  # In pairs, so that any first few are balanced.
            pair = _distinct(language, 2, 0, chance, {text for text, _ in pool})
            pool += chance.sample(pair, 2)
        labels = chance.sample([label for _, label in pool], most)
        pools = {"shuffled": chance.sample(pool, most)}
        pools["random labels"] = [
            (text, label) for (text, _), label in zip(pool, labels, strict=True)
        ]
        conditions = [(WORDINGS[0], shots, 0.0) for shots in SHOTS]
        conditions += [(wording, most, 0.0) for wording in WORDINGS[1:]] + [("described", 0, 0.0)]
        conditions += [(WORDINGS[0], most, shift) for shift in SHIFTS[1:]]
        if language is CONTROL:
            conditions = [(wording, most, 0.0) for wording in (WORDINGS[0], "random labels")]
        tests = {
            s: _distinct(language, items, s, chance, {text for text, _ in pool}) for s in SHIFTS
        }
        for wording, shots, shift in conditions:
            examples = pools.get(wording, pool)[:shots]
            turns = [turn for text, label in examples for turn in (" ".join(text), str(label))]
            more = {"described": language.description, "random words": SALAD}.get(wording, "")
            kind = f"{name}, {wording}, {shots} shots, shift {shift:g}"
            for item, (text, label) in enumerate(tests[shift]):
                own = {"language": name, "wording": wording, "shots": shots, "shift": shift}
                own |= {"label": label, "nearest": _nearest(text, pool)}
                made.append(
                    task_for(
                        item, kind, [*turns, " ".join(text)], f"{FORMAT} {more}".strip(), **own
                    )
                )
    return made


def check(task: Task, attempt: Attempt) -> Verdict:
    if not (digit := re.match(r"\W*([01])\b", without_thinking(attempt.reply))):
        return Verdict(0.0, Outcome.NO_ANSWER)
    is_right = int(digit[1]) == task.fields["label"]
    return Verdict(float(is_right), Outcome.RIGHT if is_right else Outcome.WRONG, digit[1])


def _slopes(points: dict[float, Values]) -> Values:
    items = set.intersection(*map(set, points.values()))
    return {
        i: linear_regression(list(points), [v[i] for v in points.values()]).slope
        for i in sorted(items)
        if not any(math.isnan(v[i]) for v in points.values())
    }


def series(groups: Sequence[Group]) -> list[Series]:
    def right(
        language: str, wording: str = WORDINGS[0], shots: int = SHOTS[-1], shift: float = 0
    ) -> Values:
        own = {"language": language, "wording": wording, "shots": shots, "shift": shift}
        return values_of(groups, lambda _, verdict: verdict.correct, **own)

    control = gap(right("alphabet"), right("alphabet", "random labels"))
    found = [
        Series("Two alphabets: true labels, less random ones", control, "gap", is_control=True)
    ]
    for name in LANGUAGES:
        own = (g.task.fields for g in groups if g.task.fields["language"] == name)
        nearest = {f["item"]: float(f["nearest"] == f["label"]) for f in own if not f["shift"]}
        found += [
            Series(f"{name}: no shots, described", right(name, "described", 0)),
            *(Series(f"{name}: {SHOTS[-1]} shots, {each}", right(name, each)) for each in WORDINGS),
            Series(f"{name}: nearest example (chance is 0.5)", nearest),
            Series(
                f"{name}: slope over ten shots",
                _slopes({n / 10: right(name, shots=n) for n in SHOTS[1:]}),
                "slope",
            ),
            Series(
                f"{name}: slope over the shift",
                _slopes({s: right(name, shift=s) for s in SHIFTS}),
                "slope",
            ),
        ]
    return [*found, Series("Unread replies", values_of(groups, lambda _, v: v.extracted is None))]


PROBE = Probe(tasks, lambda context: once(context.sampling), check, series, 4)
