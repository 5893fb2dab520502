"""What can be found out about an answer without its reference."""

import asyncio
import math
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

import numpy as np

from etude.core.attempt import Attempt
from etude.core.errors import TooLong
from etude.core.messages import Message
from etude.core.sampling import Request, Sampler, Sampling
from etude.core.task import Problem
from etude.core.text import shortened
from etude.core.thinking import without_thinking
from etude.core.waiting import together
from etude.embed.encoder import Vectors
from etude.strategies.context import StrategyContext
from etude.strategies.polling import answer_in, reseeded
from etude.strategies.table import single_attempt

VOTERS, UNSTATED, SHOWN = 8, 0.5, 400
"""`SHOWN` is the most characters of a task or a reflection that another prompt is shown."""
LOGPROBS = "label_logprobs"
"""The note that stands in for an attempt's log-probabilities, where a rival has a say."""
STATE = (
    "How likely is your answer to be right? Say in one sentence what could be wrong with it. "
    "Then write 'Confidence:' and a number from 0 to 100."
)


@dataclass(frozen=True)
class Evidence:
    """
    Attributes:
        logprobs: The mean, the least and the sum of the reply's.
        agreement: The share of further attempts that give the same answer.
        vectors: Embeddings of the task, the reflection and the reply.
        key: Embeddings of the task and of the answer, joined into one of length 1.
    """

    task: str
    reply: str
    logprobs: tuple[float, float, float] = (0, 0, 0)
    stated: float = UNSTATED
    reflection: str = ""
    agreement: float = 0
    vectors: Vectors = field(default_factory=lambda: np.zeros((3, 0), np.float32), compare=False)
    key: Vectors = field(default_factory=lambda: np.zeros(0, np.float32), compare=False)

    @property
    def sureness(self) -> list[float]:
        """`logprobs` on a scale where 0.99 and 0.9999 are as far apart as 0.5 and 0.99."""
        return [-math.log(1e-5 - min(0, value)) for value in self.logprobs]


def chance_in(text: str) -> float | None:
    """The last number after "confidence", or a bare one. 0.8, 80 and 80% are the same."""
    number = r"(\d{1,3}(?:\.\d+)?)(?![\d,.]*\d)\s*(%|/\s*100)?"
    text = without_thinking(text).strip()
    found = re.findall(rf"(?i)confidence\b[^\d\n]{{0,24}}{number}", text)
    found = found or re.findall(rf"^{number}\.?$", text)
    if not found:
        return None
    digits, percent_sign = found[-1]
    if (value := float(digits)) > 100:
        return None
    is_fraction = value <= 1 and "." in digits and not percent_sign
    return value if is_fraction else value / 100


def logprobs_of(attempt: Attempt) -> list[float]:
    """From before the temperature, where those are known."""
    if LOGPROBS in attempt.notes:
        return list(attempt.notes[LOGPROBS])
    logprobs: list[float] = []
    for completion in attempt.completions:
        logprobs += [token.logprob for token in completion.tokens] or completion.logprobs
    return logprobs


@dataclass(frozen=True)
class SignalCollector:
    """Asks the model about its own answers. `tokens` is the most that such a reply may take."""

    sampler: Sampler
    strategy_context: StrategyContext
    tokens: int
    embed: Callable[[Sequence[str]], Vectors] | None = None

    async def gather(
        self, problem: Problem, attempt: Attempt, signals: Collection[str]
    ) -> Evidence:
        task = "\n".join(m.text for m in problem.messages if m.role == "user")
        own = logprobs_of(attempt) or [0.0]
        found = Evidence(task, attempt.reply, (fmean(own), min(own), sum(own)))
        if {"stated", "recall", "reflect"} & {*signals}:
            reply = Message.of("assistant", without_thinking(attempt.reply).strip())
            said = await self.ask(*problem.messages, reply, Message.of("user", STATE))
            stated = chance_in(said)
            found = replace(
                found,
                stated=UNSTATED if stated is None else stated,
                reflection=shortened(said, SHOWN),
            )
        if "vote" in signals:
            found = replace(found, agreement=await self._agreement(problem, attempt))
        if {"recall", "reflect"} & {*signals}:
            assert self.embed is not None
            vectors = await asyncio.to_thread(self.embed, [task, found.reflection, attempt.reply])
            found = replace(found, vectors=vectors)
        if "neighbours" in signals:
            assert self.embed is not None
            answer = answer_in(attempt, self.strategy_context.ballot, problem)
            texts = [task, answer or without_thinking(attempt.reply)]
            vectors = await asyncio.to_thread(self.embed, texts)
            found = replace(found, key=vectors.ravel() / math.sqrt(len(texts)))
        return found

    async def ask(self, *messages: Message) -> str:
        try:
            (made,) = await self.sampler.sample(Request(messages, Sampling(self.tokens, 0, 0)))
        except TooLong:
            return ""
        return without_thinking(made.text).strip()

    async def _agreement(self, problem: Problem, attempt: Attempt) -> float:
        ballot = self.strategy_context.ballot
        if (answer := answer_in(attempt, ballot, problem)) is None:
            return 0
        single = single_attempt(self.strategy_context)
        made = await together(
            single(reseeded(problem, "voter", i), self.sampler) for i in range(VOTERS)
        )
        others = filter(None, (answer_in(other, ballot, problem) for other in made))
        return sum([await ballot.agree(other, answer, problem) for other in others]) / VOTERS
