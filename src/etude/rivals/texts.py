"""What a rival reads of a task, and how many tasks it learns from."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from etude.core.task import Task
from etude.tasks.splitting import shuffled

MAX_TASKS, MAX_CHARACTERS, MAX_TOTAL_CHARACTERS = 20_000, 2_000, 4_000_000
MIN_INSTRUCTION = 30
"""In characters. Prompts may share a shorter start or end by chance."""


@dataclass(frozen=True)
class Template:
    """The instruction that all prompts begin or end with. It says nothing of one task, and may be
    longer than all that an embedder reads."""

    start: str = ""
    end: str = ""

    @classmethod
    def of(cls, tasks: Sequence[Task]) -> Self:
        prompts = [task.prompt for task in tasks]
        start = _shared_words(prompts)
        end = _shared_words([prompt[len(start) :][::-1] for prompt in prompts])[::-1]
        return cls(start, end)

    def texts(self, tasks: Sequence[Task]) -> list[str]:
        """The last user message of each task, without the instruction."""
        prompts = (task.prompt for task in tasks)
        return [p.removeprefix(self.start).removesuffix(self.end)[:MAX_CHARACTERS] for p in prompts]


def _shared_words(texts: Sequence[str]) -> str:
    """The start of all of them, up to the end of a word."""
    shared = re.match(r"(?s).*\W", os.path.commonprefix(list(texts)))  # noqa: RUF071
    return shared[0] if shared and shared.end() >= MIN_INSTRUCTION else ""


def sample(tasks: Sequence[Task], template: Template) -> list[Task]:
    """As many as the limits allow, in a random order that does not depend on the file's."""
    drawn = shuffled(tasks, 0)[:MAX_TASKS]
    total = 0
    for place, text in enumerate(template.texts(drawn)):
        total += len(text)
        if total > MAX_TOTAL_CHARACTERS:
            return drawn[:place]
    return drawn
