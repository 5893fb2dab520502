"""What an attempt holds besides its reply and completions, as the store's JSON."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from etude.core.attempt import Attempt
from etude.core.env import Ending, Episode
from etude.core.images import Image
from etude.core.sampling import Completion
from etude.store.images import as_stored, from_stored

_PLAIN = ("opening", "failed_calls", "reward", "compactions", "trouble", "has_critic")


def details_of(attempt: Attempt) -> dict[str, Any]:
    """`asides` counts the stored completions, from the last, that are asides. `extends` lists
    those whose prompt is stored without its start, which is all of the completion before."""
    details: dict[str, Any] = {"asides": len(attempt.asides)} if attempt.asides else {}
    if attempt.notes:
        details["notes"] = dict(attempt.notes)
    if attempt.trouble or (attempt.asides and not attempt.completions):
        details["unfinished"] = True
    if (episode := attempt.episode) is not None:
        pairs = enumerate(pairwise(attempt.completions), 1)
        details["extends"] = [
            i for i, (a, b) in pairs if b.prompt_ids[: _size(a)] == a.sequence.ids
        ]
        details["episode"] = {name: getattr(episode, name) for name in _PLAIN} | {
            "messages": list(map(as_stored, episode.messages)),
            "ending": episode.ending.value,
            "refined": episode.refined,
        }
        if episode.opening_images:
            details["episode"]["opening_images"] = [i.digest for i in episode.opening_images]
    return details


def to_store(attempt: Attempt, details: Mapping[str, Any]) -> list[Completion]:
    made = [*attempt.completions, *attempt.asides]
    for turn in details.get("extends", ()):
        rest = made[turn].prompt_ids[_size(attempt.completions[turn - 1]) :]
        made[turn] = replace(made[turn], prompt_ids=rest)
    return made


def _size(made: Completion) -> int:
    return len(made.prompt_ids) + len(made.ids)


def restored(
    reply: str,
    made: Sequence[Completion],
    details: Mapping[str, Any],
    image_of: Callable[[str], Image],
) -> Attempt:
    made = list(made)
    for turn in details.get("extends", ()):
        made[turn] = replace(
            made[turn], prompt_ids=made[turn - 1].sequence.ids + made[turn].prompt_ids
        )
    own, episode = len(made) - details.get("asides", 0), None
    if (stored := details.get("episode")) is not None:
        episode = Episode(
            **{name: stored[name] for name in _PLAIN if name in stored},
            messages=tuple(from_stored(turn, image_of) for turn in stored["messages"]),
            opening_images=tuple(map(image_of, stored.get("opening_images", ()))),
            ending=Ending(stored["ending"]),
            refined=tuple(stored["refined"]),
        )
    return Attempt(reply, tuple(made[:own]), episode, tuple(made[own:]), details.get("notes", {}))
