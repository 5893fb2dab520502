"""Scripted samplers and small worlds, for the control flow of agents."""

import asyncio
import json

from etude.config.base import validate
from etude.config.common import EnvSettings
from etude.core.messages import Message, ToolCall
from etude.core.progress import Progress
from etude.core.sampling import Completion, Finish, Sampling
from etude.core.task import Problem, Task
from etude.policy.environments import open_env_factory
from etude.strategies.context import StrategyContext
from etude.strategies.table import make_strategy


def call(name, **arguments):
    return Completion("", Finish.STOP, calls=(ToolCall(name, json.dumps(arguments), "id"),))


class Script:
    """Gives its replies in turn, or else those of a function of the request."""

    def __init__(self, replies):
        self.requests = []
        self._replies = replies if callable(replies) else iter(replies)

    async def sample(self, request):
        self.requests.append(request)
        replies = self._replies
        made = [replies(request) if callable(replies) else next(replies) for _ in range(request.n)]
        return [Completion(m, Finish.STOP) if isinstance(m, str) else m for m in made]

    @property
    def prompts(self):
        return ["\n".join(m.in_words() for m in request.messages) for request in self.requests]


def play(script, strategy="act", fields=None, question="Question?", context=None, **settings):
    """One attempt. A token is a character."""
    script = script if hasattr(script, "sample") else Script(script)
    options = validate(EnvSettings, {"max_turns": 20, "embedder": "none"} | settings)
    task = Task("", (Message.of("user", question),), ("secret",), fields or {})

    async def main():
        async with open_env_factory(options, Progress()) as env_factory:
            answer = make_strategy(
                strategy, StrategyContext(Sampling(50), env_factory, options.turns, **context or {})
            )
            return await answer(Problem(task.messages, 0, task), script)

    return asyncio.run(main())


def results(*calls, **settings):
    """What tools answer to these calls."""
    attempt = play([*calls, "done"], **settings)
    return [message.text for message in attempt.episode.messages if message.role == "tool"]


class Corridor:
    """Three steps forward win. A jump ends in a pit."""

    def reset(self, task):
        self.place = 0
        return "At 0."

    def step(self, action):
        if action == "jump":
            return "You fall into the pit.", 0, True
        self.place += action == "forward"
        return f"At {self.place}.", self.place == 3, self.place == 3
