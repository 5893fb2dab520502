"""The tool loop: reply, see what the tools or the environment make of it, and reply again."""

from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

from etude.core.attempt import CUT_OFF_REWARD, Attempt, Strategy
from etude.core.env import Ending, EnvFailed, Episode, StepResult
from etude.core.errors import TooLong
from etude.core.messages import (
    Message,
    Text,
    ToolCall,
    ToolSpec,
    images_in,
    with_observation,
    with_recent_images,
)
from etude.core.sampling import Completion, Finish, Request, Sampler, derive_seed
from etude.core.task import Problem
from etude.core.waiting import uninterrupted
from etude.strategies.context import StrategyContext
from etude.tools.library import SEARCH, has_title, passages_in
from etude.tools.toolbox import ERROR

Turn = tuple[Completion, StepResult]
LAST_TURN = "That was the last result. Now, in plain text: what is your answer?"
REPEATED = "Nothing new. Answer, or try other words."


@runtime_checkable
class PaysAtTheEnd(Protocol):
    """An `Env` whose reward is for its final state, which a limit may also bring about."""

    async def final_reward(self) -> float: ...


class EpisodeRunner:
    """Runs one episode. Subclasses change what the model is shown, or how a turn is taken."""

    has_critic = False

    def __init__(
        self, strategy_context: StrategyContext, problem: Problem, sampler: Sampler
    ) -> None:
        assert strategy_context.env_factory is not None
        self.strategy_context, self.problem, self.sampler = strategy_context, problem, sampler
        self.tools: tuple[ToolSpec, ...] = strategy_context.env_factory.tools
        self.env = strategy_context.env_factory.env(problem)
        self.prompt = problem.messages
        self.turns: list[Turn] = []
        self.asides: list[Completion] = []
        self.refined: list[int] = []
        self.compactions = 0
        self._unplaced: list[Completion] = []
        """Replies of the turn in progress, so that one is kept if the environment fails."""

    @classmethod
    def strategy(cls, strategy_context: StrategyContext, *options: Any) -> Strategy:
        return lambda problem, sampler: cls(strategy_context, problem, sampler, *options).run()

    @property
    def transcript(self) -> tuple[Message, ...]:
        return tuple(m for made, seen in self.turns for m in (made.message, *seen.messages))

    def context(self) -> tuple[Message, ...]:
        return with_recent_images(self.prompt + self.transcript, images_in(self.problem.messages))

    async def take_turn(self) -> Turn:
        made = await self.ask(self.context())
        return made, await self.react(made)

    async def ask(self, messages: tuple[Message, ...], purpose: str = "") -> Completion:
        seed = derive_seed(self.problem.seed, len(self.turns), purpose)
        request = Request(messages, self.strategy_context.sampling, seed, tools=self.tools)
        (made,) = await self.sampler.sample(request)
        # Not from the start, since a model may have learned a spelling that its tool also takes.
        is_faulty = not (self.is_cut(made) or all(map(self._fits_a_tool, made.calls)))
        if is_faulty and (constraint := self.strategy_context.constraint_for_turn(self.tools)):
            self.asides.append(made)
            (made,) = await self.sampler.sample(replace(request, constraint=constraint))
        self._unplaced.append(made)
        return made

    def _fits_a_tool(self, call: ToolCall) -> bool:
        toolbox = self.strategy_context.toolbox
        if toolbox is None or call.name not in toolbox.by_name:  # A strategy may add its own.
            return any(tool.name == call.name for tool in self.tools)
        return toolbox.takes(call)

    def is_cut(self, made: Completion) -> bool:
        """An environment gets a reply that ran out of tokens as it is. Were that the end, rambling
        would be a way out of a game's penalties."""
        return made.finish is Finish.LENGTH and bool(self.tools)

    async def react(self, made: Completion) -> StepResult:
        """Nothing is run for a reply that was cut off, nor when no turn is left to see it."""
        is_last = len(self.turns) + 1 == self.strategy_context.turns
        if self.is_cut(made) or (made.calls and is_last):
            return StepResult()
        seen = await self.env.react(made.message)
        results = self._without_repeats(made, [self._inert(each) for each in seen.messages])
        seen = replace(seen, messages=tuple(results))
        if made.calls and seen.messages and len(self.turns) + 2 == self.strategy_context.turns:
            return replace(seen, messages=(*seen.messages, Message.of("user", LAST_TURN)))
        return seen

    def _without_repeats(self, made: Completion, results: list[Message]) -> list[Message]:
        """A search does not show again what the model still has before it. Of another query, only
        a passage with a title counts as the same: two items may both be "in stock"."""
        searches = [place for place, call in enumerate(made.calls) if call.name == SEARCH]
        if not (searches and self.tools):
            return results
        shown = "\n".join(message.text for message in self.context())
        asked = {(call.name, call.arguments) for turn, _ in self.turns for call in turn.calls}
        for place in searches:
            result, is_again = results[place], (SEARCH, made.calls[place].arguments) in asked
            passages = passages_in(result.text)
            long = [each for each in passages if len(each) > len(REPEATED) and each in shown]
            if old := [each for each in long if is_again or has_title(each)]:
                new = "\n\n".join(each for each in passages if each not in old)
                is_error = result.text.startswith(ERROR)
                results[place] = result if is_error else result.with_text(new or REPEATED)
            shown += results[place].text
        return results

    def findings(self) -> list[str]:
        """What the calls have brought, for a reply that has no tools."""
        found = []
        for made, seen in self.turns:
            for call, result in zip(made.calls, seen.messages, strict=False):
                if call.name != SEARCH:
                    found.append(f"{call.name}({call.arguments})\n{result.text}")
                elif result.text != REPEATED:
                    found += passages_in(result.text)
        return list(dict.fromkeys(found))

    def _inert(self, seen: Message) -> Message:
        return replace(seen, content=(Text(self.strategy_context.inert(seen.text)), *seen.images))

    async def run(self) -> Attempt:
        opening, trouble = Message.of("user", ""), ""
        try:
            opening = self._inert(await self.env.begin())
            self.prompt = with_observation(self.prompt, opening)
            ending = await self._play()
            if self.tools and ending in (Ending.TURNS, Ending.CONTEXT):
                ending = await self._conclude(ending)
            if ending is not Ending.DONE:
                await self._add_final_reward()
        except EnvFailed as error:
            ending, trouble = Ending.BROKEN, str(error)
            self.turns += [(made, StepResult()) for made in self._unplaced[-1:]]
        except TooLong as error:  # The prompt alone does not fit, which is no fault of the model's.
            ending, trouble = Ending.BROKEN, str(error).rstrip(".")
        finally:
            await uninterrupted(self.env.close())
        made = tuple(made for made, _ in self.turns)
        rewards = [seen.reward for _, seen in self.turns if seen.reward is not None]
        episode = Episode(
            opening=opening.text,
            opening_images=opening.images,
            messages=self.transcript,
            ending=ending,
            failed_calls=sum(seen.failed_calls for _, seen in self.turns),
            reward=sum(rewards) if rewards else None,
            refined=tuple(self.refined),
            compactions=self.compactions,
            trouble=trouble,
            has_critic=self.has_critic,
        )
        notes = dict(self.env.notes)
        if unearned := self._cut_off_reward():
            notes[CUT_OFF_REWARD] = unearned
        return Attempt(made[-1].text if made else "", made, episode, tuple(self.asides), notes)

    async def _conclude(self, limit: Ending) -> Ending:
        """A model that is still calling tools at a limit is asked once more, without them."""
        asked = self.strategy_context.with_findings(self.prompt, self.findings())
        seed = derive_seed(self.problem.seed, "conclusion")
        try:
            (made,) = await self.sampler.sample(
                Request(asked, self.strategy_context.sampling, seed)
            )
        except TooLong:
            return limit
        if made.calls:
            self.asides.append(made)
            return limit
        if limit is Ending.TURNS:  # Its last calls were never run.
            self.asides.append(self.turns.pop()[0])
            self.refined = [turn for turn in self.refined if turn < len(self.turns)]
        self._unplaced = [made]
        self.turns.append((made, await self.react(made)))
        return Ending.TOKENS if self.is_cut(made) else Ending.DONE

    def _cut_off_reward(self) -> float:
        """What the environment paid for replies that ran out of tokens."""
        cut_off = (seen for made, seen in self.turns if made.finish is Finish.LENGTH)
        return sum(max(0.0, seen.reward or 0.0) for seen in cut_off)

    async def _add_final_reward(self) -> None:
        if self.turns and isinstance(self.env, PaysAtTheEnd):
            made, seen = self.turns[-1]
            reward = (seen.reward or 0.0) + await self.env.final_reward()
            self.turns[-1] = made, replace(seen, reward=reward)

    async def _play(self) -> Ending:
        while len(self.turns) < self.strategy_context.turns:
            try:
                made, seen = await self.take_turn()
            except TooLong:
                if not self.turns:
                    raise
                return Ending.CONTEXT
            self.turns.append((made, seen))
            self._unplaced.clear()
            if self.is_cut(made):
                return Ending.TOKENS
            if seen.is_over:
                return Ending.DONE
        return Ending.TURNS
