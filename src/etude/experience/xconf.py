"""XConf: confidence from how the model fared on similar tasks."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from statistics import fmean
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from etude.core.messages import Message
from etude.core.text import shortened
from etude.embed.encoder import nearest
from etude.experience.evidence import SHOWN, Evidence, SignalCollector, chance_in
from etude.stats.linear import Array, Logistic, principal_axes

AXES = 30
"""The principal axes that are kept of each embedding."""
PENALTY = 0.005
LEAST_FITTED = 200
"""A smaller bank is searched by the task's embedding alone."""
RECALLED, REFLECTED = 50, 8
"""The neighbours that `recall` averages over, and those that `reflect` shows the model."""
WIDTH = 0.08
"""Of the kernel over stated confidence."""
LESSON = (
    "Task: {}\nYour answer: {}\nIt was {}. In one sentence, what does that teach for such tasks?"
)
REFLECT = (
    "Task: {}\nYour answer: {}\nYour thought: {}\n\nName any failure that recurs in the past "
    "tasks above. Then write 'Confidence:' and how sure you are of this answer, from 0 to 100."
)


@dataclass(frozen=True)
class BankEntry:
    task: str
    reflection: str
    stated: float
    right: bool
    lesson: str = ""

    def in_words(self) -> str:
        outcome = f"You were {self.stated:.0%} sure, and {'right' if self.right else 'wrong'}."
        lines = f"Past task: {self.task}", f"Your thought: {self.reflection}", outcome, self.lesson
        return "\n".join(filter(None, lines))


async def entry_for(
    evidence: Evidence, right: bool, collector: SignalCollector | None
) -> BankEntry:
    """With a `collector`, the model writes a lesson."""
    task, reply = shortened(evidence.task, SHOWN), shortened(evidence.reply, SHOWN)
    asked = Message.of("user", LESSON.format(task, reply, "right" if right else "wrong"))
    lesson = shortened(await collector.ask(asked), SHOWN) if collector else ""
    return BankEntry(task, evidence.reflection, evidence.stated, right, lesson)


def smoothed(stated: float, others: ArrayLike, right: ArrayLike, prior: float) -> float:
    """The accuracy of neighbours that were about as sure. With none such, it is the prior."""
    weights = np.exp(-((np.asarray(others) - stated) ** 2) / (2 * WIDTH**2))
    return float((weights @ np.asarray(right, float) + prior) / (weights.sum() + 1))


def _features(found: Sequence[Evidence], axes: Sequence[Array]) -> Array:
    vectors = np.array([each.vectors for each in found], float)
    plain = [[e.stated, math.log1p(len(e.reply)), math.log1p(len(e.reflection))] for e in found]
    return np.hstack([*(vectors[:, part] @ axes[part] for part in range(3)), np.array(plain)])


def _keys(found: Sequence[Evidence], axes: Sequence[Array], fit: Logistic | None) -> Array:
    """Each feature counts as much as it tells of the outcome."""
    if fit is None:
        return np.array([each.vectors[0] for each in found], float)
    keys = fit.standardised(_features(found, axes)) * np.abs(fit.weights)
    return np.asarray(keys / np.maximum(np.linalg.norm(keys, axis=1, keepdims=True), 1e-12))


@dataclass(frozen=True)
class Bank:
    """A small bank, or one with a single outcome, has no `fit`, and goes by the task alone."""

    entries: Sequence[BankEntry]
    keys: Array
    axes: Sequence[Array] = ()
    fit: Logistic | None = None

    @classmethod
    def of(cls, found: Sequence[Evidence], entries: Sequence[BankEntry]) -> Self:
        right = [entry.right for entry in entries]
        if len(entries) < LEAST_FITTED or len(set(right)) < 2:
            return cls(entries, _keys(found, (), None))
        vectors = np.array([each.vectors for each in found], float)
        axes = [principal_axes(vectors[:, part], AXES) for part in range(3)]
        fit = Logistic.fit(_features(found, axes), right, PENALTY)
        return cls(entries, _keys(found, axes, fit), axes, fit)

    @cached_property
    def accuracy(self) -> float:
        return fmean(entry.right for entry in self.entries) if self.entries else 0.5

    def near(self, evidence: Evidence, most: int) -> list[BankEntry]:
        if not self.entries:
            return []
        scores = self.keys @ _keys([evidence], self.axes, self.fit)[0]
        return [self.entries[place] for place in nearest(scores, most)]

    def recall(self, evidence: Evidence) -> float:
        near = self.near(evidence, RECALLED)
        return smoothed(
            evidence.stated, [e.stated for e in near], [e.right for e in near], self.accuracy
        )

    async def reflect(self, evidence: Evidence, collector: SignalCollector) -> float:
        """The mean of the recall and of what the model says after reading its record."""
        past = [entry.in_words() for entry in self.near(evidence, REFLECTED)]
        question = REFLECT.format(
            shortened(evidence.task, SHOWN),
            shortened(evidence.reply, SHOWN),
            shortened(evidence.reflection, SHOWN),
        )
        asked = collector.strategy_context.inert("\n\n".join([*past, question]))
        said = chance_in(await collector.ask(Message.of("user", asked)))
        recalled = self.recall(evidence)
        return recalled if said is None else (recalled + said) / 2

    def stored(self) -> tuple[list[dict[str, Any]], dict[str, Any]]:
        arrays = {"bank": {"keys": self.keys}}
        if self.fit is not None:
            arrays |= {
                "axes": {str(i): axes for i, axes in enumerate(self.axes)},
                "key": self.fit.arrays(),
            }
        return list(map(asdict, self.entries)), arrays

    @classmethod
    def restored(cls, entries: Sequence[dict[str, Any]], arrays: dict[str, Any]) -> Self:
        fit = Logistic.of(arrays["key"]) if "key" in arrays else None
        axes = [arrays["axes"][str(part)] for part in range(3)] if fit else []
        return cls([BankEntry(**entry) for entry in entries], arrays["bank"]["keys"], axes, fit)
