"""Which label is served: the model's, the rival's, or that of a product of the two.

Where the model's greedy reply is the rival's likeliest label, that is the answer. Otherwise the
model scores a short list, and each side's log-probabilities are divided by its temperature and
added. The temperatures matter: a fine-tuned model is too sure, and would always outvote the rival.
"""

import math
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import log_softmax

from etude.checkers.exact import final_answer, normalise
from etude.rivals.contest import is_clearly_better

SHORT_LIST = 3
"""How many of the rival's likeliest labels the model scores, beside its own."""
EVEN, UNEVEN = 0.5, (0.25, 0.75)
TEMPERATURES = 2 ** np.linspace(-3, 4, 29)
LEAST_LOGPROB = -50.0

Score = Callable[[Sequence[str]], Awaitable[Sequence[float]]]
"""From replies to one task, to the model's log-probability of each, with its end."""


@dataclass(frozen=True)
class Opinions:
    """What both make of one task.

    Attributes:
        greedy: The label of the model's greedy reply, if that is one.
        labels: The short list, which begins with the rival's likeliest.
        model: The model's log-probability of each.
        rival: The rival's.
    """

    greedy: str | None
    labels: Sequence[str]
    model: Sequence[float]
    rival: Sequence[float]


@dataclass(frozen=True)
class Blend:
    """With a `rival_weight` of 0 the model answers alone, and with 1 the rival."""

    rival_weight: float = 0.0
    model_temperature: float = 1.0
    rival_temperature: float = 1.0

    @property
    def answerer(self) -> Literal["model", "rival", "blend"]:
        if self.rival_weight == 0:
            return "model"
        return "rival" if self.rival_weight == 1 else "blend"

    def pick(self, opinions: Opinions) -> str | None:
        """None if the model answers alone, and gave no label."""
        if self.answerer == "model" or opinions.greedy == opinions.labels[0]:
            return opinions.greedy
        model = (1 - self.rival_weight) * np.array(opinions.model) / self.model_temperature
        rival = self.rival_weight * np.array(opinions.rival) / self.rival_temperature
        return opinions.labels[int(np.argmax(model + rival))]

    async def answer(self, reply: str, probabilities: Mapping[str, float], score: Score) -> str:
        """The reply to serve, from the model's greedy one and the rival's probabilities. It calls
        `score` only where they disagree. If the model's label stands, so does its whole reply."""
        if self.answerer == "model":
            return reply
        greedy = _label_in(reply, probabilities)
        label = max(probabilities, key=probabilities.__getitem__)
        if self.answerer == "blend" and label != greedy:
            label = self.pick(await gather_opinions(reply, probabilities, score)) or label
        return reply if label == greedy else label


def short_list(reply: str, probabilities: Mapping[str, float]) -> list[str]:
    """The rival's likeliest labels, in order, and the model's."""
    greedy = _label_in(reply, probabilities)
    labels = sorted(probabilities, key=lambda label: -probabilities[label])[:SHORT_LIST]
    return labels if greedy is None or greedy in labels else [*labels, greedy]


async def gather_opinions(reply: str, probabilities: Mapping[str, float], score: Score) -> Opinions:
    greedy, labels = _label_in(reply, probabilities), short_list(reply, probabilities)
    with np.errstate(divide="ignore"):
        rival = np.log([probabilities[label] for label in labels])
    model = await score(labels)
    return Opinions(greedy, labels, _finite(model), _finite(rival.tolist()))


def rival_logprob(reply: str, probabilities: Mapping[str, float]) -> float:
    """Of the label in a reply. One that names none gets the least."""
    probability = probabilities.get(_label_in(reply, probabilities) or "", 0.0)
    return math.log(max(probability, math.exp(LEAST_LOGPROB)))


def _finite(logprobs: Sequence[float]) -> list[float]:
    """So that neither side has a veto, and no sum is undefined."""
    return [logprob if logprob > LEAST_LOGPROB else LEAST_LOGPROB for logprob in logprobs]


def _label_in(reply: str, labels: Collection[str]) -> str | None:
    if reply in labels:
        return reply
    said = normalise(final_answer(reply.strip()) or reply)
    return next((label for label in labels if normalise(label) == said), None)


def choose_blend(validation: Sequence[Opinions], answers: Sequence[Collection[str]]) -> Blend:
    """From the opinions on validation tasks, and each task's accepted answers.

    So few tasks cannot rank close candidates. The even blend therefore stands, unless one side is
    clearly worse than the other, or another weight is clearly better. With no task at all, the
    model answers.
    """
    if not validation:
        return Blend()
    accepted = [set(map(normalise, own)) for own in answers]
    marks = [
        [normalise(label) in own for label in opinions.labels]
        for opinions, own in zip(validation, accepted, strict=True)
    ]
    even = Blend(
        rival_weight=EVEN,
        model_temperature=fit_temperature([opinions.model for opinions in validation], marks),
        rival_temperature=fit_temperature([opinions.rival for opinions in validation], marks),
    )
    rights: dict[float, list[bool]] = {}
    for weight in (*UNEVEN, 0.0, 1.0, EVEN):
        picks = map(replace(even, rival_weight=weight).pick, validation)
        rights[weight] = [
            pick is not None and normalise(pick) in own
            for pick, own in zip(picks, accepted, strict=True)
        ]
    for alone, other in ((0.0, 1.0), (1.0, 0.0)):
        if is_clearly_better(rights[alone], rights[other]):
            return replace(even, rival_weight=alone)
    better = [weight for weight in rights if is_clearly_better(rights[weight], rights[EVEN])]
    return replace(even, rival_weight=max(better, key=lambda w: sum(rights[w]), default=EVEN))


def fit_temperature(logprobs: Sequence[Sequence[float]], marks: Sequence[Sequence[bool]]) -> float:
    """The one of least log-loss on the short lists, where `marks` shows the right labels.

    A log-normal prior keeps it near 1 while there are few errors to learn from.
    """
    losses = np.log(TEMPERATURES) ** 2 / 2
    for own, is_right in zip(logprobs, marks, strict=True):
        if any(is_right):
            scaled = log_softmax(np.outer(1 / TEMPERATURES, own), axis=1)
            losses -= np.logaddexp.reduce(scaled[:, np.array(is_right)], axis=1)
    return float(TEMPERATURES[np.argmin(losses)])
