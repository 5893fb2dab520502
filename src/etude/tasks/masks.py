"""Which assistant turns of a chat are only context, and have no loss."""

from collections.abc import Mapping, Sequence
from typing import Any

from etude.core.messages import Message
from etude.core.task import column_key as key
from etude.tasks.cells import as_list, as_text, as_truth, is_empty
from etude.tasks.chats import as_chat, role_of

FIELD = "etude_context_turns"
"""A task's field: the places of such turns among the chat's assistant turns, from 0."""
COLUMNS = ("loss_mask", "loss_masks", "step_loss_mask", "train_mask", "turn_weights")
_LEARNED = (
    *("weight", "loss_weight", "loss", "loss_mask", "step_loss_mask", "compute_loss"),
    *("train", "training", "trainable", "learn"),
)
_NOT_LEARNED = ("mask", "masked")
_OF_SPANS = ("train_detail", "train_details")


def context_turns(value: Any, row: Mapping[str, Any]) -> list[int]:
    """From the marks on the messages of the chat `value`, and from a mask beside it."""
    chat = as_chat(value) or []
    places = [place for place, item in enumerate(chat) if role_of(item) == "assistant"]
    learned = [_is_learned(chat[place]) for place in places]
    for name, cell in row.items():
        if key(name) in COLUMNS and not is_empty(cell):
            mask = _mask(name, cell, places, len(chat))
            learned = [own and masked for own, masked in zip(learned, mask, strict=True)]
    return [turn for turn, is_learned in enumerate(learned) if not is_learned]


def _is_learned(item: Mapping[str, Any]) -> bool:
    for name in _OF_SPANS:
        if not is_empty(item.get(name)):
            raise ValueError(f"a message has {name!r}, but a turn is learned whole or not at all")
    given = [name for name in (*_LEARNED, *_NOT_LEARNED) if not is_empty(item.get(name))]
    return all(_switch(name, item[name]) == (name in _LEARNED) for name in given)


def _mask(name: str, cell: Any, places: Sequence[int], messages: int) -> list[bool]:
    values = as_list(cell) or []
    if len(values) == messages:
        values = [values[place] for place in places]
    elif not values or len(values) != len(places):
        raise ValueError(f"{name!r} must have one value for each message of a chat, or each reply")
    return [_switch(name, value) for value in values]


def _switch(name: str, value: Any) -> bool:
    if (truth := as_truth(value)) is None:
        raise ValueError(
            f"a turn's {name!r} is {as_text(value):.30}, and etude knows only 0 and 1, or false "
            "and true"
        )
    return truth


def count_replies(messages: Sequence[Message]) -> int:
    return sum(message.role == "assistant" for message in messages)


def until_last_learned(messages: Sequence[Message], context: Sequence[int]) -> list[Message]:
    """A chat that closes with context is cut after its last turn to learn, if it has one."""
    places = [place for place, message in enumerate(messages) if message.role == "assistant"]
    learned = [place for turn, place in enumerate(places) if turn not in context]
    if not learned or messages[-1].role == "user":
        return list(messages)
    return list(messages[: learned[-1] + 1])
