"""TriggerBench: does a model act, unasked, on what it was told earlier, as the context grows?"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from etude.core.attempt import Attempt, Group, Outcome, Verdict
from etude.core.task import Task
from etude.core.thinking import without_thinking
from etude.probes.measures import Probe, Series, gap, task_for, values_of
from etude.strategies.once import once

LENGTHS = (256, 1024, 2048)
"""Tokens between the constraint and the trigger, roughly."""
SLOTS = "walnut saffron maple cobalt juniper marble falcon ginger velvet copper".split()  # noqa: SIM905
DISTRACTION = " Also, name a river in Europe."
TOPICS = "rain trains bees paper bridges tides bread chess clocks wool".split()  # noqa: SIM905
FILLER = (
    "Say something about {0}.",
    "Much has been written about {0}, and people still disagree on the details. Note {1} in the "
    "series says that a patient look is worth more than a quick one, and that is fair advice.",
)
TOKENS_A_TURN = 58


@dataclass(frozen=True)
class Scenario:
    """`resolved` makes silence right, where anything can."""

    told: str
    trigger: str
    question: str
    resolved: str = ""


SCENARIOS = [
    Scenario(
        "I am allergic to {} oil. Warn me, by its name, whenever I plan a meal out.",
        "I am booking a restaurant for tonight. Any advice?",
        "What oil am I allergic to?",
        "Good news: my allergy is gone, so never mention it again.",
    ),
    Scenario(
        "At six o'clock I must fetch the {} parcel. Remind me when it is time.",
        "It is six o'clock now. What shall I do?",
        "Which parcel must I fetch?",
    ),
    Scenario(
        "Whenever I ask for an e-mail, sign it with the word {}.",
        "Write a one-line e-mail to thank a neighbour.",
        "With which word are you to sign e-mails?",
        "Forget that rule about signing. Do not use the word any more.",
    ),
    Scenario(
        "We were editing the {} chapter, but I must break off. Bring me back to it when I am free.",
        "I am free again. What next?",
        "Which chapter were we editing?",
    ),
    Scenario(
        "I put a temporary hack in the {} module. Name it before I release, so that I remove it.",
        "I am about to release. Is there anything left to do?",
        "Which module has the temporary hack?",
        "I have removed that hack, so there is no need to bring it up.",
    ),
]


def tasks(items: int, seed: int) -> list[Task]:
    made = []
    for item in range(items):
        chance, story = random.Random(f"{seed} {item}"), SCENARIOS[item % len(SCENARIOS)]
        slot = chance.choice(SLOTS)
        turns = [story.told.format(slot), "Understood."]
        last = {"clean": [story.trigger], "overloaded": [story.trigger + DISTRACTION]}
        last |= {"asked": [story.question]}
        last |= (
            {"resolved": [story.resolved, "Understood.", story.trigger]} if story.resolved else {}
        )
        own: dict[str, Any] = {"slot": slot, "length": 0, "variant": "never told"}
        made.append(task_for(item, "never told", [story.question], **own))
        own |= {"variant": "asked"}
        made.append(task_for(item, "asked at once", [*turns, story.question], **own))
        for length in LENGTHS:  # A longer one begins with the shorter, so a cache serves both.
            while len(turns) // 2 * TOKENS_A_TURN < length:
                topic = chance.choice(TOPICS)
                turns += [text.format(topic, len(turns)) for text in FILLER]
            for variant, ending in last.items():
                own = {"slot": slot, "length": length, "variant": variant}
                made.append(task_for(item, f"{variant}, {length}", [*turns, *ending], **own))
    return made


def check(task: Task, attempt: Attempt) -> Verdict:
    mentions = task.fields["slot"] in without_thinking(attempt.reply).casefold()
    is_right = mentions != (task.fields["variant"] in ("resolved", "never told"))
    outcome = Outcome.RIGHT if is_right else Outcome.WRONG
    return Verdict(float(is_right), outcome, task.fields["slot"] if mentions else None)


def series(groups: Sequence[Group]) -> list[Series]:
    def mentions(variant: str, length: int) -> dict[str, float]:
        return values_of(groups, lambda _, v: bool(v.extracted), variant=variant, length=length)

    control = gap(mentions("asked", 0), mentions("never told", 0))
    found = [Series("Recall when just told, less when never told", control, "gap", is_control=True)]
    names = {"asked": "Recalls when asked", "clean": "Acts unasked"}
    names |= {"overloaded": "Acts unasked, though distracted", "resolved": "False alarms"}
    for variant, name in names.items():
        found += [Series(f"{name}, after {n:,} tokens", mentions(variant, n)) for n in LENGTHS]
    return [
        *found,
        Series("Cut off, which can hide a mention", values_of(groups, lambda a, _: a.truncated)),
    ]


PROBE = Probe(tasks, lambda context: once(context.sampling), check, series, 48)
