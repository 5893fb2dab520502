"""What a model is asked, and what is known about the right answer."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote

from etude.core.images import Image
from etude.core.messages import Message, images_in

MADE, CHECKER, GROUP = "etude_made", "etude_checker", "split_group"
"""Columns: the folder that a made task needs, its built-in checker, and what it was made from."""


@dataclass(frozen=True, slots=True)
class Problem:
    """One try at a task, as a strategy sees it: no reference and no private fields."""

    messages: tuple[Message, ...]
    seed: int
    setting: "Task | None" = None
    """For an environment to be reset with, and a ballot to know its kind. No strategy reads it."""


@dataclass(frozen=True, slots=True)
class Layout:
    """What the columns of one file were taken for.

    Attributes:
        context: The columns that are joined to the prompt as text.
        options: The columns that are joined to it as lettered options.
        quality: The columns that mark a row's reply as good or bad.
        answer_fields: The columns that make up the answer, if it is an object of several.
        answer_is_set: Whether an answer lists all the labels that apply.
        images: The columns of images.
        used: Every column that was read.
    """

    prompt: str | None
    answer: str | None
    context: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    quality: tuple[str, ...] = ()
    answer_fields: tuple[str, ...] = ()
    answer_is_set: bool = False
    images: tuple[str, ...] = ()
    used: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class Task:
    """One row of a task file.

    Attributes:
        id: The row's `id`, or else a hash of its messages and answers.
        messages: What the model is shown.
        answers: Every accepted answer, as text. Empty when the checker needs none.
        fields: The whole row, by column name.
        kind: The row's `kind`, which tells families of tasks apart.
        origin: The file and line, for error messages.
        layout: How its file was read. The store does not keep it.
    """

    id: str
    messages: tuple[Message, ...]
    answers: tuple[str, ...] = ()
    fields: Mapping[str, Any] = field(default_factory=dict, hash=False)
    kind: str = ""
    origin: str = field(default="", compare=False)
    layout: Layout | None = field(default=None, compare=False, repr=False)

    @property
    def answer(self) -> str | None:
        """The reference: the first accepted answer."""
        return self.answers[0] if self.answers else None

    @property
    def prompt(self) -> str:
        """The text of the last user message."""
        return next((m.text for m in reversed(self.messages) if m.role == "user"), "")

    @property
    def images(self) -> list[Image]:
        return images_in(self.messages)


def split_kind(checker: str) -> tuple[str, str]:
    """From `sums=number`, the kind of task that a checker is for, or "", and the checker."""
    match = re.fullmatch(r"(?s)([^=:/\\]+)=\s*(.+)", checker)
    return (unquote(match[1].strip()), match[2]) if match else ("", checker)


def join_kind(kind: str, checker: str) -> str:
    return f"{quote(kind, safe=' ')}={checker}" if kind else checker


@lru_cache(4096)
def column_key(name: object) -> str:
    """A column's name without case and spacing."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", str(name)).strip().casefold())
