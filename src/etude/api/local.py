"""Loads a local model to answer with. Importing this imports torch."""

from collections.abc import Mapping
from typing import Any

from etude.api.settings import ComputeSettings
from etude.core.progress import Progress
from etude.engine.hardware import Plan
from etude.engine.loading import Lora
from etude.engine.model import LocalModel
from etude.engine.worker import compute


async def load_local(
    name: str,
    settings: ComputeSettings,
    template_arguments: Mapping[str, Any] | str,
    progress: Progress,
    *,
    plan: Plan | None = None,
    lora: Lora | None = None,
) -> LocalModel:
    assert not isinstance(template_arguments, str)
    model = await compute(
        LocalModel,
        name,
        device=settings.device,
        dtype=settings.dtype,
        batch_tokens=settings.batch_tokens,
        plan=plan,
        lora=lora,
        template_arguments=template_arguments,
    )
    progress.note(f"Computing on {model.plan.device}, in {model.plan.dtype}.")
    if model.plain_reason:
        progress.note(f"This model takes the slower, plain path, because {model.plain_reason}.")
    if not model.chat.had_template:
        progress.note("The model has no chat template, so it gets a plain User/Assistant one.")
    return model
