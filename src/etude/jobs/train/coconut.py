"""The program of `etude distill --latent-steps N`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

from pydantic import Field

from etude.config.train import DistillSettings
from etude.core.attached import THOUGHTS_FILE
from etude.core.errors import InputError
from etude.core.sampling import Completion, Request, Sampler, TokenSequence, derive_seed
from etude.core.task import Task
from etude.engine.latent.runner import LatentRunner, Thoughts
from etude.engine.latent.sampler import LatentSampler
from etude.engine.weights.parts import save_part
from etude.engine.worker import compute
from etude.jobs.train.context import TrainContext, TrainProgram
from etude.runs.weights import attached_method
from etude.tasks.given import as_message, chat_of, given_of
from etude.training.latent import at_stage, lines_of
from etude.training.losses.supervised import CrossEntropy
from etude.training.offline_stage import Item

MOST_REVIEWED = 200


@dataclass(frozen=True)
class _OnceTaught:
    is_taught: Callable[[], bool]
    latent: Sampler
    ordinary: Sampler

    async def sample(self, request: Request) -> list[Completion]:
        return await (self.latent if self.is_taught() else self.ordinary).sample(request)


async def coconut(
    context: TrainContext, *, thoughts: Annotated[int, Field(ge=0, le=8)] = 2
) -> TrainProgram:
    """`thoughts` take the place of each step. With 0 it is the same curriculum with none."""
    context.require_one_process()
    settings, model, splits = context.settings, context.model, context.job.splits
    assert isinstance(settings, DistillSettings) and settings.latent_steps
    if settings.is_interactive:
        raise InputError("--latent-steps takes no tools and no environment.")
    chat, last = model.chat, settings.latent_steps + 1
    own = Thoughts(model, thoughts * settings.latent_steps)

    def replies(task: Task) -> list[tuple[tuple[int, ...], list[str]]]:
        return [
            (chat.encode(chat_of(task, given)), lines_of(chat.written(as_message(given[-1]))))
            for given in given_of(task)
        ]

    def item(prompt: tuple[int, ...], lines: list[str], stage: int) -> Item:
        latent = own.ids(thoughts * min(stage, last - 1)) if thoughts else ()
        reply = chat.encode_reply("\n".join(at_stage(lines, stage, last=last)))
        return (TokenSequence.of_reply(prompt + latent, reply),)

    def final(tasks: Sequence[Task]) -> list[Item]:
        return context.within_limits([item(*r, last)[0] for r in replies(task)] for task in tasks)

    def has_thoughts() -> bool:
        """The starting model is measured, and may be kept, as it was."""
        return bool(thoughts and (model.version or attached_method(model.name)))

    taught = [reply for task in splits.train for reply in replies(task)]
    if all(len(lines) < 2 for _, lines in taught):
        raise InputError(
            "--latent-steps learns from replies with a step on each line, and the answer on the "
            "last. These have one line each. --reply-column names the column with such replies."
        )
    sampler: Sampler | None = None
    if thoughts:
        model.runner = runner = await compute(LatentRunner, model)
        if model.plan.longest:  # No activation is computed again.
            most = max(model.plan.batch_tokens, model.plan.longest / model.plan.inputs_factor)
            model.plan = replace(model.plan, longest=min(model.plan.longest, int(most)))
        sampler = _OnceTaught(
            has_thoughts, LatentSampler(model, runner, own.ids()), context.sampler
        )

    stages = []
    for number in range(last + 1):
        items = context.fitting([item(*reply, number) for reply in taught], "demonstration")
        stage = context.offline_stage(
            items, CrossEntropy(), seed=derive_seed(settings.seed, number)
        )
        stages.append(
            replace(
                stage,
                label=f"Training, stage {number + 1} of {last + 1}",
                steps=math.ceil(settings.steps_for(len(taught)) / (last + 1)),
                time_share=1 / (last + 1 - number),
                validates_within=number == last,
            )
        )

    def save(folder: Path) -> None:
        model.save(folder, context.learner.weights())
        if has_thoughts():
            save_part(own, folder / THOUGHTS_FILE)

    async def review() -> dict[str, Any]:
        """How likely the held-out answers are, and how likely after another question's thoughts."""
        if not has_thoughts():
            return {}
        found: dict[str, float] = {"thoughts": int(own.count)}
        sequences = [each[0] for each in final(splits.test[:MOST_REVIEWED])]
        if len(sequences) > 1:
            assert isinstance(model.runner, LatentRunner)
            found["logprob"] = fmean(await compute(model.logprobs, sequences))
            with model.runner.swapping_thoughts():
                found["swapped_logprob"] = fmean(await compute(model.logprobs, sequences))
        return {"latent_steps": found}

    return TrainProgram(
        stages,
        sampler=sampler,
        save=save,
        validating=final(splits.validation),
        review=review,
    )
