"""Does a model infer a hidden context, and which layers hold that apart from the stimulus?"""

import random
import re
from collections.abc import Sequence
from itertools import product

import numpy as np

from etude.core.attempt import Attempt, Group, Outcome, Verdict
from etude.core.task import Task
from etude.core.thinking import without_thinking
from etude.probes.geometry import Floats, cross_condition, parallelism
from etude.probes.measures import Probe, Series, task_for, values_of
from etude.strategies.once import once
from etude.tasks.reversal import RESPONSES, STIMULI, Trials, right_response

MOST_SEQUENCES = 200


def tasks(items: int, seed: int) -> list[Task]:
    """Each sequence ends in both contexts, and then asks for each stimulus. So the position, and
    the words of the last trial, say nothing of the context."""
    made = []
    for item in range(min(items, MOST_SEQUENCES)):
        trials = Trials.draw(random.Random(f"probe {seed} {item}"), first=item % 2)
        for stimulus, context in product(STIMULI, (0, 1)):
            case = "no switch"
            if context != trials.first:
                case = "seen" if stimulus == trials.stimuli[-1] else "inferred"
            fields = {"case": case, "side": right_response(stimulus, context)}
            prompt = trials.prompt(stimulus, context)
            made.append(task_for(item, f"{stimulus}, context {context}", [prompt], "", **fields))
    return made


def check(task: Task, attempt: Attempt) -> Verdict:
    said = re.search(rf"\b({'|'.join(RESPONSES)})\b", without_thinking(attempt.reply).casefold())
    if said is None:
        return Verdict(0.0, Outcome.NO_ANSWER)
    is_right = said[1] == task.fields["side"]
    return Verdict(float(is_right), Outcome.RIGHT if is_right else Outcome.WRONG, said[1])


def series(groups: Sequence[Group]) -> list[Series]:
    stays, seen, inferred = (
        values_of(groups, lambda _, verdict: verdict.correct, case=case)
        for case in ("no switch", "seen", "inferred")
    )
    control = {item: 2 * share - 1 for item, share in stays.items()}
    return [
        Series("With no switch: right, less wrong", control, "gap", is_control=True),
        Series("After a switch: the stimulus that showed it", seen),
        Series("After a switch: the other stimuli (inference)", inferred),
        Series("Unread replies", values_of(groups, lambda _, v: v.extracted is None)),
    ]


def of_states(states: Floats) -> list[Series]:
    """From `[tasks, layers, width]`, in the order of the tasks."""
    by_cell = states.reshape(-1, len(STIMULI), 2, *states.shape[1:])
    shuffled = by_cell.copy()
    # Half of the sequences that begin in each context have their labels swapped.
    swapped = np.arange(len(by_cell)) // 2 % 2 == 1
    shuffled[swapped] = by_cell[swapped][:, :, ::-1]
    sides, found = [side for side, _ in STIMULI.values()], []
    for layer, (labels, own) in product(
        range(states.shape[1]), (("", by_cell), (", shuffled labels", shuffled))
    ):
        for name, values, form in (
            ("Cross-condition accuracy", cross_condition(own[:, :, :, layer], sides), "share"),
            ("Parallelism", parallelism(own[:, :, :, layer]), "slope"),
        ):
            by_item = {str(item): float(value) for item, value in enumerate(values)}
            found.append(Series(name + labels, by_item, form, layer=layer + 1))
    return found


PROBE = Probe(tasks, lambda context: once(context.sampling), check, series, 12, of_states=of_states)
