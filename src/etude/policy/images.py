"""Readies a local model for the images of its tasks."""

from collections.abc import Iterable, Sequence
from statistics import median
from typing import TYPE_CHECKING

from etude.core.errors import InputError, PromptTooLong
from etude.core.progress import Progress
from etude.core.task import Task

if TYPE_CHECKING:
    from etude.engine.model import LocalModel


async def encode_images(
    tasks: Iterable[Task], model: "LocalModel", progress: Progress, *, needs_all: bool = True
) -> None:
    """All at once, so that it can be watched and stopped, and no step is timed with it. Unless it
    `needs_all`, one that does not suit the model fails only when it is asked about."""
    from etude.engine.worker import compute

    origins = {image: task.origin for task in tasks for image in task.images}
    if not origins:
        return
    progress.begin("Loading the vision tower")
    await compute(model.check_images)
    encoder = model.images
    is_sized = encoder.family.sizing(encoder.size) != encoder.family.sizing(2 * encoder.size)
    if is_sized and (side := median(max(image.size) for image in origins)) > 1.25 * encoder.size:
        progress.note(
            f"Images of about {side:,.0f} pixels a side are shown at {encoder.size:,}. To read "
            f"small print, try --image-size {2 * encoder.size}, which takes about 4 times as long."
        )
    progress.begin("Encoding the images", len(origins))
    for image, origin in origins.items():
        try:
            await compute(encoder.text_of, image)
            await compute(lambda each: encoder.features(each, keeps=True), image)
        except PromptTooLong as error:
            if needs_all:
                raise InputError(f"{origin}: {error}") from None
        progress.advance()


def require_no_images(tasks: Sequence[Task], what: str) -> None:
    if shown := next((task for task in tasks if task.images), None):
        raise InputError(f"{shown.origin or 'A task'} has an image, and {what} takes only text.")
