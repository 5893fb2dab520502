"""ProCeed's loop: a critic scores each step, and a bad one is undone and written again."""

import re
from dataclasses import replace

from etude.core.env import StepResult
from etude.core.errors import TooLong
from etude.core.messages import Message, with_addition
from etude.core.sampling import Completion, Request, Sampler, derive_seed
from etude.core.task import Problem
from etude.core.thinking import without_thinking
from etude.strategies.acting import EpisodeRunner, Turn
from etude.strategies.context import StrategyContext

THRESHOLD, REWINDS, CRITIQUE_TOKENS = 3, 3, 96
REVIEW = (
    "Judge only your last step. Does it bring you nearer to solving the task? Reply with "
    "'Score: N', from 0 (harmful) to 10 (ideal), and then one sentence on why."
)
REFINE = (
    "A first try at your next step was:\n{}\nIt was undone. A critic said:\n{}\nTake a better step."
)


def score_in(critique: str) -> int | None:
    """After the word, or else a number that stands alone on the first line."""
    text = without_thinking(critique)
    number = r"(10|\d)(?:\.\d+)?(?!\d)"
    named = re.search(rf"(?i)score(?:\s*\([^)]*\)| is| of)?[\s:*=]*{number}", text)
    found = named or re.match(rf"\W*{number}(?:\s*/\s*10)?[ *.]*(?:\n|$)", text)
    return int(found[1]) if found else None


class Rewinding(EpisodeRunner):
    """The policy is its own critic and refiner. Neither sees the reference, and what they read
    and reject is in no later prompt of the policy's."""

    has_critic = True

    def __init__(
        self, strategy_context: StrategyContext, problem: Problem, sampler: Sampler, threshold: int
    ) -> None:
        super().__init__(strategy_context, problem, sampler)
        self._threshold = threshold

    async def take_turn(self) -> Turn:
        made, seen = await super().take_turn()
        if len(self.refined) >= REWINDS or not (seen.messages or seen.is_over):
            return made, seen
        try:
            critique = await self._review(made, seen)
            if (score := score_in(critique.text)) is None or score > self._threshold:
                return made, seen
            advice = REFINE.format(made.message.in_words(), critique.text.strip())
            better = await self.ask(_with_note(self.context(), advice), "refiner")
        except TooLong:  # The step itself did fit.
            return made, seen
        if self.is_cut(better):
            self.asides.append(better)
            return made, seen
        self.asides.append(made)
        self.refined.append(len(self.turns))
        await self.env.undo()
        # It is learned in the clean context, which is the one that the rejected step had.
        return replace(better, prompt_ids=made.prompt_ids), await self.react(better)

    async def _review(self, made: Completion, seen: StepResult) -> Completion:
        messages = _with_note((*self.context(), made.message, *seen.messages), REVIEW)
        sampling = self.strategy_context.sampling
        ample = replace(
            sampling, max_tokens=max(CRITIQUE_TOKENS, sampling.max_tokens), min_tokens=0
        )
        seed = derive_seed(self.problem.seed, len(self.turns), "critic")
        (critique,) = await self.sampler.sample(Request(messages, ample, seed, tools=self.tools))
        self.asides.append(critique)
        return critique


def _with_note(messages: tuple[Message, ...], note: str) -> tuple[Message, ...]:
    if messages[-1].role == "user":
        return with_addition(messages, note)
    return (*messages, Message.of("user", note))
