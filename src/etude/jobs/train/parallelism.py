"""The program of `etude distill --method parallelism`."""

import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product

from pydantic import NonNegativeFloat

from etude.core.errors import InputError
from etude.core.sampling import TokenSequence, derive_seed
from etude.core.task import Task, column_key
from etude.jobs.train.context import TrainContext, TrainProgram
from etude.runs.stored_columns import READ_BY_METHOD
from etude.tasks.cells import as_text
from etude.tasks.given import as_message, chat_of, given_of
from etude.training.losses.parallelism import parallelism
from etude.training.losses.supervised import CrossEntropy
from etude.training.offline_stage import Item

MOST_CONDITIONS = 16


async def with_parallelism(
    context: TrainContext, *, weight: NonNegativeFloat = 0.5
) -> TrainProgram:
    """sft, and `weight` times one less the parallelism of the upper half of the layers, just before
    the reply. Each step measures that on one more row of each condition and context."""
    context.require_one_process()
    model, splits = context.model, context.job.splits

    def item(task: Task) -> Item:
        return tuple(context.sequence(chat_of(task, g), as_message(g[-1])) for g in given_of(task))

    cells: dict[tuple[str, ...], list[TokenSequence]] = defaultdict(list)
    for task in splits.train:
        for sequence in filter(context.fits, item(task)):
            cells[_cell_of(task)].append(replace(sequence, targets=sequence.targets[:1]))
    items = context.fitting(list(map(item, splits.train)), "demonstration")
    conditions, contexts = (sorted(set(values)) for values in zip(*cells, strict=True))
    is_full = len(contexts) == 2 and len(cells) == 2 * len(conditions)
    if not (is_full and 2 <= len(conditions) <= MOST_CONDITIONS):
        raise InputError(
            f"parallelism needs 2 contexts, and 2 to {MOST_CONDITIONS} conditions with rows in "
            f"both. These rows have {len(contexts):,} and {len(conditions):,}."
        )
    widest = sum(max(len(sequence.ids) for sequence in own) for own in cells.values())
    if weight and widest > (model.plan.longest or widest):
        raise InputError(
            f"One row of each condition and context may take {widest:,} tokens, and the memory "
            f"holds {model.plan.longest:,} in a pass. Try --lora 16, or fewer conditions."
        )
    layers = range(model.depth // 2 + 1, model.depth + 1)

    def regularise(indices: Sequence[int]) -> Callable[[], dict[str, float]]:
        chance = random.Random(derive_seed(context.settings.seed, *indices))
        drawn = [chance.choice(cells[cell]) for cell in product(conditions, contexts)]
        states = model.runner.states(drawn, layers)
        found = parallelism(states.reshape(len(conditions), 2, len(layers), -1))
        model.runner.backward(weight * (1 - found))
        measured = {"parallelism": float(found.detach())}
        return lambda: measured

    return TrainProgram(
        [context.offline_stage(items, CrossEntropy(), other_loss=regularise if weight else None)],
        held_out=context.within_limits(map(item, splits.test)),
        validating=context.within_limits(map(item, splits.validation)),
    )


def _cell_of(task: Task) -> tuple[str, ...]:
    cells = {column_key(name): as_text(cell) for name, cell in task.fields.items()}
    for column in (columns := READ_BY_METHOD["parallelism"]):
        if not cells.get(column_key(column)):
            raise InputError(f"{task.origin}: parallelism needs a value in a column {column}.")
    return tuple(cells[column_key(column)] for column in columns)
