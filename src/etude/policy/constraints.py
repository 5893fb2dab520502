"""Holds a policy's replies to an answer format, and an agent's calls to its tools."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from etude.constraints.base import AnswerFormat
from etude.constraints.calls import tools_of, turn_constraint
from etude.core.constraint import Constraint
from etude.core.messages import ToolSpec
from etude.core.task import Problem
from etude.strategies.context import StrategyContext
from etude.tools.toolbox import CALLS_A_TURN

if TYPE_CHECKING:
    from etude.engine.model import LocalModel


def holding_to(answer_format: AnswerFormat | None) -> Callable[[Problem], Constraint | None]:
    """For `StrategyContext.constraint_for`."""

    def constraint_for(problem: Problem) -> Constraint | None:
        if answer_format is None:
            return None
        tools = tools_of(problem.setting) if problem.setting else ()
        return answer_format.constraint_for(problem.messages, tools)

    return constraint_for


def with_grammars(context: StrategyContext, model: "LocalModel") -> StrategyContext:
    """Calls are held only where the model writes them as JSON between marks of plain text."""

    @cache
    def for_turn(tools: tuple[ToolSpec, ...]) -> Constraint | None:
        calls = model.chat.dialect.calls
        if not (tools and calls.is_tagged_json and model.grammars.can_constrain()):
            return None
        pieces = model.grammars.vocabulary.pieces(calls.opener + calls.closer)
        if not all(isinstance(piece, str) for piece in pieces):
            return None
        return turn_constraint(tools, calls.opener, calls.closer, CALLS_A_TURN)

    return replace(
        context, can_constrain=model.grammars.can_constrain, constraint_for_turn=for_turn
    )
