"""Agents that take turns in a model's one adapter, and answer together."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor

from etude.core.constraint import ConstraintFailed
from etude.core.messages import Message
from etude.core.sampling import Completion, Finish, Request, Sampler, Usage, derive_seed
from etude.core.waiting import together
from etude.engine.model import LocalModel
from etude.engine.worker import compute
from etude.training.cera.router import Router, choose, familiarity
from etude.training.checkpoints import VERSION, reading

ROUTER_FILE, ROUTER_FORMAT = "router.safetensors", 1

Ballot = Callable[[str, str], str | None]
"""From a reply and its prompt to the answer that it votes for, if any."""


class Team:
    """Call its methods on the engine's thread."""

    def __init__(self, model: LocalModel, agents: int, seed: int) -> None:
        self.model, self.active = model, 0
        self.differs = False
        """Until the agents have learned anything, one can answer for all."""
        self.router = Router(2 * model.width, agents, derive_seed(seed, "router"))
        self._live = model.trainable()
        self._adapters = [self._copy() for _ in range(agents)]

    def __len__(self) -> int:
        return len(self._adapters)

    def features(self, prompts: Sequence[tuple[Message, ...]]) -> Tensor:
        depth = self.model.depth
        layers = max(1, depth // 2), max(1, 3 * depth // 4)
        return self.model.prompt_states([self.model.chat.encode(p) for p in prompts], layers)

    @torch.no_grad()
    def familiarity(self, features: Tensor) -> list[list[float]]:
        return familiarity(self.router(features)).tolist()

    @torch.no_grad()
    def use(self, agent: int) -> None:
        """Puts the agent's weights into the model. It keeps whatever changes them there."""
        if agent != self.active:
            self._adapters[self.active] = self._copy()
            self.active = agent
            for name, weight in self._live.items():
                weight.copy_(self._adapters[agent][name])
        self.model.forget()

    def save(self, folder: Path) -> None:
        for agent in range(len(self)):
            self.use(agent)
            self.model.save_adapter(folder / f"agent-{agent + 1}")
        save_file(self.router.state_dict(), folder / ROUTER_FILE, {VERSION: str(ROUTER_FORMAT)})

    @classmethod
    def load(cls, model: LocalModel, folder: Path) -> "Team":
        with reading(folder / ROUTER_FILE, ROUTER_FORMAT) as tensors:
            team = cls(model, len({name.split(".")[1] for name in tensors}), seed=0)
            team.router.load_state_dict(tensors)
        for agent in range(len(team)):
            team.use(agent)
            model.load_adapter(folder / f"agent-{agent + 1}")
        team.differs = True
        return team

    def _copy(self) -> dict[str, Tensor]:
        return {name: weight.detach().clone() for name, weight in self._live.items()}


class TeamSampler:
    """Routes each request, and returns the reply that wins the vote of the chosen agents. Where
    answers cannot be compared, the most familiar agent replies alone."""

    def __init__(self, team: Team, sampler: Sampler, ballot: Ballot | None) -> None:
        self._team, self._sampler, self._ballot = team, sampler, ballot
        self._waiting: dict[asyncio.Future[list[Completion]], Request] = {}
        self._server: asyncio.Task[None] | None = None

    async def sample(self, request: Request) -> list[Completion]:
        future = asyncio.get_running_loop().create_future()
        self._waiting[future] = request
        if self._server is None or self._server.done():
            self._server = asyncio.create_task(self._serve())
        try:
            replies: list[Completion] = await future
        except asyncio.CancelledError:  # Its batch must not go on changing the model's adapter.
            self._server.cancel()
            await asyncio.wait([self._server])
            raise
        return replies

    async def _serve(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting, {}
            try:
                answers = await self._answer(list(batch.values()))
            except Exception as error:  # The callers raise it.
                for future in batch:
                    if not future.done():
                        future.set_exception(error)
            else:
                for future, replies in zip(batch, answers, strict=True):
                    if future.done():
                        continue
                    if isinstance(replies, ConstraintFailed):
                        future.set_exception(replies)
                    else:
                        future.set_result(replies)

    async def _answer(self, requests: list[Request]) -> list[list[Completion] | ConstraintFailed]:
        team = self._team
        features = await compute(team.features, [request.messages for request in requests])
        familiar = await compute(team.familiarity, features)
        chosen = [choose(row) for row in familiar]
        if not (self._ballot and team.differs):
            chosen = [agents[:1] for agents in chosen]
        replies: dict[int, dict[int, list[Completion]]] = defaultdict(dict)
        failures: dict[int, ConstraintFailed] = {}

        async def ask(agent: int, place: int) -> None:
            try:
                replies[place][agent] = await self._sampler.sample(requests[place])
            except ConstraintFailed as error:
                failures[place] = error

        for agent in range(len(team)):
            if places := [i for i, agents in enumerate(chosen) if agent in agents]:
                await compute(team.use, agent)
                await together(ask(agent, place) for place in places)
        return [
            failures.get(i)
            or [
                self._vote([(replies[i][a][n], familiar[i][a]) for a in chosen[i]], request)
                for n in range(request.n)
            ]
            for i, request in enumerate(requests)
        ]

    def _vote(self, voters: list[tuple[Completion, float]], request: Request) -> Completion:
        """The most familiar come first, and win a tie. The winner carries everyone's tokens."""
        ballot, prompt = self._ballot or (lambda reply, prompt: None), request.messages[-1].text
        answers = [ballot(c.text, prompt) if c.finish is Finish.STOP else None for c, _ in voters]
        votes: dict[str | None, float] = defaultdict(float)
        for answer, (_, weight) in zip(answers, voters, strict=True):
            votes[answer] += 0 if answer is None else weight
        winner = voters[answers.index(max(votes, key=votes.__getitem__))][0]
        return replace(winner, usage=sum((made.usage for made, _ in voters), Usage()))
