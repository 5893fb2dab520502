"""Which of a strategy's requests are held to the problem's constraint."""

import asyncio
from dataclasses import replace

import pytest
from helpers import load
from scripted import Script, call
from subwords import LABELS, QUESTION

from etude.core.constraint import Constraint
from etude.core.env import StepResult
from etude.core.messages import Message, ToolSpec, with_addition
from etude.core.sampling import Sampling
from etude.core.task import Problem
from etude.engine.sampler import LocalSampler
from etude.strategies.context import StrategyContext
from etude.strategies.table import make_strategy

OWN = Constraint(QUESTION[0].text)


class Searching:
    """An environment with one tool, and its own factory."""

    tools = (ToolSpec("search", "Searches.", {}),)
    notes = ()

    def env(self, problem):
        return self

    async def begin(self):
        return Message.of("user", "")

    async def react(self, message):
        return StepResult((Message.of("tool", "Found."),), is_over=not message.calls)

    async def close(self):
        pass


async def recall(problem, context):
    return replace(problem, messages=with_addition(problem.messages, "A past case.")), {}


def answer(name, sampler, **fields):
    def from_prompt(problem):
        return Constraint(problem.messages[-1].text)

    context = StrategyContext(Sampling(20), **{"constraint_for": from_prompt} | fields)
    return asyncio.run(make_strategy(name, context)(Problem(QUESTION, 0), sampler))


@pytest.mark.parametrize("name", ["once", "vote:3", "fuse:2", "debate:2", "retrieve"])
def test_answers_have_the_constraint_of_the_problem_as_it_was_posed(name):
    script = Script(lambda request: "red")
    answer(name, script, recall=recall, env_factory=Searching() if name == "retrieve" else None)
    assert all("A past case." in prompt for prompt in script.prompts)
    assert {request.constraint for request in script.requests} == {OWN}


def test_plans_and_rulings_are_not_held_to_the_answers_format():
    script = Script(lambda request: "Hard: colours")
    answer("plan:2", script)
    held = [request.constraint for request in script.requests]
    assert held == [OWN if "A plan:" in prompt else None for prompt in script.prompts]
    assert held.count(OWN) == 2 and held.count(None) == 6


@pytest.mark.parametrize("name", ["act", "vote:2", "plan:1"])
def test_turns_with_tools_are_free(name):
    script = Script(lambda request: "red" if len(request.messages) > 1 else call("search"))
    answer(name, script, env_factory=Searching())
    assert {request.constraint for request in script.requests} == {None}


@pytest.mark.parametrize("name", ["best-of:3", "deepconf:4", "deepconf-online:8"])
@pytest.mark.parametrize("constraint", [LABELS, Constraint('start: "red"')])
def test_strategies_that_read_probabilities_take_forced_tokens(name, constraint, model):
    made = answer(name, LocalSampler(load(model)), constraint_for=lambda problem: constraint)
    assert f'"{made.reply}"' in constraint.grammar
