"""The programs of `etude distill` that learn from plain text."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import PositiveInt

from etude.config.train import DistillSettings
from etude.core.errors import InputError
from etude.core.sampling import TokenSequence
from etude.core.task import Task
from etude.engine.worker import compute
from etude.jobs.train.context import TrainContext, TrainProgram
from etude.training.losses.supervised import CrossEntropy
from etude.training.seams import Update
from etude.training.spectral_shift import DECAY_PROJECTION, rate_factors, scale_for, shifted

LONGEST_PASSAGE = 4096
"""Tokens."""


async def plain_text(context: TrainContext) -> TrainProgram:
    return _on_passages(context, min(context.model.context or LONGEST_PASSAGE, LONGEST_PASSAGE))


def _on_passages(context: TrainContext, size: int) -> TrainProgram:
    splits = context.job.splits

    def sequences(tasks: Sequence[Task]) -> list[TokenSequence]:
        """A passage that is longer than the context is learned in parts."""
        whole = (context.model.chat.encode_text(task.prompt) for task in tasks)
        parts = (ids[i : i + size] for ids in whole for i in range(0, len(ids) - 1, size - 1))
        return [TokenSequence(ids, range(1, len(ids))) for ids in parts]

    if not (found := sequences(splits.train)):
        raise InputError("There is too little text to learn from.")
    items = context.fitting([(sequence,) for sequence in found], "passage")
    return TrainProgram(
        [context.offline_stage(items, CrossEntropy())],
        held_out=context.within_limits(sequences([task]) for task in splits.test),
        validating=context.within_limits(sequences([task]) for task in splits.validation),
    )


async def spectral_shift(
    context: TrainContext, *, trained_context: PositiveInt | None = None, shift: bool = True
) -> TrainProgram:
    """`trained_context` is by default that of the model's configuration. Without `shift`, it is
    ordinary training on the same long passages."""
    context.require_one_process()
    settings, model, learner = context.settings, context.model, context.learner
    assert isinstance(settings, DistillSettings) and settings.extend_context
    old, new = trained_context or model.context, settings.extend_context
    projections = {n: w for n, w in learner.weights().items() if n.endswith(DECAY_PROJECTION)}
    if not projections:
        raise InputError(
            "--extend-context is for a model with Gated DeltaNet layers, as Qwen3.5 has."
        )
    if old is None or new <= old:
        raise InputError(
            f"--extend-context must be above the model's context, which is {old or 'unknown'}. If "
            "it was trained on less, give --options trained_context=N."
        )
    model.context = max(new, model.context or new)
    texts = (task.prompt for task in context.job.splits.train if len(task.prompt.encode()) > old)
    if not any(len(model.chat.encode_text(text)) > old for text in texts):
        raise InputError(f"--extend-context needs passages of more than {old:,} tokens.")
    program = _on_passages(context, new)

    def save(folder: Path) -> None:
        model.save(folder, learner.weights())
        config = json.loads((folder / "config.json").read_bytes())
        config.get("text_config", config)["max_position_embeddings"] = model.context
        (folder / "config.json").write_text(json.dumps(config, indent=2), encoding="utf-8")

    if not shift:
        return replace(program, save=save)
    scale, stage = scale_for(old, new), program.stages[0]
    learner.optimiser.rate_factors = rate_factors(learner.weights(), scale)
    # From the weights as they were loaded, so it happens once however often a run is resumed.
    starts = {name: shifted(weight.detach(), scale) for name, weight in projections.items()}

    async def prepare(step: int) -> Update:
        if step == 1:
            await compute(learner.optimiser.assign, starts)
        return await stage.prepare(step)

    return replace(program, stages=[replace(stage, prepare=prepare)], save=save)
