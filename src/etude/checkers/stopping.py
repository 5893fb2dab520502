"""Which replies the sampler may end at a run-on: those of which no checker reads the rest."""

from collections.abc import Sequence

from etude.checkers.specs import Spec, specs_for
from etude.core.run_on import run_on_at
from etude.core.task import Task

SHORT_ANSWER_CHECKERS = ("number", "math", "choice")
LABEL_CHECKERS = ("exact", "set")
"""Their answer may also be a whole text, such as a dialogue."""


def stops_at_run_on(specs: Sequence[Spec], labels: Sequence[str], task: Task) -> bool:
    """`labels` stand in for the references of a task that has none."""
    names = {spec.name for spec in specs_for(specs, task.kind)}
    if not names or not names <= {*SHORT_ANSWER_CHECKERS, *LABEL_CHECKERS}:
        return False
    if names.isdisjoint(LABEL_CHECKERS):
        return all(run_on_at(answer, task.prompt) is None for answer in task.answers)
    answers = task.answers or labels
    return bool(answers) and not any("\n" in answer.strip() for answer in answers)
