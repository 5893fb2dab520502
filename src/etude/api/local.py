"""Loads a local model to answer with. Importing this imports torch."""

from collections.abc import Mapping
from typing import Any

from etude.api.settings import ComputeSettings
from etude.core.progress import Progress
from etude.engine.loading import Lora
from etude.engine.model import LocalModel
from etude.engine.plan import Plan
from etude.engine.planning import Wishes
from etude.engine.worker import compute


def wishes_of(settings: ComputeSettings) -> Wishes:
    return Wishes(settings.device, settings.dtype, settings.memory, settings.batch_tokens)


async def load_local(
    name: str,
    plan: Plan | Wishes,
    template_arguments: Mapping[str, Any] | str,
    progress: Progress,
    lora: Lora | None = None,
) -> LocalModel:
    assert not isinstance(template_arguments, str)
    model = await compute(LocalModel, name, plan, lora=lora, template_arguments=template_arguments)
    progress.note(f"Computing on {model.plan.device}, in {model.plan.dtype}.")
    if model.plan.streamed:
        progress.note("The optimiser's state does not fit the GPU, so it stays in host memory.")
    if model.plan.four_bit:
        progress.note("The frozen weights are rounded to 4 bits. --no-four-bit forbids that.")
    if model.plain_reason:
        progress.note(f"This model takes the slower, plain path, because {model.plain_reason}.")
    if not model.chat.had_template:
        progress.note("The model has no chat template, so it gets a plain User/Assistant one.")
    return model
