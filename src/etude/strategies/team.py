"""Anemoi's team as a program: agents with their own tools post what they find, and vote."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from etude.core.attempt import Attempt, Strategy
from etude.core.messages import Message
from etude.core.sampling import Sampler
from etude.core.task import Problem
from etude.core.text import shortened
from etude.core.thinking import without_thinking
from etude.core.waiting import together
from etude.strategies.context import StrategyContext
from etude.strategies.polling import answer_in, chosen, reseeded
from etude.tools.board import LONGEST_TEXT, Board, Member

AGENTS, ROUNDS = 3, 3
HEADING = "Your teammates wrote this. Use what helps, and check it where you can."


@dataclass
class _Agent:
    member: Member
    strategy: Strategy
    latest: Attempt | None = None
    vote: str | None = None


class Team:
    """`are_alike` says that all have the same tools. Otherwise each knows only a part at first, so
    no vote counts until they have heard from one another."""

    def __init__(
        self,
        context: StrategyContext,
        strategies: Sequence[Strategy],
        rounds: int,
        *,
        are_alike: bool,
    ) -> None:
        self._context, self._strategies, self._rounds = context, strategies, rounds
        self._first_deciding = 1 if are_alike else 2

    async def __call__(self, problem: Problem, sampler: Sampler) -> Attempt:
        names = [f"Agent {number}" for number in range(1, len(self._strategies) + 1)]
        board = Board(names)
        agents = list(map(_Agent, board.members.values(), self._strategies))
        thread = agents[0].member.create_thread("The question", names)["thread"]
        made: list[Attempt] = []
        for number in range(1, self._rounds + 1):
            asked = [await self._with_messages(problem, agent.member) for agent in agents]
            attempts = await together(
                agent.strategy(reseeded(own, number, agent.member.name), sampler)
                for agent, own in zip(agents, asked, strict=True)
            )
            made += attempts
            if broken := next((attempt for attempt in attempts if attempt.trouble), None):
                return chosen(broken, made)
            for agent, attempt in zip(agents, attempts, strict=True):
                await self._post(agent, attempt, thread, agents, problem)
            if board.threads[0].decision.is_majority and number >= self._first_deciding:
                break
        closed = agents[0].member.close_thread(thread)
        backers = (agent.latest for agent in agents if agent.vote == closed["answer"])
        winner = next(filter(None, backers), made[-len(agents)])
        return chosen(winner, made, is_majority=closed["is_majority"], rounds_used=number)

    async def _with_messages(self, problem: Problem, member: Member) -> Problem:
        """They join the system prompt, since a program searches with the last message."""
        if not (unread := (await member.wait_for_mentions(0))["messages"]):
            return problem
        texts = self._context.fitting([each["text"] for each in unread], problem.messages, HEADING)
        lines = [f"{each['sender']}: {text}" for each, text in zip(unread, texts, strict=True)]
        first, *rest = problem.messages
        own, rest = ([first.text], rest) if first.role == "system" else ([], [first, *rest])
        system = "\n\n".join([*own, HEADING, *map(self._context.inert, lines)])
        return replace(problem, messages=(Message.of("system", system), *rest))

    async def _post(
        self, agent: _Agent, attempt: Attempt, thread: int, agents: list[_Agent], problem: Problem
    ) -> None:
        """An answer that means the same as another's is cast in that one's words."""
        ballot = self._context.ballot
        if text := without_thinking(attempt.reply).strip():
            agent.member.send_message(thread, shortened(text, LONGEST_TEXT // 2))
        if (answer := answer_in(attempt, ballot, problem)) is None:
            return
        for other in agents:
            if other.vote is not None and await ballot.agree(other.vote, answer, problem):
                answer = other.vote
                break
        agent.latest, agent.vote = attempt, " ".join(answer[:LONGEST_TEXT].split())
        agent.member.vote(thread, agent.vote)
