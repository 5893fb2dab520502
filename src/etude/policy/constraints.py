"""Holds a policy's replies to an answer format."""

from collections.abc import Callable

from etude.constraints.base import AnswerFormat
from etude.constraints.calls import tools_of
from etude.core.constraint import Constraint
from etude.core.task import Problem


def holding_to(answer_format: AnswerFormat | None) -> Callable[[Problem], Constraint | None]:
    """For `StrategyContext.constraint_for`."""

    def constraint_for(problem: Problem) -> Constraint | None:
        if answer_format is None:
            return None
        tools = tools_of(problem.setting) if problem.setting else ()
        return answer_format.constraint_for(problem.messages, tools)

    return constraint_for
