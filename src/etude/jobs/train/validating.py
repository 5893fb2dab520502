"""What chooses a run's best step."""

from functools import partial
from statistics import fmean

import numpy as np

from etude.core.errors import EtudeError
from etude.jobs.train.context import TrainContext, TrainProgram
from etude.store.database import Database
from etude.training.validation import Evaluate, Validation


def validation_for(
    context: TrainContext, program: TrainProgram, evaluate: Evaluate, database: Database
) -> Validation:
    splits, record = context.job.splits, context.job.record
    finished = context.job.folder.result()
    is_checked = record.get("checks_validation", record.get("measure") != "likelihood")
    return Validation(
        database=database,
        tasks=splits.validation if is_checked else [],
        evaluate=evaluate,
        measure_loss=partial(_loss, context, program) if program.validating else None,
        incumbent=finished["best_step"] if finished else 0,
        split=validation_split(database),
    )


def validation_split(database: Database) -> str:
    """A run that was stored without validation tasks goes on with a sample of its training ones."""
    return "validation" if database.tasks("validation", limit=1) else "train"


async def _loss(context: TrainContext, program: TrainProgram) -> float:
    """Nats for each token of a reply or passage. For pairs, the logistic loss on their margin."""
    items = program.validating
    sums = await context.logprobs([sequence for item in items for sequence in item])
    logprobs = [[sums[sequence] / len(sequence.targets) for sequence in item] for item in items]
    if context.settings.command == "prefer":
        loss = fmean(np.logaddexp(0, rejected - chosen) for chosen, rejected in logprobs)
    else:
        loss = -fmean(map(fmean, logprobs))
    if not np.isfinite(loss):
        raise EtudeError("The validation loss is not finite. Try a lower --lr.")
    return loss
