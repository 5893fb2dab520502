"""Settings that the user left open, chosen from the tasks and the model."""

import math
from collections.abc import Sequence
from typing import Any

from etude.api.preparation import REPLY_CHECKERS, Material
from etude.api.settings import TrainSettings
from etude.checkers.number import has_marked_number, is_bare_number
from etude.checkers.specs import Spec
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.task import Task
from etude.core.text import count
from etude.engine.model import LocalModel

WORKING_TOKENS, THINKING_TOKENS = 256, 2048
LR_TIMES_WIDTH, LORA_LR_FACTOR = 2e-5 * 576, 10


def is_teachable(task: Task) -> bool:
    """Teaching a bare number would train the working away."""
    answer = task.answer
    return answer is not None and not (is_bare_number(answer) or has_marked_number(answer))


def resolve(
    settings: TrainSettings,
    material: Material,
    specs: Sequence[Spec],
    model: LocalModel,
    progress: Progress,
) -> dict[str, Any]:
    """Values for the settings that are None."""
    chosen: dict[str, Any] = {}
    thinks = model.chat.thinks
    teachable = material.reference_is_reply and any(map(is_teachable, material.train))
    if settings.learn_from_reference and not any(task.answers for task in material.train):
        raise InputError("--learn-from-reference needs tasks with answers.")
    teaches = settings.learn_from_reference
    if teaches is None and (teaches := teachable and not thinks):
        progress.note(
            "A group with no right attempt learns from its reference answer. "
            "--no-learn-from-reference turns this off."
        )
    elif settings.learn_from_reference is None:
        chosen["learn_from_reference"] = False
        if teachable:
            progress.note("The model thinks before it answers, so it is not taught bare answers.")

    answers = sorted({task.answer or "" for task in material.train}, key=len)[-100:]
    longest = max(len(model.chat.encode_reply(answer)) for answer in answers)
    if settings.max_tokens is None:
        # A system prompt may ask for working, which the reference does not show.
        is_brief = not thinks and (teaches or (teachable and not settings.system))
        is_brief = is_brief and any(spec.name in REPLY_CHECKERS for spec in specs)
        tokens = 0 if is_brief else THINKING_TOKENS if thinks else WORKING_TOKENS
        for_answer = longest * 3 // 2 + 4 if teaches or teachable else 0
        chosen["max_tokens"] = max(tokens, for_answer, settings.min_tokens)
        progress.note(f"Replies may take {chosen['max_tokens']:,} tokens. --max-tokens sets that.")
    elif (teaches or teachable) and longest > settings.max_tokens:
        progress.warn(
            f"The longest answer takes {longest:,} tokens, so with --max-tokens "
            f"{settings.max_tokens:,} it is always truncated, and never right."
        )
    if settings.eval_every is None:
        chosen["eval_every"] = max(10, settings.steps // 5)
    if settings.lr is None:
        lr = LR_TIMES_WIDTH / max(576, model.width) * (LORA_LR_FACTOR if settings.lora else 1)
        chosen["lr"] = float(f"{lr:.2g}")
    return chosen


def check_lengths(
    tasks: Sequence[Task], model: LocalModel, max_tokens: int, progress: Progress
) -> None:
    """Refuses a prompt that leaves no room for a reply. Nothing is ever shortened."""

    def size(task: Task) -> int:
        return sum(len(message.text.encode()) + 64 for message in task.messages)

    overhead = len(model.chat.encode(tasks[0].messages))  # This also tries the template.
    room = min(limit or math.inf for limit in (model.context, model.plan.longest))
    # A token holds at least one byte, so most prompts need not be tokenised to be cleared.
    suspects = [task for task in tasks if size(task) + overhead + max_tokens > room]
    lengths = [(len(model.chat.encode(task.messages)), task) for task in suspects]
    if model.context is not None:
        _check_context(lengths, model.context, max_tokens, progress)
    for length, task in lengths:
        model.require_room(length + max_tokens, f"{task.origin}: the prompt")


def _check_context(
    lengths: list[tuple[int, Task]], context: int, max_tokens: int, progress: Progress
) -> None:
    if long := [(length, task) for length, task in lengths if length >= context]:
        length, task = long[0]
        raise InputError(
            f"{task.origin}: the prompt is too long. It has {length:,} tokens, and the model's "
            f"context holds {context:,} ({count(len(long), 'task')} in all). Shorten or "
            "remove such rows, or choose another --model."
        )
    if tight := sum(length + max_tokens > context for length, _ in lengths):
        progress.warn(
            f"For {count(tight, 'task')} the context of {context:,} tokens leaves less than "
            f"--max-tokens {max_tokens:,} for the reply."
        )
