"""Refuses prompts that are too long, before any is answered."""

import math
from collections.abc import Sequence

from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.task import Task
from etude.core.text import count
from etude.engine.model import LocalModel


def check_lengths(
    tasks: Sequence[Task], model: LocalModel, max_tokens: int, progress: Progress
) -> None:
    """Refuses a prompt that leaves no room for a reply. Nothing is ever shortened."""

    def size(task: Task) -> int:
        return sum(len(message.text.encode()) + 64 for message in task.messages)

    overhead = len(model.chat.encode(tasks[0].messages))  # This also tries the template.
    room = min(limit or math.inf for limit in (model.context, model.plan.longest))
    # A token holds at least one byte, so most prompts need not be tokenised to be cleared.
    suspects = [task for task in tasks if task.images or size(task) + overhead + max_tokens > room]
    lengths = [(len(model.chat.encode(task.messages)), task) for task in suspects]
    if model.context is not None:
        _check_context(lengths, model.context, max_tokens, progress)
    for length, task in lengths:
        model.require_room(length + max_tokens, f"{task.origin}: the prompt", reply=max_tokens)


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
