"""The program of `etude distill --method panorama`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from pydantic import PositiveFloat
from torch import Tensor

from etude.checkers.regions import LEAST_OVERLAP, Matching
from etude.core.errors import InputError, PromptTooLong
from etude.core.images import Image
from etude.core.progress import Progress
from etude.core.sampling import TokenSequence, derive_seed
from etude.core.selection import MARK, by_phrase, with_marks
from etude.core.task import Task
from etude.engine.selection.proposals import Proposer
from etude.engine.selection.sampler import SelectingSampler
from etude.engine.selection.segmenter import USUAL_SEGMENTER
from etude.engine.selection.selector import MaskSelector, at_marks
from etude.engine.worker import compute
from etude.jobs.train.context import TrainContext, TrainProgram
from etude.policy.images import encode_images
from etude.runs.weights import attached_method
from etude.training.losses.supervised import CrossEntropy
from etude.training.selection import load_selector, save_selector, selection_loss
from etude.training.small import SmallAdam


@dataclass(frozen=True)
class _Target:
    """A task's phrases, the states at their marks, and for each its references' IoUs."""

    image: Image
    reply: TokenSequence
    marks: TokenSequence
    overlaps: Sequence[Tensor]


async def panorama(
    context: TrainContext, *, segmenter: str = "", selector_lr: PositiveFloat = 1e-3
) -> TrainProgram:
    context.require_one_process()
    model, splits = context.model, context.job.splits
    selector, usual = None, USUAL_SEGMENTER
    if attached_method(model.name):
        selector, usual = await compute(load_selector, Path(model.name), model.width)
    if segmenter and Path(segmenter).is_dir():
        segmenter = str(Path(segmenter).resolve())
    context.progress.begin("Loading the vision tower and the segmenter")
    await compute(model.check_images)
    proposer = await compute(Proposer, model, segmenter or usual)
    await _propose(context, proposer, [*splits.train, *splits.validation, *splits.test])

    targets = [await compute(_target, context, proposer, task) for task in splits.train]
    _warn_of_few_proposed(targets, context.progress)
    kept = set(context.fitting([(target.reply,) for target in targets], "demonstration"))
    targets = [target for target in targets if (target.reply,) in kept]
    if selector is None:
        width = (await compute(proposer.of, targets[0].image)).descriptions.shape[1]
        with torch.random.fork_rng([]):
            torch.manual_seed(derive_seed(context.settings.seed, "selector"))
            selector = MaskSelector(model.width, width)
    adam = SmallAdam((dict(selector.named_parameters()), selector_lr))

    def loss_of(target: _Target, states: Tensor) -> Tensor:
        logits = selector(states, proposer.of(target.image).descriptions)
        return selection_loss(logits, target.overlaps)

    def other_loss(indices: Sequence[int]) -> Callable[[], dict[str, float]]:
        """The model learns from the step's mean, and the selector then from each image in turn."""
        marked = [targets[index] for index in indices if targets[index].overlaps]
        seen: list[tuple[_Target, Tensor]] = []
        for cut in model.runner.micro_batches([target.marks for target in marked]):
            some = [marked[index] for index in cut]
            states = model.runner.states([target.marks for target in some])
            own = states.split([len(target.overlaps) for target in some])
            model.runner.backward(torch.stack(list(map(loss_of, some, own))).sum() / len(marked))
            seen += zip(some, map(Tensor.detach, own), strict=True)

        def step_selector() -> dict[str, float]:
            selector.zero_grad()
            losses = []
            for target, states in seen:
                (loss := loss_of(target, states)).backward()
                adam.step()
                losses.append(loss.item())
            return {"selection_loss": fmean(losses)} if losses else {}

        return step_selector

    def save(folder: Path) -> None:
        model.save(folder, context.learner.weights())
        save_selector(selector, proposer.name, folder)

    async def review() -> dict[str, Any]:
        tasks = splits.test or splits.train
        return {"proposals": await compute(_ceiling, proposer, tasks)}

    items = [(target.reply,) for target in targets]
    return TrainProgram(
        [context.offline_stage(items, CrossEntropy(), other_loss=other_loss)],
        parts={"selector": adam},
        strategy="panorama",
        sampler=SelectingSampler(model, proposer, selector, context.sampler),
        save=save,
        review=review,
    )


async def _propose(context: TrainContext, proposer: Proposer, tasks: Sequence[Task]) -> None:
    images = {task.images[-1]: task.origin for task in tasks}
    context.progress.begin("Proposing masks", len(images))
    for image, origin in images.items():
        try:
            await compute(partial(proposer.of, keeps=True), image)
        except PromptTooLong as error:
            raise InputError(f"{origin}: {error}") from None
        context.progress.advance()
    await encode_images(tasks, context.model, Progress())


def _target(context: TrainContext, proposer: Proposer, task: Task) -> _Target:
    image, chat = task.images[-1], context.model.chat
    proposals, references = proposer.of(image), by_phrase(task)
    prompt, reply = chat.encode(task.messages), chat.encode_reply(with_marks(references))
    overlaps = [torch.stack(list(map(proposals.overlaps, own))) for own in references.values()]
    marks = at_marks(chat, prompt, reply)
    if len(marks.targets) != len(references):
        raise InputError(f"This model cannot write {MARK}, with which panorama ends each phrase.")
    return _Target(image, TokenSequence.of_reply(prompt, reply), marks, overlaps)


def _warn_of_few_proposed(targets: Sequence[_Target], progress: Progress) -> None:
    of_regions = [row for target in targets for table in target.overlaps for row in table.tolist()]
    found = sum(max(overlaps, default=0) >= LEAST_OVERLAP for overlaps in of_regions)
    if 2 * found < len(of_regions):
        progress.warn(
            f"Only {found:,} of the {len(of_regions):,} regions to learn from are among the "
            "proposals. A larger --image-size may find more."
        )


def _ceiling(proposer: Proposer, tasks: Sequence[Task]) -> dict[str, float]:
    """Of choosing the best proposal for each reference."""
    best = []
    for task in tasks:
        proposals = proposer.of(task.images[-1])
        for region in chain.from_iterable(by_phrase(task).values()):
            best.append(max(proposals.overlaps(region).tolist(), default=0))
    found = [overlap for overlap in best if overlap >= LEAST_OVERLAP]
    matching = Matching(sum(found), len(found), wanted=len(best), given=len(found))
    return {"regions": len(best), "found": len(found), "gpq": matching.gpq}
